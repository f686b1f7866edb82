"""The expressions for all states of a layout. For wide layouts, building them takes as long as running them.

A state is null where its field has no values (the count is 0), and also where it is *lost*: the field was dropped,
or the operation came later. Whatever merges with a lost state is lost too, so no result is ever partial.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from lifecycle_pipeline.model.dtypes import times
from lifecycle_pipeline.model.layout import ROWS, Layout
from lifecycle_pipeline.model.raw_rows import Places
from lifecycle_pipeline.rollup.grouping import BUCKET
from lifecycle_pipeline.rollup.operations import state_schema, states_of
from lifecycle_pipeline.rollup.runs import Folding, folding
from lifecycle_pipeline.rollup.states import Count, Gathered, State
from lifecycle_pipeline.rollup.steps.states import step_fields


@dataclass(frozen=True, eq=False)
class Expressions:
    aggregates: list[pl.Expr]  # over each group
    columns: list[pl.Expr]  # from those to the states
    folding: Folding | None = None  # a quicker way to the same aggregates


@lru_cache(maxsize=64)
def from_rows_expressions(
    layout: Layout, packed: frozenset[tuple[str, int]], with_nulls: frozenset[str]
) -> Expressions:
    places, aggregates = dict(packed), [pl.len().alias(ROWS)]
    known = {name: pl.col(name) for field in step_fields(layout) for state in field.states for name in state.schema}
    blank: dict[State, pl.Expr] = {}
    for state in states_of(layout):
        has_nulls = state.column.id in with_nulls
        if state.name in known:
            continue
        if isinstance(state, Count) and not has_nulls:
            known[state.name] = pl.col(ROWS)
            continue
        if isinstance(state, Gathered):
            known[state.name] = state.value
            continue
        aggregates += _named(state, state.from_rows(places))
        if has_nulls and not isinstance(state, Count):
            blank[state] = Count(state.column).value == 0
    aggregated = [state for state in states_of(layout) if state.name not in known]
    return Expressions(aggregates, _columns(layout, places, known, blank), folding(aggregated, places, with_nulls))


@lru_cache(maxsize=64)
def merge_expressions(layout: Layout, with_nulls: frozenset[str]) -> Expressions:
    aggregates = [pl.sum(ROWS)]
    blank: dict[State, pl.Expr] = {}
    for state in states_of(layout):
        aggregates += _named(state, state.merge())
        if state.name in with_nulls:
            count, lost = Count(state.column), f"{state.name}_lost"
            aggregates.append((state.value.is_null() & count.value.ne_missing(0)).any().alias(lost))
            blank[state] = pl.col(lost) if state == count else pl.col(lost) | (count.value == 0)
    return Expressions(aggregates, _columns(layout, {}, {}, blank))


def _named(state: State, expressions: list[pl.Expr]) -> list[pl.Expr]:
    return [expression.alias(name) for name, expression in zip(state.schema, expressions, strict=True)]


def _columns(
    layout: Layout, places: Places, known: Mapping[str, pl.Expr], blank: Mapping[State, pl.Expr]
) -> list[pl.Expr]:
    columns = {layout.time.id: times(pl.col(BUCKET), layout.time)}
    for state in states_of(layout):
        for name in state.schema:
            settled = state.settle(pl.col(name), places.get(state.column.id))
            columns[name] = pl.when(~blank[state]).then(settled) if state in blank else settled
    columns |= known
    return [columns.get(name, pl.col(name)).cast(dtype).alias(name) for name, dtype in state_schema(layout).items()]
