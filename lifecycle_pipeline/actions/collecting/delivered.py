"""The roles of the fields that some rows came with."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.typed import Typed


@dataclass(frozen=True)
class Delivered:
    dataset: Dataset
    rows: pl.DataFrame
    # In the vertical layout: the fields that have a column of their own, and so are no metric.
    fixed: Collection[str] = ()

    @classmethod
    def of(cls, dataset: Dataset, typed: Typed, columns: Columns) -> "Delivered":
        match = columns.match(typed.chunk.cells.columns)
        return cls(dataset, typed.rows, match.fields if match.vertical else ())

    @property
    def is_vertical(self) -> bool:
        return self.dataset.definition.layout == "vertical"

    @cached_property
    def keys(self) -> list[Column]:
        return [key for key in self.dataset.layout("all").keys if key.id in self.rows]

    @cached_property
    def all_measures(self) -> list[str]:
        """The ids of the fields that are summarised, and of all vertical metrics. A weight only goes with another."""
        layout = self.dataset.layout("all")
        others = {layout.time, layout.weight, *layout.keys}
        columns = self.dataset.columns.values() if self.fixed else (each.column for each in layout.results)
        return list(dict.fromkeys(each.id for each in columns if each not in others and each.name not in self.fixed))

    @cached_property
    def measures(self) -> list[str]:
        return [name for name in self.all_measures if name in self.rows]

    def may_meet(self, fields: Collection[str] | None) -> bool:
        """Rows that both came with measures, and share none, are never the same."""
        theirs = [name for name in self.all_measures if fields is None or name in fields]
        return not (theirs and self.measures) or not set(theirs).isdisjoint(self.measures)


def has_any(rows: pl.DataFrame, columns: Iterable[str]) -> pl.Series:
    """Which rows have a value in one of these."""
    present = [pl.col(name).is_not_null() for name in columns]
    return rows.select(pl.any_horizontal(present)).to_series() if present else pl.repeat(False, rows.height, eager=True)
