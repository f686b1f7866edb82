"""The roles of the fields that some rows came with."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from lifecycle_pipeline.actions.collecting.stored_rows import StoredRows
from lifecycle_pipeline.model.dtypes import time_span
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
    # Fields that tell series apart in the place of a derived key.
    stand_ins: Collection[Column] = ()

    @classmethod
    def of(cls, stored: StoredRows, typed: Typed, columns: Columns) -> "Delivered":
        """Rows are judged by what was delivered. A derived field counts only as a key that means what it did."""
        dataset, match = stored.dataset, columns.match(typed.chunk.cells.columns)
        whole = cls(dataset, typed.rows, match.fields if match.vertical else ())
        if not stored.derivation:
            return whole
        derived = {dataset.columns[name] for name in dataset.definition.expressions}
        outdated = stored.outdated_fields(time_span(typed.rows, dataset.time)[0])
        steady = {key for key in whole.keys if key.id not in outdated}
        inputs = stored.derivation.inputs_of(key for key in whole.keys if key not in steady)
        rows = typed.rows.drop((each.id for each in derived - steady), strict=False)
        return replace(whole, rows=rows, stand_ins=[each for each in inputs if each != dataset.time])

    @property
    def is_vertical(self) -> bool:
        return self.dataset.definition.layout == "vertical"

    @cached_property
    def keys(self) -> list[Column]:
        return [
            key for key in dict.fromkeys((*self.dataset.layout("all").keys, *self.stand_ins)) if key.id in self.rows
        ]

    @cached_property
    def all_measures(self) -> list[str]:
        """The ids of the fields that are summarised, and of all vertical metrics. A weight only goes with another."""
        layout = self.dataset.layout("all")
        derived = (self.dataset.columns[name] for name in self.dataset.definition.expressions)
        others = {layout.time, layout.weight, *layout.keys, *derived}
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
