"""The rows of a paged JSON service."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from lifecycle_pipeline.model.base import InvalidAt
from lifecycle_pipeline.model.input import Texts, interval_length
from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.periods import DAY
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.sources.base import Delivery, Source, SourceError, Step
from lifecycle_pipeline.sources.secrets import Headers, Url, without_user

if TYPE_CHECKING:
    from requests import Response

    from lifecycle_pipeline.sources.http_client import Client


@dataclass(frozen=True)
class Page:
    rows: Sequence[Any]  # the bytes of each one's JSON
    # Lets `pages` go on after this one. None where it cannot.
    bookmark: Any = None


@dataclass(frozen=True)
class Since:
    """A cursor that lies below all rows that may be new: as the service wrote it, and as it sorts."""

    text: str
    order: Any


def microseconds_of(every: str) -> int:
    months, microseconds = interval_length(every)
    return months * 30 * DAY + microseconds


def _has_length(every: str) -> str:
    microseconds_of(every)
    return every


def _is_address(url: str) -> str:
    if not url.lower().startswith(("http://", "https://", "${")):
        raise ValueError("the URL must start with https:// or http://")
    return url


Every = Annotated[str, AfterValidator(_has_length)]
Address = Annotated[Url, AfterValidator(_is_address)]


class PagedSource(Source):
    """Services limit their requests, so none is spent on the backlog: that counts the polls which are due."""

    unit: ClassVar[str] = "poll"
    relies_on_position: ClassVar[bool] = True

    url: Address
    every: Every = "1 minute"
    late_rows: Annotated[int, Field(ge=0, le=40_000)] = 100

    @property
    @abstractmethod
    def request_headers(self) -> dict[str, str]:
        """As written, with their ${NAME}."""

    @property
    @abstractmethod
    def steering(self) -> tuple[str | None, Sequence[str]]:
        """The cursor, unless that is the time, and the keys."""

    @abstractmethod
    def pages(self, client: "Client", since: Since | None, bookmark: Any) -> Iterator[Page]:
        """At least the rows above `since`, in any order."""

    @property
    def looks_far(self) -> bool:
        """Whether some polls ask further back than `late_rows`."""
        return False

    def seconds_to_wait(self, response: "Response") -> float | None:
        """For a service that names its rate limit in another way than by Retry-After."""
        return None

    def backlog(self, position: Position) -> int:
        stored: Any = position
        self._check_not_limited(stored)
        if "polled" not in stored:
            return 1
        due = abs(self._now - stored["polled"]) // max(1, microseconds_of(self.every))
        return int(due or "failed" in stored or "treat_as" in stored)

    def deliveries(self, position: Position) -> Iterator[Delivery | Step]:
        from lifecycle_pipeline.sources.http_polling import Poll

        self._check_not_limited(position)
        yield from Poll(self, self._definition, position, self._now).deliveries()

    def _check_not_limited(self, stored: Any) -> None:
        if self._now < stored.get("not_before", 0) <= self._now + 2 * DAY:
            raise SourceError(f"The service's rate limit lasts until {to_text(stored['not_before'])}.")


class HttpSource(PagedSource):
    headers: Headers = Field(default_factory=dict)
    rows: str | None = None
    next: str | None = None
    next_parameter: str | None = None
    cursor: str | None = None
    cursor_parameter: str | None = None
    keys: Texts = ()

    @model_validator(mode="after")
    def _token_has_a_path(self) -> Self:
        if self.next_parameter and not self.next:
            raise InvalidAt("give 'next' too: the path of the token that this parameter takes", "next_parameter")
        return self

    @property
    def identity(self) -> str:
        return without_user(self.url) + "".join(self.url.partition("?")[1:])

    @property
    def request_headers(self) -> dict[str, str]:
        return self.headers

    @property
    def steering(self) -> tuple[str | None, Sequence[str]]:
        return self.cursor, self.keys

    @property
    def looks_far(self) -> bool:
        return bool(self.cursor_parameter)

    def pages(self, client: "Client", since: Since | None, bookmark: Any) -> Iterator[Page]:
        first = client.address("", {self.cursor_parameter: since.text} if self.cursor_parameter and since else {})
        return client.pages(first, self.rows, self.next, self.next_parameter, bookmark)
