"""Posts and replies on X, formerly Twitter, by its API v2."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, model_validator

from lifecycle_pipeline.model.base import InvalidAt
from lifecycle_pipeline.model.instants import to_datetime, to_text
from lifecycle_pipeline.model.periods import DAY, MINUTE
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.sources.base import Delivery, Step
from lifecycle_pipeline.sources.http import Address, Every, Page, Since
from lifecycle_pipeline.sources.social import SocialSource, at, items, page_of, picked

if TYPE_CHECKING:
    from requests import Response

    from lifecycle_pipeline.sources.http_client import Client

# A search refuses a start_time that lies further back.
_SEARCH_REACH = 7 * DAY - 10 * MINUTE
# Above its lowest 22 bits, an id holds the milliseconds since then.
_ID_EPOCH = 1_288_834_974_657
_FIELDS = "created_at,author_id,public_metrics,referenced_tweets,note_tweet"
_COUNTS = {"LIKES": "like", "REPLIES": "reply", "SHARES": "retweet", "QUOTES": "quote", "VIEWS": "impression"}


class TwitterSource(SocialSource):
    url: Address = "https://api.x.com/2"
    every: Every = "15 minutes"
    # Posts that are read are paid for.
    late_rows: Annotated[int, Field(ge=0, le=40_000)] = 10
    query: str | None = None
    user: Annotated[str, Field(pattern=r"^[0-9]+$")] | None = None

    @model_validator(mode="after")
    def _follows_one(self) -> Self:
        if bool(self.query) == bool(self.user):
            raise InvalidAt("give either 'query' or 'user'")
        return self

    @property
    def identity(self) -> str:
        return f"twitter {self.query or self.user}"

    def deliveries(self, position: Position) -> Iterator[Delivery | Step]:
        yield from super().deliveries(position)
        polled, reach = position.get("polled"), self._now - _SEARCH_REACH
        if self.query and isinstance(polled, int) and polled < reach:
            missed = f"the posts from {to_text(polled)} to {to_text(reach)}"
            yield Step({}, f"The source '{self.label}' has NOT collected {missed}: a search reaches back 7 days.")

    def pages(self, client: "Client", since: Since | None, bookmark: Any) -> Iterator[Page]:
        parameters: dict[str, object] = {"max_results": 100, "tweet.fields": _FIELDS}
        if since and (self.user or since.order > self._now - _SEARCH_REACH):
            parameters["start_time"] = f"{to_datetime(int(since.order)):%Y-%m-%dT%H:%M:%SZ}"
        if self.user:
            first, token = client.address(f"/users/{self.user}/tweets", parameters), "pagination_token"
        else:
            first, token = client.address("/tweets/search/recent", parameters | {"query": self.query}), "next_token"
        for page in client.pages(first, "data", "meta.next_token", token, bookmark):
            yield page_of(map(self._row, items(page)), page.bookmark)

    def _row(self, post: Any) -> dict[str, Any]:
        parents = {at(each, "type"): at(each, "id") for each in at(post, "referenced_tweets") or ()}
        kind = "comment" if "replied_to" in parents else "repost" if "retweeted" in parents else "post"
        row = picked(post, TS="created_at", ID="id", AUTHOR="author_id") | _before_edits(post)
        row |= {
            "FOLLOWED": self.query or self.user,
            "KIND": kind,
            "TEXT": at(post, "note_tweet.text") or at(post, "text"),
        }
        row |= {"PARENT_ID": parents.get("replied_to") or parents.get("retweeted")}
        # A repost shows the counts of its original, which would be added up once for each.
        return row | {
            name: None if kind == "repost" else at(post, f"public_metrics.{key}_count") for name, key in _COUNTS.items()
        }

    def seconds_to_wait(self, response: "Response") -> float | None:
        reset = response.headers.get("x-rate-limit-reset", "")
        return max(1, int(reset) - time.time()) if response.status_code == 429 and reset.isdecimal() else None


def _before_edits(post: Any) -> dict[str, str]:
    """An edit gives a post a new id and time. Under those it would be collected a second time."""
    ids = [int(each) for each in at(post, "edit_history_tweet_ids") or () if str(each).isdecimal()]
    if len(ids) < 2:
        return {}
    posted = to_datetime(((min(ids) >> 22) + _ID_EPOCH) * 1000)
    return {"ID": str(min(ids)), "TS": f"{posted:%Y-%m-%dT%H:%M:%S}.000Z"}
