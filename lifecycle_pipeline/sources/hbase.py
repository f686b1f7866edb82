"""The rows of an HBase table, by the timestamps of their cells, through its REST gateway."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from lifecycle_pipeline.sources.extras import needing_extra
from lifecycle_pipeline.sources.http import Address, Every
from lifecycle_pipeline.sources.names import Names
from lifecycle_pipeline.sources.scanned import ScannedSource
from lifecycle_pipeline.sources.secrets import without_user

if TYPE_CHECKING:
    from lifecycle_pipeline.sources.scanning import ScannedTable

JavaType = Literal["long", "int", "short", "double", "float", "boolean"]


class HBaseSource(ScannedSource):
    url: Address
    table: Annotated[str, Field(min_length=1)]
    # FAMILY or FAMILY:QUALIFIER
    columns: Names | None = None
    # The columns that Java's Bytes.toBytes wrote. Nothing in a cell says so.
    binary: Mapping[str, JavaType] = Field(default_factory=dict)
    lateness: Every = "1 hour"

    @property
    def identity(self) -> str:
        return f"{self.table} at {without_user(self.url)}"

    def _table(self) -> "ScannedTable":
        with needing_extra("hbase"):
            from lifecycle_pipeline.sources.hbase_table import HBaseTable

        return HBaseTable(self, self._definition, self._now)
