"""The posts of a Facebook Page and their comments, by the Graph API."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from lifecycle_pipeline.model.periods import Age
from lifecycle_pipeline.sources.http import Address, Every, Page, Since
from lifecycle_pipeline.sources.social import SocialSource, at, error_in, items, page_of, picked

if TYPE_CHECKING:
    from requests import Response

    from lifecycle_pipeline.sources.http_client import Client

_SHARED = {"TS": "created_time", "ID": "id", "AUTHOR": "from.name", "TEXT": "message"}
_POST = _SHARED | {
    "LIKES": "reactions.summary.total_count",
    "REPLIES": "comments.summary.total_count",
    "SHARES": "shares.count",
}
_COMMENT = _SHARED | {"LIKES": "like_count", "REPLIES": "comment_count"}
_COUNTED = "limit(0).summary(total_count)"
# Few posts to a page, as a poll goes on after a rate limit only from the start of one.
_POSTS = {"limit": 25, "fields": f"id,created_time,from,message,shares,reactions.{_COUNTED},comments.{_COUNTED}"}
# The stream has the replies to comments too.
_COMMENTS = {
    "limit": 100,
    "filter": "stream",
    "fields": "id,created_time,from,message,like_count,comment_count,parent{id}",
}
# For the app, the user, the Page, one endpoint, and a Page's token.
_RATE_LIMITS = (4, 17, 32, 613, 80001)


class FacebookSource(SocialSource):
    url: Address = "https://graph.facebook.com/v25.0"
    every: Every = "15 minutes"
    page: str
    comments_for: Age = Age(7, "day")

    @property
    def identity(self) -> str:
        return f"facebook {self.page}"

    def pages(self, client: "Client", since: Since | None, bookmark: Any) -> Iterator[Page]:
        start = {"since": int(since.order - self.comments_for.length) // 1_000_000} if since else {}
        first = client.address(f"/{quote(self.page, safe='')}/feed", _POSTS | start)
        for page in client.pages(first, "data", "paging.next", None, bookmark):
            posts = [picked(each, **_POST) | self._filed("post", None) for each in items(page)]
            yield page_of(posts, bookmark)
            for post in (each["ID"] for each in posts if each["ID"] and each["REPLIES"] != 0):
                address = client.address(f"/{quote(str(post), safe='')}/comments", _COMMENTS)
                for comments in map(items, client.pages(address, "data", "paging.next", None)):
                    rows = (
                        picked(each, **_COMMENT) | self._filed("comment", at(each, "parent.id") or post)
                        for each in comments
                    )
                    yield page_of(rows, bookmark)
            yield Page([], bookmark := page.bookmark)

    def _filed(self, kind: str, parent: str | None) -> dict[str, Any]:
        return {"FOLLOWED": self.page, "KIND": kind, "PARENT_ID": parent}

    def seconds_to_wait(self, response: "Response") -> float | None:
        if at(error_in(response), "code") not in _RATE_LIMITS:
            return None
        usage = response.headers.get("X-Business-Use-Case-Usage", "")
        minutes = max(map(int, re.findall(r'"estimated_time_to_regain_access":\s*([0-9]+)', usage)), default=0)
        # The other limits count the calls of the last hour.
        return 60 * (minutes or 60)
