"""The three steps that rules, load views, archives and queries share: from rows, merge, finish.

A state is null where its field has no values (the count is 0), and also where it is *lost*: the field was dropped,
or the operation came later. Whatever merges with a lost state is lost too, so no result is ever partial.
"""

from collections.abc import Callable, Mapping, Sequence

import polars as pl

from lifecycle_pipeline.model.dtypes import instants, times
from lifecycle_pipeline.model.layout import ROWS, Layout
from lifecycle_pipeline.model.raw_rows import RawRows
from lifecycle_pipeline.rollup.buckets import bucket_starts
from lifecycle_pipeline.rollup.operations import operations_of, shown_columns, state_schema, states_of
from lifecycle_pipeline.rollup.states import Count, State

_BUCKET = "_bucket"


def summarise(rows: RawRows, layout: Layout) -> pl.DataFrame:
    """Raw rows to states, one row per bucket and keys."""
    bucket = bucket_starts(instants(layout.time), layout, rows.earliest, rows.latest).alias(_BUCKET)
    # Text keys stay categorical while grouping, which is faster.
    keys = [rows.values(key) if key.id in rows.places else pl.col(key.id) for key in layout.keys]
    aggregates = _named(layout, lambda state: state.from_rows(rows))
    grouped = rows.frame.group_by(bucket, *keys).agg(pl.len().alias(ROWS), *aggregates)
    return _settle(grouped.collect(engine="streaming"), layout, rows.places, {})


def merge(states: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """States of this grain or a finer one, with these keys or more, to one row per bucket and keys."""
    if states.is_empty():
        return empty(layout)
    instant = instants(layout.time)
    bucket = bucket_starts(instant, layout, *time_span(states, layout)).alias(_BUCKET)
    lost = {
        state: (state.value.is_null() & Count(state.column).value.ne_missing(0)).any().alias(f"{state.name}_lost")
        for state in states_of(layout)
        if states[state.name].has_nulls()
    }
    aggregates = _named(layout, lambda state: state.merge())
    grouped = states.lazy().group_by(bucket, *layout.group_ids[1:]).agg(pl.sum(ROWS), *aggregates, *lost.values())
    flags = {state: pl.col(f"{state.name}_lost") for state in lost}
    return _settle(grouped.collect(engine="streaming"), layout, {}, flags)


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
    return states.with_columns(
        (pl.col(name) if name in states.columns else pl.lit(0 if name in newer else None)).cast(dtype).alias(name)
        for name, dtype in state_schema(target).items()
    )


def with_results(states: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    operations = operations_of(layout).values()
    return states.with_columns(each.finish.alias(each.stored_as) for each in operations if each.finish is not None)


def finish(states: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """States to results, under users' names."""
    finished = with_results(states, layout)
    return pl.DataFrame({name: finished[stored] for name, stored in shown_columns(layout).items()})


def empty(layout: Layout) -> pl.DataFrame:
    return pl.DataFrame(schema=state_schema(layout))


def time_span(states: pl.DataFrame, layout: Layout) -> tuple[int, int]:
    instant = instants(layout.time)
    earliest, latest = states.select(earliest=instant.min(), latest=instant.max()).row(0)
    return earliest, latest


def _named(layout: Layout, aggregate: Callable[[State], list[pl.Expr]]) -> list[pl.Expr]:
    return [
        expression.alias(name)
        for state in states_of(layout)
        for name, expression in zip(state.schema, aggregate(state), strict=True)
    ]


def _settle(
    grouped: pl.DataFrame, layout: Layout, places: Mapping[str, int], lost: Mapping[State, pl.Expr]
) -> pl.DataFrame:
    columns = {name: pl.col(name) for name in state_schema(layout)}
    columns[layout.time.id] = times(pl.col(_BUCKET), layout.time)
    for state in states_of(layout):
        count = Count(state.column)
        blank = [lost[state]] if state in lost else []
        if state != count and grouped[count.name].min() == 0:
            blank.append(count.value == 0)
        for name in state.schema:
            settled = state.settle(pl.col(name), places.get(state.column.id))
            columns[name] = pl.when(~pl.any_horizontal(blank)).then(settled) if blank else settled
    typed = [columns[name].cast(dtype).alias(name) for name, dtype in state_schema(layout).items()]
    return grouped.lazy().select(typed).collect(engine="in-memory")
