"""The rows of a table or query, in the order of a cursor column."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

import xxhash
from pydantic import Field, model_validator

from lifecycle_pipeline.model.base import InvalidAt
from lifecycle_pipeline.model.input import Texts
from lifecycle_pipeline.model.paths import expanded
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.sources.base import Delivery, Source, Step
from lifecycle_pipeline.sources.secrets import Url, without_user

if TYPE_CHECKING:
    from lifecycle_pipeline.sources.database_pages import Pages
    from lifecycle_pipeline.sources.database_table import Table

# In a position that format 1 began. Other text for the same value would split a series.
OLD_TEXT = "text of format 1"


class DatabaseSource(Source):
    relies_on_position: ClassVar[bool] = True

    url: Url
    table: str | None = None
    query: str | None = None
    cursor: str
    keys: Texts = ()
    partition_key: str | None = None
    partitions: Annotated[int, Field(ge=1, le=64)] = 4
    late_rows: Annotated[int, Field(ge=0, le=5_000_000)] = 50_000

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if bool(self.table) == bool(self.query):
            raise InvalidAt("give either 'table' or 'query'")
        return self

    def anchored(self, folder: Path) -> Self:
        from lifecycle_pipeline.sources.sql_dialects import dialect_of

        if not self.url.startswith("${") and not dialect_of(self.url):
            raise InvalidAt("the URL must start with postgresql://, mysql:// or sqlite://", "url")
        path = self.url.removeprefix("sqlite://")
        if path == self.url or path.lstrip("/").startswith("${"):
            return self
        return self.model_copy(update={"url": f"sqlite://{folder / expanded(path)}"})

    @property
    def identity(self) -> str:
        rows = self.table or f"query {xxhash.xxh32_hexdigest(' '.join(str(self.query).split()).encode())}"
        return f"{rows} by {self.cursor} at {without_user(self.url)}"

    def backlog(self, position: Position) -> int:
        with closing(self._table(position)) as table:
            return self._pages(table).backlog(position)

    def deliveries(self, position: Position) -> Iterator[Delivery | Step]:
        with closing(self._table(position)) as table:
            yield from self._pages(table).after(position)

    def _table(self, position: Position) -> "Table":
        from lifecycle_pipeline.sources.database_table import Table

        return Table(self, self._definition, keeps_old_text=OLD_TEXT in position)

    def _pages(self, table: "Table") -> "Pages":
        from lifecycle_pipeline.sources.database_pages import Pages

        return Pages(self, table, self._definition, self._now)
