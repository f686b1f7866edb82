"""One request for a dataset's page: the options in its address, and what the page will show."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from starlette.datastructures import QueryParams

from lifecycle_pipeline.model.errors import InputError, suggest
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.home import Store

PAGING = ("offset", "limit")
_PAGE_ROWS, _MOST_PAGE_ROWS = 100, 1000
_MOST_ROWS = 10**15


@dataclass(frozen=True)
class Visit:
    store: Store
    dataset: Dataset
    page: str
    options: QueryParams
    # For the template. What is put here before a refusal, such as the form's values, is shown with it.
    shown: dict[str, Any] = field(default_factory=dict)
    # Options that the links to its other rows give in place of those in the address.
    pinned: dict[str, str] = field(default_factory=dict)

    def check_options(self, known: Sequence[str]) -> None:
        """A misspelt filter must not quietly give more rows."""
        for name in self.options.keys() - {*known, "format"}:
            raise InputError(f"There is no option '{name}'.", suggest(name, [*known, "format"]))
        if self.given("format") not in (None, "csv", "html"):
            raise InputError(f"There is no format '{self.given('format')}' here.", "Write format=csv.")

    def given(self, name: str) -> str | None:
        """A form sends its empty boxes too."""
        return self.options.get(name, "").strip() or None

    @property
    def zone(self) -> str:
        return self.dataset.definition.timezone

    @property
    def wants_csv(self) -> bool:
        return self.given("format") == "csv"

    def is_on(self, name: str) -> bool:
        word = (self.given(name) or "false").lower()
        if word not in ("true", "false", "1", "0"):
            raise InputError(f"'{word}' will not do as {name}.", "Give true or false.")
        return word in ("true", "1")

    @property
    def offset(self) -> int:
        return self.number("offset", 0, _MOST_ROWS) or 0

    @property
    def page_rows(self) -> int:
        return self.number("limit", 1, _MOST_PAGE_ROWS) or _PAGE_ROWS

    @property
    def download_rows(self) -> int | None:
        return self.number("limit", 1, _MOST_ROWS)

    def number(self, name: str, least: int, most: int) -> int | None:
        if (text := self.given(name)) is None:
            return None
        if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
            raise InputError(f"'{text}' will not do as {name}.", f"Give a whole number from {least} to {most:,}.")
        return int(text)

    def link(self, **changes: object) -> str:
        """To this page with other options, from its first row. None leaves one out."""
        kept = [
            (name, value) for name, value in self.options.multi_items() if name not in (*changes, "offset", "format")
        ]
        return f"?{urlencode([*kept, *((name, value) for name, value in changes.items() if value is not None)])}"
