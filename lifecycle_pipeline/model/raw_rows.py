"""Raw rows on their way from a segment to a summary."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from lifecycle_pipeline.model.dtypes import dtype_of, unpacked
from lifecycle_pipeline.model.layout import Column

# The float columns that are held as whole numbers, with their decimal places. They aggregate faster so.
Places = Mapping[str, int]


def values_of(column: Column, places: Places) -> pl.Expr:
    if column.id in places:
        return unpacked(pl.col(column.id), places[column.id]).alias(column.id)
    return pl.col(column.id).cast(dtype_of(column))


@dataclass(frozen=True)
class RawRows:
    frame: pl.LazyFrame
    earliest: int
    latest: int
    places: Places

    def values(self, column: Column) -> pl.Expr:
        return values_of(column, self.places)

    def plain(self, columns: list[Column]) -> pl.LazyFrame:
        return self.frame.select(self.values(column) for column in columns)
