"""The three stages that rules, load views, archives and queries share: from rows, merge, finish."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import cast

import polars as pl

from lifecycle_pipeline.model.dtypes import instants, time_span
from lifecycle_pipeline.model.layout import ROWS, Layout
from lifecycle_pipeline.model.raw_rows import RawRows
from lifecycle_pipeline.rollup.buckets import bucket_starts
from lifecycle_pipeline.rollup.expressions import Expressions, from_rows_expressions, merge_expressions
from lifecycle_pipeline.rollup.grouping import BUCKET, group
from lifecycle_pipeline.rollup.operations import (
    Operation,
    operations_of,
    shown_columns,
    state_schema,
    states_of,
    stored_results,
)
from lifecycle_pipeline.rollup.runs import fold_runs, in_runs
from lifecycle_pipeline.rollup.states import Count, Gathered, Sum
from lifecycle_pipeline.rollup.steps.joining import joined

_MEMBERS = "_members"


def summarise(rows: RawRows, layout: Layout) -> pl.DataFrame:
    """Raw rows to states, one row per bucket and keys."""
    bucket = bucket_starts(instants(layout.time), layout, rows.earliest, rows.latest).alias(BUCKET)
    # Text stays categorical and metrics stay packed while grouping, which is faster. Packed keys must not.
    keys = {key.id: rows.values(key) for key in layout.keys if key.id in rows.places}
    inputs = rows.frame.select(column.id for column in layout.inputs).with_columns(bucket, *keys.values())
    frame = inputs.cast({pl.Int32: pl.Int64}).collect(engine="in-memory")
    places = frozenset((name, count) for name, count in rows.places.items() if name not in keys)
    how = from_rows_expressions(layout, places, _with_nulls(frame))
    gathered = [state for state in states_of(layout) if isinstance(state, Gathered)]
    if layout.has_steps:
        from lifecycle_pipeline.rollup.steps.from_rows import in_order_of_time, step_states

        frame, edges = in_order_of_time(frame, layout)
        grouped = _aggregated_in_order(frame, edges, layout, how, with_members=bool(gathered))
        grouped = grouped.hstack(step_states(frame, edges, layout, dict(places)))
    else:
        frame, grouped = _aggregated(frame, layout, how, with_members=bool(gathered))
    for state in gathered:
        values, packed = frame[state.column.id], dict(places).get(state.column.id)
        grouped = grouped.with_columns(state.from_groups(values, packed, grouped[_MEMBERS]).alias(state.name))
    return _selected(grouped, how)


def _with_nulls(frame: pl.DataFrame) -> frozenset[str]:
    return frozenset(compress(frame.columns, frame.null_count().row(0)))


def _wide_enough(frame: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Polars lets a grouped sum wrap round silently. Packed floats come as Int16 or Int64, and sum in 64 bits."""
    for state in states_of(layout):
        if isinstance(state, Sum) and state.column.type == "integer":
            values = frame[state.column.id]
            if max(abs(cast(int, end or 0)) for end in (values.min(), values.max())) * frame.height >= 2**63:
                frame = frame.with_columns(values.cast(pl.Int128))
    return frame


def _aggregated(
    frame: pl.DataFrame, layout: Layout, how: Expressions, *, with_members: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows, perhaps in another order, and one row for each group. Its members are the numbers of its rows."""
    keys, wide = [BUCKET, *layout.group_ids[1:]], _wide_enough(frame, layout)
    if how.folding and (ordered := in_runs(wide, layout, keys)) is not None:
        runs = fold_runs(ordered, keys, how.folding)
        if runs[keys].hash_rows().n_unique() == runs.height:
            return ordered, _with_members(runs) if with_members else runs
        if not with_members:
            return frame, group(runs, layout, how.folding.over_groups)
    if with_members:
        return frame, group(wide.with_row_index(_MEMBERS), layout, [*how.aggregates, pl.col(_MEMBERS)])
    return frame, group(wide, layout, how.aggregates)


def _aggregated_in_order(
    frame: pl.DataFrame, edges: pl.Series, layout: Layout, how: Expressions, *, with_members: bool
) -> pl.DataFrame:
    """One row for each group, where each group's rows lie together between two edges."""
    wide = _wide_enough(frame, layout)
    if how.folding and pl.Int128 not in wide.dtypes:
        runs = fold_runs(wide, [BUCKET, *layout.group_ids[1:]], how.folding, edges)
    else:
        runs = group(wide.with_row_index(_MEMBERS), layout, [*how.aggregates, pl.min(_MEMBERS)]).sort(_MEMBERS)
    return _with_members(runs) if with_members else runs


def _with_members(runs: pl.DataFrame) -> pl.DataFrame:
    ends = pl.col(ROWS).cum_sum()
    return runs.with_columns(pl.int_ranges(ends - pl.col(ROWS), ends, dtype=pl.get_index_type()).alias(_MEMBERS))


def merge(states: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """States of this grain or a finer one, with these keys or more, to one row per bucket and keys."""
    if states.is_empty():
        return empty(layout)
    bucket = bucket_starts(instants(layout.time), layout, *time_span(states, layout.time)).alias(BUCKET)
    states = joined(states.with_columns(bucket), layout) if layout.has_steps else states.with_columns(bucket)
    how = merge_expressions(layout, _with_nulls(states))
    return _selected(group(states, layout, how.aggregates), how)


def _selected(grouped: pl.DataFrame, how: Expressions) -> pl.DataFrame:
    return grouped.lazy().select(how.columns).collect(engine="in-memory")


def combine(parts: Sequence[pl.DataFrame], layout: Layout) -> pl.DataFrame:
    """Merges frames that are each in this layout already. Most buckets lie in only one, and pass untouched."""
    if len(parts) < 2:
        return parts[0] if parts else empty(layout)
    buckets = pl.concat([part[layout.time.id].unique() for part in parts])
    shared = buckets.filter(buckets.is_duplicated()).unique()
    states = pl.concat(parts)
    if shared.is_empty():
        return states
    is_shared = states[layout.time.id].is_in(shared.implode())
    return pl.concat([states.filter(~is_shared), merge(states.filter(is_shared), layout)])


def adapt(states: pl.DataFrame, source: Layout, target: Layout) -> pl.DataFrame:
    """Gives states the target's columns, without merging. Columns that neither layout knows are kept."""
    newer = {Count(result.column).name for result in target.results if result.column.number > source.newest_field}
    held = states.schema
    return states.with_columns(
        (pl.col(name) if name in held else pl.lit(0 if name in newer else None)).cast(dtype).alias(name)
        for name, dtype in state_schema(target).items()
        if held.get(name) != dtype
    )


def with_results(states: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """States as a table stores them."""
    return _finished(states, stored_results(layout))


def _finished(states: pl.DataFrame, operations: Iterable[Operation]) -> pl.DataFrame:
    return states.with_columns(each.finish.alias(each.column) for each in operations if each.finish is not None)


def finish(states: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """States to results, under users' names."""
    finished = _finished(states, operations_of(layout).values())
    return pl.DataFrame({name: finished[stored] for name, stored in shown_columns(layout).items()})


def empty(layout: Layout) -> pl.DataFrame:
    return pl.DataFrame(schema=state_schema(layout))


def no_results(layout: Layout) -> pl.DataFrame:
    """Ready to be finished."""
    of_steps = {each.column: each.dtype for result, each in operations_of(layout).items() if result.steps}
    return pl.DataFrame(schema=state_schema(layout) | of_steps)
