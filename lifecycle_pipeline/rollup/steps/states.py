"""What a step amounts to, and the states that add up the steps inside a summary."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import polars as pl

from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.layout import Column, Layout, Result, StepRules
from lifecycle_pipeline.model.raw_rows import Places
from lifecycle_pipeline.rollup.states import Count, Edge, Fold, State, folded

SECOND = 1_000_000
# So that 99 after 110 is not below 90%, whichever way the product is rounded.
_ROUNDING = 1e-14


class Step(NamedTuple):
    start: pl.Expr  # an instant
    before: pl.Expr
    end: pl.Expr
    after: pl.Expr

    @property
    def length(self) -> pl.Expr:
        return self.end - self.start


def difference(before: pl.Expr, after: pl.Expr, column: Column) -> pl.Expr:
    """Taken in the field's own type, as a float has too few digits for a large counter."""
    return ((after.cast(pl.Int128) if column.type == "integer" else after) - before).cast(pl.Float64)


def rise(step: Step, column: Column, rules: StepRules) -> pl.Expr:
    before, after, is_reset = step.before.cast(pl.Float64), step.after.cast(pl.Float64), step.after < step.before
    if rules.reset_below < 1:
        is_reset &= after < before * rules.reset_below - before.abs() * _ROUNDING
    return pl.when(is_reset).then(after).otherwise(difference(step.before, step.after, column))


def area(before: Any, after: Any, microseconds: Any, rules: StepRules) -> Any:
    """Of floats, as expressions or as arrays."""
    return ((before + after) / 2 if rules.is_linear else before) * (microseconds / SECOND)


@dataclass(frozen=True)
class Inner(State):
    """Over the steps between a summary's own values. Its name holds its settings, so changing them loses it."""

    rules: StepRules

    @property
    def folds(self) -> Sequence[Fold]:
        return ["sum"] * len(self.parts())

    @abstractmethod
    def of_step(self, step: Step) -> list[pl.Expr]: ...

    def from_rows(self, places: Places) -> list[pl.Expr]:
        return []

    def merge(self) -> list[pl.Expr]:
        return list(map(folded, self.values, self.folds))

    def _unless_gap(self, step: Step, value: pl.Expr, otherwise: float = 0.0) -> pl.Expr:
        return pl.when(step.length <= self.rules.max_gap).then(value).otherwise(otherwise)

    @property
    def _gap(self) -> int:
        return self.rules.max_gap // SECOND


@dataclass(frozen=True)
class Gaps(Inner):
    """The steps that are left out, and their microseconds. Mostly there are none, which takes no space."""

    def parts(self) -> dict[str, pl.DataType]:
        return {f"gaps_{self._gap}": pl.Int64(), f"gap_time_{self._gap}": pl.Int64()}

    def of_step(self, step: Step) -> list[pl.Expr]:
        is_gap = (step.length > self.rules.max_gap).cast(pl.Int64)
        return [is_gap, is_gap * step.length]


@dataclass(frozen=True)
class Rise(Inner):
    def parts(self) -> dict[str, pl.DataType]:
        return {f"rise_{self._gap}_{round(self.rules.reset_below * 1e9)}": pl.Float64()}

    def of_step(self, step: Step) -> list[pl.Expr]:
        return [self._unless_gap(step, rise(step, self.column, self.rules))]


@dataclass(frozen=True)
class Area(Inner):
    def parts(self) -> dict[str, pl.DataType]:
        return {f"area_{self._gap}_{'linear' if self.rules.is_linear else 'hold'}": pl.Float64()}

    def of_step(self, step: Step) -> list[pl.Expr]:
        before, after = step.before.cast(pl.Float64), step.after.cast(pl.Float64)
        return [self._unless_gap(step, area(before, after, step.length, self.rules))]


@dataclass(frozen=True)
class Reach(Inner):
    """The first and the last instant that steps cover, or LATEST and EARLIEST."""

    @property
    def folds(self) -> Sequence[Fold]:
        return ["min", "max"]

    def parts(self) -> dict[str, pl.DataType]:
        return {f"covered_from_{self._gap}": pl.Int64(), f"covered_until_{self._gap}": pl.Int64()}

    def of_step(self, step: Step) -> list[pl.Expr]:
        return self.over(step, step.length.is_between(1, self.rules.max_gap))

    @staticmethod
    def over(step: Step, covers: pl.Expr) -> list[pl.Expr]:
        return [pl.when(covers).then(step.start).otherwise(LATEST), pl.when(covers).then(step.end).otherwise(EARLIEST)]


_NEEDED: dict[str, tuple[type[Inner], ...]] = {
    "INCREASE": (Gaps, Rise),
    "RATE": (Gaps, Rise, Reach),
    "INTEGRAL": (Gaps, Area),
    "TAVG": (Gaps, Area),
    "SECONDS": (Gaps,),
}


def inner_states(result: Result) -> list[Inner]:
    assert result.steps
    return [kind(result.column, result.steps) for kind in _NEEDED[result.operation]]


@dataclass(frozen=True)
class StepField:
    """A field with such results, and its states."""

    column: Column
    rules: StepRules
    time: Column
    inner: tuple[Inner, ...]

    @property
    def count(self) -> Count:
        return Count(self.column)

    @property
    def first(self) -> Edge:
        return Edge(self.column, self.time, "first")

    @property
    def last(self) -> Edge:
        return Edge(self.column, self.time, "last")

    @property
    def states(self) -> tuple[State, ...]:
        return (self.first, self.last, *self.inner)

    def has(self, kind: type[Inner]) -> bool:
        return kind(self.column, self.rules) in self.inner

    def is_lost(self, state: State) -> pl.Expr:
        return state.value.is_null() & self.count.value.ne_missing(0)


@lru_cache(maxsize=256)
def step_fields(layout: Layout) -> list[StepField]:
    found: dict[tuple[Column, StepRules], list[Inner]] = {}
    for result in layout.results:
        if result.steps:
            found.setdefault((result.column, result.steps), []).extend(inner_states(result))
    return [StepField(*key, layout.time, tuple(dict.fromkeys(inner))) for key, inner in found.items()]
