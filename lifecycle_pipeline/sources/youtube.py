"""The videos of a YouTube channel and their comments, by the Data API v3."""

from collections.abc import Iterator
from datetime import datetime, time, timedelta
from typing import TYPE_CHECKING, Any, Self
from zoneinfo import ZoneInfo

from pydantic import model_validator

from lifecycle_pipeline.model.base import InvalidAt
from lifecycle_pipeline.model.instants import to_datetime
from lifecycle_pipeline.model.periods import Age
from lifecycle_pipeline.sources.base import SourceError
from lifecycle_pipeline.sources.http import Address, Every, Page, Since
from lifecycle_pipeline.sources.social import SocialSource, at, error_in, items, page_of, picked

if TYPE_CHECKING:
    from requests import Response

    from lifecycle_pipeline.sources.http_client import Client

_VIDEO = {"TS": "snippet.publishedAt", "ID": "id", "AUTHOR": "snippet.channelTitle", "TEXT": "snippet.title"}
_VIDEO |= {"LIKES": "statistics.likeCount", "REPLIES": "statistics.commentCount", "VIEWS": "statistics.viewCount"}
_COMMENT = {"TS": "snippet.publishedAt", "ID": "id", "AUTHOR": "snippet.authorDisplayName"}
_COMMENT |= {"TEXT": "snippet.textDisplay", "LIKES": "snippet.likeCount"}
_AS_TEXT = {"maxResults": 100, "textFormat": "plainText"}
# The daily quota starts afresh at midnight there.
_QUOTA_ZONE = ZoneInfo("America/Los_Angeles")


class YouTubeSource(SocialSource):
    url: Address = "https://www.googleapis.com/youtube/v3"
    every: Every = "1 hour"
    channel: str | None = None
    video: str | None = None
    comments_for: Age = Age(7, "day")

    @model_validator(mode="after")
    def _follows_one(self) -> Self:
        if bool(self.channel) == bool(self.video):
            raise InvalidAt("give either 'channel' or 'video'")
        return self

    @property
    def identity(self) -> str:
        return f"youtube {self.channel or self.video}"

    @property
    def request_headers(self) -> dict[str, str]:
        return {"X-Goog-Api-Key": self.token}

    def pages(self, client: "Client", since: Since | None, bookmark: Any) -> Iterator[Page]:
        """Neither list takes a time. Both come newest first, and are left at the first page that is wholly too old."""
        oldest = f"{to_datetime(int(since.order - self.comments_for.length)):%Y-%m-%dT%H:%M:%S}" if since else ""
        if not (bookmark and "threads" in bookmark):
            yield from self._videos(client, oldest, at(bookmark, "videos"))
        yield Page([], {"threads": (bookmark := at(bookmark, "threads"))})
        whose = {"allThreadsRelatedToChannelId": self.channel} if self.channel else {"videoId": self.video}
        asked = {"part": "snippet,replies", "order": "time", **whose, **_AS_TEXT}
        for page in _listed(client, "commentThreads", asked, bookmark):
            threads = items(page)
            yield page_of((row for each in threads for row in self._thread(client, each)), {"threads": page.bookmark})
            if _are_older(threads, "snippet.topLevelComment.snippet.publishedAt", oldest):
                return

    def _videos(self, client: "Client", oldest: str, bookmark: Any) -> Iterator[Page]:
        if self.video:
            yield page_of(self._described(client, [self.video]), None)
            return
        channels = _all(client, "channels", {"part": "contentDetails,statistics", "id": self.channel})
        if not channels:
            raise SourceError(f"There is no channel '{self.channel}'.", "Give its id, which starts with UC.")
        # Without a video, there is no list of uploads.
        if at(channels[0], "statistics.videoCount") == "0":
            return
        uploads = at(channels[0], "contentDetails.relatedPlaylists.uploads")
        asked = {"part": "contentDetails", "playlistId": uploads, "maxResults": 50}
        for page in _listed(client, "playlistItems", asked, bookmark):
            ids = [str(at(each, "contentDetails.videoId")) for each in items(page)]
            yield page_of(self._described(client, ids) if ids else (), {"videos": page.bookmark})
            if _are_older(items(page), "contentDetails.videoPublishedAt", oldest):
                return

    def _described(self, client: "Client", ids: list[str]) -> list[dict[str, Any]]:
        videos = _all(client, "videos", {"part": "snippet,statistics", "id": ",".join(ids)})
        return [picked(each, **_VIDEO) | self._filed("post", None) for each in videos]

    def _thread(self, client: "Client", thread: Any) -> list[dict[str, Any]]:
        top, count = picked(at(thread, "snippet.topLevelComment"), **_COMMENT), at(thread, "snippet.totalReplyCount")
        replies = at(thread, "replies.comments") or []
        # A thread comes with only some of its replies.
        if isinstance(count, int) and count > len(replies):
            replies = _all(client, "comments", {"part": "snippet", "parentId": top["ID"], **_AS_TEXT})
        top |= {"REPLIES": count} | self._filed("comment", at(thread, "snippet.videoId"))
        return [top, *(picked(each, **_COMMENT) | self._filed("comment", top["ID"]) for each in replies)]

    def _filed(self, kind: str, parent: str | None) -> dict[str, Any]:
        return {"FOLLOWED": self.channel or self.video, "KIND": kind, "PARENT_ID": parent}

    def seconds_to_wait(self, response: "Response") -> float | None:
        reasons = _reasons(response)
        if reasons & {"quotaExceeded", "dailyLimitExceeded"}:
            now = to_datetime(self._now)
            midnight = datetime.combine(now.astimezone(_QUOTA_ZONE) + timedelta(days=1), time(), _QUOTA_ZONE)
            return (midnight - now).total_seconds()
        return 60 if reasons & {"rateLimitExceeded", "userRateLimitExceeded"} else None


def _listed(client: "Client", resource: str, asked: dict[str, Any], bookmark: Any = None) -> Iterator[Page]:
    from lifecycle_pipeline.sources.http_client import RefusalError

    try:
        yield from client.pages(client.address(f"/{resource}", asked), "items", "nextPageToken", "pageToken", bookmark)
    except RefusalError as refusal:
        # Comments that are turned off, and the replies to one that has just been deleted, are an error there.
        if not _reasons(refusal.response) & {"commentsDisabled", "commentNotFound"}:
            raise


def _reasons(response: "Response") -> set[Any]:
    return {at(each, "reason") for each in at(error_in(response), "errors") or ()}


def _all(client: "Client", resource: str, asked: dict[str, Any]) -> list[Any]:
    return [each for page in _listed(client, resource, asked) for each in items(page)]


def _are_older(found: list[Any], path: str, oldest: str) -> bool:
    return bool(found) and all(str(at(each, path)) < oldest for each in found)
