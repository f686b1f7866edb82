"""Mergeable states. Each says how one field's values become columns, and how such columns merge."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import polars as pl
from polars.expr.list import ExprListNameSpace

from lifecycle_pipeline.model.dtypes import TIME, dtype_of, instants, unpacked
from lifecycle_pipeline.model.layout import SPAN_END, SPAN_START, Column
from lifecycle_pipeline.model.raw_rows import Places, values_of
from lifecycle_pipeline.rollup.grouping import BUCKET

Fold = Literal["sum", "min", "max"]


@dataclass(frozen=True)
class State(ABC):
    column: Column

    @abstractmethod
    def parts(self) -> dict[str, pl.DataType]:
        """The state's columns by suffix. Expressions come in this order."""

    @abstractmethod
    def from_rows(self, places: Places) -> list[pl.Expr]: ...

    @abstractmethod
    def merge(self) -> list[pl.Expr]: ...

    def settle(self, aggregated: pl.Expr, places: int | None) -> pl.Expr:
        """Work on each group's aggregate that is cheaper after grouping. `places` is set for packed floats."""
        return aggregated

    @property
    def schema(self) -> dict[str, pl.DataType]:
        return {f"{self.column.id}_{part}": dtype for part, dtype in self.parts().items()}

    @property
    def name(self) -> str:
        return next(iter(self.schema))

    @property
    def value(self) -> pl.Expr:
        return pl.col(self.name)

    @property
    def values(self) -> list[pl.Expr]:
        return [pl.col(name) for name in self.schema]


@dataclass(frozen=True)
class Gathered(State):
    """A state of one column that is built for all groups at once, from the list of each group's row numbers."""

    def from_rows(self, places: Places) -> list[pl.Expr]:
        return []

    @abstractmethod
    def from_groups(self, values: pl.Series, places: int | None, members: pl.Series) -> pl.Series: ...


@dataclass(frozen=True)
class Folded(State):
    """A state of one column that is a sum, a minimum or a maximum, of rows and of other such states alike."""

    @property
    def fold(self) -> Fold:
        return "sum"

    @abstractmethod
    def of_row(self, places: Places) -> pl.Expr: ...

    def from_rows(self, places: Places) -> list[pl.Expr]:
        return [folded(self.of_row(places), self.fold)]

    def merge(self) -> list[pl.Expr]:
        return [folded(self.value, self.fold)]


@dataclass(frozen=True)
class Count(Folded):
    def parts(self) -> dict[str, pl.DataType]:
        return {"count": pl.Int64()}

    def of_row(self, places: Places) -> pl.Expr:
        return pl.col(self.column.id).is_not_null()


@dataclass(frozen=True)
class _Linear(Folded):
    """A state that gives the same on packed floats as on plain ones, once it is unpacked itself."""

    def _stored(self, places: Places) -> pl.Expr:
        # Integers come as wide as their sums need.
        as_it_is = self.column.id in places or self.column.type == "integer"
        return pl.col(self.column.id) if as_it_is else values_of(self.column, places)

    def settle(self, aggregated: pl.Expr, places: int | None) -> pl.Expr:
        return aggregated if places is None else unpacked(aggregated, places)


@dataclass(frozen=True)
class Sum(_Linear):
    def parts(self) -> dict[str, pl.DataType]:
        wide: dict[str, pl.DataType] = {"integer": pl.Decimal(38, 0), "boolean": pl.Int64()}
        return {"sum": wide.get(self.column.type, dtype_of(self.column))}

    def of_row(self, places: Places) -> pl.Expr:
        return self._stored(places).cast(pl.Int64) if self.column.type == "boolean" else self._stored(places)


@dataclass(frozen=True)
class Extreme(_Linear):
    end: Fold

    @property
    def fold(self) -> Fold:
        return self.end

    def parts(self) -> dict[str, pl.DataType]:
        return {self.end: dtype_of(self.column)}

    def of_row(self, places: Places) -> pl.Expr:
        return self._stored(places)


@dataclass(frozen=True)
class Span(Folded):
    """The time of the earliest or latest row. Counted from its bucket's start, it takes next to no space."""

    end: Fold

    @property
    def fold(self) -> Fold:
        return self.end

    def parts(self) -> dict[str, pl.DataType]:
        return {self.end: pl.Int64()}

    @property
    def schema(self) -> dict[str, pl.DataType]:
        return {SPAN_START if self.end == "min" else SPAN_END: pl.Int64()}

    def of_row(self, places: Places) -> pl.Expr:
        return instants(self.column)

    def merge(self) -> list[pl.Expr]:
        return [folded(instants(self.column) + self.value, self.end)]

    def settle(self, aggregated: pl.Expr, places: int | None) -> pl.Expr:
        return aggregated - pl.col(BUCKET)


@dataclass(frozen=True)
class Edge(State):
    """The first or last value, with its time. Equal times are settled by value, so arrival order never matters."""

    time: Column
    edge: str  # first or last

    def parts(self) -> dict[str, pl.DataType]:
        return {self.edge: dtype_of(self.column), f"{self.edge}_at": TIME}

    @property
    def time_name(self) -> str:
        return list(self.schema)[1]

    @property
    def instant(self) -> pl.Expr:
        return pl.col(self.time_name).to_physical()

    def from_rows(self, places: Places) -> list[pl.Expr]:
        value = values_of(self.column, places)
        return self._pick(value, pl.when(value.is_not_null()).then(instants(self.time)))

    def merge(self) -> list[pl.Expr]:
        return self._pick(*self.values)

    def _pick(self, value: pl.Expr, time: pl.Expr) -> list[pl.Expr]:
        end: Fold = "min" if self.edge == "first" else "max"
        return [folded(pl.when(time == folded(time, end)).then(value), end), folded(time, end)]


@dataclass(frozen=True)
class Spread(State):
    """The mean and the sum of squared deviations.

    The mean is kept as its distance from the minimum: 1e9 + 0.1 itself has too few digits left to merge to 1e-9.
    """

    def parts(self) -> dict[str, pl.DataType]:
        return {"squares": pl.Float64(), "above_min": pl.Float64()}

    def from_rows(self, places: Places) -> list[pl.Expr]:
        above = self._above_minimum(values_of(self.column, places))
        return [above.var(ddof=0) * pl.col(self.column.id).count(), above.mean()]

    def merge(self) -> list[pl.Expr]:
        squares, above_own = self.values
        count = Count(self.column).value
        above = self._above_minimum(Extreme(self.column, "min").value) + above_own
        mean = (count * above).sum() / count.sum()
        return [squares.sum() + (count * (above - mean) ** 2).sum(), mean]

    def _above_minimum(self, value: pl.Expr) -> pl.Expr:
        wide = value.cast(pl.Int128) if self.column.type == "integer" else value
        return (wide - wide.min()).cast(pl.Float64)


@dataclass(frozen=True)
class Weighted(State):
    weight: Column

    def parts(self) -> dict[str, pl.DataType]:
        return {f"weight_{self.weight.id}": pl.Float64(), f"times_{self.weight.id}": pl.Float64()}

    def from_rows(self, places: Places) -> list[pl.Expr]:
        value, weight = (values_of(column, places).cast(pl.Float64) for column in (self.column, self.weight))
        return [pl.when(value.is_not_null()).then(weight).sum(), (value * weight).sum()]

    def merge(self) -> list[pl.Expr]:
        return [value.sum() for value in self.values]


def folded(values: pl.Expr | ExprListNameSpace, fold: Fold) -> pl.Expr:
    return {"sum": values.sum, "min": values.min, "max": values.max}[fold]()
