"""Each operation: the states it needs, and how its result follows from them."""

from dataclasses import dataclass, replace
from functools import lru_cache

import polars as pl

from lifecycle_pipeline.model.dtypes import dtype_of
from lifecycle_pipeline.model.field import QUANTILES
from lifecycle_pipeline.model.layout import ROWS, Layout, Result
from lifecycle_pipeline.rollup.states import Count, Edge, Extreme, Span, Spread, State, Sum, Weighted
from lifecycle_pipeline.rollup.steps.states import inner_states


@dataclass(frozen=True, eq=False)
class Operation:
    states: tuple[State, ...]
    column: str  # of the result
    finish: pl.Expr | None = None  # None where a state is the result already
    dtype: pl.DataType = pl.Float64()  # noqa: RUF009
    # Where SQL can finish it, tables do not store the result. Averages would take half of their room.
    in_sql: str | None = None


def operation_of(result: Result, layout: Layout) -> Operation:
    column, name = result.column, result.operation
    count, least, greatest = Count(column), Extreme(column, "min"), Extreme(column, "max")
    result_column = f"{column.id}__{name.lower()}"

    def computed(finish: pl.Expr, *states: State) -> Operation:
        return Operation((count, *states), result_column, finish.cast(pl.Float64))

    if result.steps:
        # The result needs the summary's neighbours, and is added as it is read.
        edges = (Edge(column, layout.time, edge) for edge in ("first", "last"))
        return Operation((count, *edges, *inner_states(result)), result_column)
    if name == "AVG":
        average = computed(Sum(column).value.cast(pl.Float64) / count.value, Sum(column))
        return replace(average, in_sql=f"{Sum(column).name} / {count.name}")
    if name in ("VARIANCE", "STDDEV"):
        variance = pl.when(count.value > 1).then(Spread(column).value / (count.value - 1))
        return computed(variance if name == "VARIANCE" else variance.sqrt(), least, Spread(column))
    if name in ("WAVG", "WEIGHT"):
        assert layout.weight
        weighted = Weighted(column, layout.weight)
        weights, total = weighted.values
        return computed(pl.when(weights != 0).then(total / weights) if name == "WAVG" else weights, weighted)
    # The sketches need libraries that are slow to import.
    if name in QUANTILES:
        from lifecycle_pipeline.rollup.quantiles import Quantiles

        bins = Quantiles(column)
        # Staying within the true extremes makes a constant column exact.
        within = bins.at(*QUANTILES[name]).clip(least.value.cast(pl.Float64), greatest.value.cast(pl.Float64))
        return computed(within, least, greatest, bins)
    if name == "DISTINCT":
        from lifecycle_pipeline.rollup.distinct import Distinct

        estimate = pl.when(count.value == 0).then(0).otherwise(Distinct(column).estimate()).cast(pl.Int64)
        return Operation((count, Distinct(column)), result_column, estimate, pl.Int64())
    state = {
        "COUNT": count,
        "SUM": Sum(column),
        "MIN": least,
        "MAX": greatest,
        "FIRST": Edge(column, layout.time, "first"),
        "LAST": Edge(column, layout.time, "last"),
    }[name]
    return Operation((count, state), state.name, dtype=state.schema[state.name])


@lru_cache(maxsize=256)
def operations_of(layout: Layout) -> dict[Result, Operation]:
    return {result: operation_of(result, layout) for result in layout.results}


@lru_cache(maxsize=256)
def states_of(layout: Layout) -> list[State]:
    span = [Span(layout.time, "min"), Span(layout.time, "max")] * layout.has_span
    return [*dict.fromkeys(state for operation in operations_of(layout).values() for state in operation.states), *span]


@lru_cache(maxsize=256)
def state_schema(layout: Layout) -> dict[str, pl.DataType]:
    groups = {column.id: dtype_of(column) for column in (layout.time, *layout.keys)}
    states = {name: dtype for state in states_of(layout) for name, dtype in state.schema.items()}
    return groups | {ROWS: pl.Int64()} | states


def stored_results(layout: Layout) -> list[Operation]:
    """Tables keep these finished, beside the states, so that SQL needs none of this logic."""
    return [each for each in operations_of(layout).values() if each.finish is not None and not each.in_sql]


def table_schema(layout: Layout) -> dict[str, pl.DataType]:
    return state_schema(layout) | {operation.column: operation.dtype for operation in stored_results(layout)}


def shown_columns(layout: Layout, *, in_sql: bool = False) -> dict[str, str]:
    """By the names that users see: the columns of finished states, or the SQL that gives them from a table."""
    groups = {column.name: column.id for column in (layout.time, *layout.keys)}
    results = {result.name: (in_sql and each.in_sql) or each.column for result, each in operations_of(layout).items()}
    return groups | results | {ROWS: ROWS}
