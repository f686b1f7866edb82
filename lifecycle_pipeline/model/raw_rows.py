"""Raw rows on their way from a segment to a summary."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from lifecycle_pipeline.model.dtypes import dtype_of, unpacked
from lifecycle_pipeline.model.layout import Column


@dataclass(frozen=True)
class RawRows:
    frame: pl.LazyFrame
    earliest: int
    latest: int
    # Float columns that the frame holds as whole numbers, with their decimal places. They aggregate faster so.
    places: Mapping[str, int]

    def values(self, column: Column) -> pl.Expr:
        if column.id in self.places:
            return unpacked(pl.col(column.id), self.places[column.id]).alias(column.id)
        return pl.col(column.id).cast(dtype_of(column))

    def plain(self, columns: list[Column]) -> pl.LazyFrame:
        return self.frame.select(self.values(column) for column in columns)
