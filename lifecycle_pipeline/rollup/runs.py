"""Rows of one group mostly follow each other in a segment. Folding such runs is three times as fast as hashing rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import cast

import polars as pl

from lifecycle_pipeline.model.layout import ROWS, Layout
from lifecycle_pipeline.model.raw_rows import Places
from lifecycle_pipeline.rollup.grouping import sortable_groups, stable_order
from lifecycle_pipeline.rollup.states import Count, Folded, Span, State, folded

_SAMPLE_ROWS = 10_000
_SHORTEST_MEAN_RUN = 6


@dataclass(frozen=True, eq=False)
class Folding:
    values: list[pl.Expr]  # over each row, without missing values
    over_runs: list[pl.Expr]  # of those as lists
    over_groups: list[pl.Expr]  # of those again, for the groups that have several runs


def folding(states: Sequence[State], places: Places, with_nulls: Collection[str]) -> Folding | None:
    """None unless each state is a count, or a fold of numbers."""
    values: dict[str, pl.Expr] = {}
    over_runs, over_groups = [], [pl.sum(ROWS)]
    for state in states:
        if not isinstance(state, Folded) or not (
            isinstance(state, Count | Span) or state.column.type in ("float", "integer")
        ):
            return None
        value = state.of_row(places)
        if state.column.id in with_nulls and not isinstance(state, Count):
            # Lists with missing values are slow, so those become whatever leaves the result alone.
            neutral = {"sum": pl.lit(0), "min": value.upper_bound(), "max": value.lower_bound()}[state.fold]
            value = pl.when(value.is_not_null()).then(value).otherwise(neutral)
        source = state.column.id if value.meta.is_column() else state.name
        values[source] = value.alias(source)
        over_runs.append(folded(pl.col(source).list, state.fold).alias(state.name))
        over_groups.append(folded(state.value, state.fold))
    return Folding(list(values.values()), over_runs, over_groups)


def in_runs(frame: pl.DataFrame, layout: Layout, keys: list[str]) -> pl.DataFrame | None:
    """The rows, sorted if they are scattered. None where folding them would not pay."""
    if frame.height < 2 * _SAMPLE_ROWS or pl.Int128 in frame.dtypes:
        return None
    if len(run_edges(frame.slice(frame.height // 2, _SAMPLE_ROWS), keys)) * _SHORTEST_MEAN_RUN > _SAMPLE_ROWS:
        numbers = sortable_groups(frame, layout)
        if numbers is None or cast(int, numbers.approx_n_unique()) * _SHORTEST_MEAN_RUN > frame.height:
            return None
        return frame.rechunk()[stable_order(numbers)]
    return frame


def fold_runs(frame: pl.DataFrame, keys: list[str], how: Folding, edges: pl.Series | None = None) -> pl.DataFrame:
    """One row for each run of equal keys."""
    import pyarrow as pa

    frame = frame.rechunk()
    edges = run_edges(frame, keys) if edges is None else edges
    starts = edges.head(-1)
    runs = pl.DataFrame([*(frame[key].gather(starts) for key in keys), (edges.tail(-1) - starts).alias(ROWS)])
    if not how.values:
        return runs
    offsets, values = edges.to_arrow(), frame.select(how.values).rechunk().to_arrow()
    lists = [pa.LargeListArray.from_arrays(offsets, column.chunk(0)) for column in values.columns]
    return runs.hstack(pl.DataFrame(pa.record_batch(lists, values.column_names)).select(how.over_runs))


def run_edges(frame: pl.DataFrame, keys: list[str]) -> pl.Series:
    """Where each run starts, and where the last one ends."""
    import numpy as np

    is_edge = np.zeros(frame.height + 1, bool)
    is_edge[[0, -1]] = True
    for values in (frame[key].to_physical() for key in keys):
        is_plain = values.dtype in (pl.Int64, pl.UInt32) and not values.has_nulls()
        numbers = (values if is_plain else values.rle_id()).to_numpy()
        is_edge[1:-1] |= numbers[1:] != numbers[:-1]
    return pl.Series(np.flatnonzero(is_edge))
