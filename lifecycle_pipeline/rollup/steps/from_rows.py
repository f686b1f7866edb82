"""The states of steps, from raw rows.

A *stretch* of values with no fall and no gap needs no look at each step: it rose by its last value less its first.
Most groups are one stretch. The others are merged from theirs, as summaries are.
"""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lifecycle_pipeline.model.dtypes import TIME, instants
from lifecycle_pipeline.model.layout import Layout
from lifecycle_pipeline.model.raw_rows import Places, values_of
from lifecycle_pipeline.rollup.grouping import BUCKET, group_numbers, sortable_groups, stable_order
from lifecycle_pipeline.rollup.runs import run_edges
from lifecycle_pipeline.rollup.steps.joining import GROUP, with_joints
from lifecycle_pipeline.rollup.steps.states import (
    Area,
    Gaps,
    Reach,
    Rise,
    Step,
    StepField,
    area,
    difference,
    step_fields,
)

Integers = NDArray[np.int64]
_SAMPLE_ROWS = 2000


def in_order_of_time(frame: pl.DataFrame, layout: Layout) -> tuple[pl.DataFrame, pl.Series]:
    """Each group's rows together and by time, with where each group starts and the last one ends."""
    keys, time = [BUCKET, *layout.group_ids[1:]], instants(layout.time)

    def edges_if_in_order(rows: pl.DataFrame) -> pl.Series | None:
        edges, times = run_edges(rows, keys), rows.select(time).to_series().to_numpy()
        goes_back = np.append(times[1:] < times[:-1], False)
        goes_back[edges.to_numpy()[1:] - 1] = False
        return None if goes_back.any() or rows[keys][edges.head(-1)].is_duplicated().any() else edges

    frame = frame.rechunk()
    # A sample spares the whole check where series take turns.
    if edges_if_in_order(frame.head(_SAMPLE_ROWS)) is not None and (edges := edges_if_in_order(frame)) is not None:
        return frame, edges
    numbers = group_numbers(frame, keys) if (quick := sortable_groups(frame, layout)) is None else quick
    if (times := frame.select(time).to_series()).is_sorted():
        frame = frame[stable_order(numbers)]
    else:
        by_time = stable_order(times)
        frame = frame[by_time.gather(stable_order(numbers.gather(by_time)))]
    return frame, run_edges(frame, keys)


def step_states(frame: pl.DataFrame, edges: pl.Series, layout: Layout, places: Places) -> list[pl.Series]:
    """With a row for each group, of rows as `in_order_of_time` gives them."""
    times, bounds = frame.select(instants(layout.time)).to_series().to_numpy(), edges.to_numpy()
    shared, columns = None, list[pl.Series]()
    for field in step_fields(layout):
        if (values := frame[field.column.id]).has_nulls():
            kept = np.flatnonzero(values.is_not_null().to_numpy())
            values, own = values.drop_nulls(), _Times(times[kept], np.searchsorted(kept, bounds))
        else:
            own = shared = shared or _Times(times, bounds)
        columns += _of_field(field, values, own, places).get_columns()
    return columns


class _Times:
    """Those of a field's values."""

    def __init__(self, instants: Integers, edges: Integers) -> None:
        self.instants, self.edges = instants, edges
        self.starts = edges[:-1][edges[1:] > edges[:-1]]  # of the groups that have values
        # Of the step from each value, and -1 at a group's end.
        self.lengths = np.empty_like(instants)
        np.subtract(instants[1:], instants[:-1], out=self.lengths[:-1])
        self.lengths[self.starts - 1] = -1
        self.longest, self.has_ties = self.lengths.max(initial=0), not self.lengths.all()


def _of_field(field: StepField, values: pl.Series, times: _Times, places: Places) -> pl.DataFrame:
    schema, groups = {name: dtype for each in field.states for name, dtype in each.schema.items()}, len(times.edges) - 1
    if values.is_empty():
        return pl.DataFrame(schema=schema).clear(groups)
    if times.has_ties:
        moments = np.append(0, np.cumsum(times.lengths[:-1] != 0))
        values = pl.DataFrame([values, pl.Series(GROUP, moments)]).sort(GROUP, values.name).to_series()
    starts = _stretch_starts(field, values, times)
    states = _stretches(field, values, times, starts, places)
    if len(starts) > len(times.starts):
        numbers = np.searchsorted(times.starts, starts, "right")
        is_split = pl.Series(np.bincount(numbers)[numbers] > 1)
        states = states.with_columns(pl.Series(GROUP, numbers))
        merged = with_joints(states.filter(is_split).lazy(), field).group_by(GROUP).agg(_merges(field))
        states = pl.concat([states.filter(~is_split), merged.collect(engine="in-memory").select(states.columns)]).sort(
            GROUP
        )
    states = states.select(schema.keys()).cast(schema)  # type: ignore[arg-type]
    if states.height == groups:
        return states
    has_values = pl.Series(np.diff(times.edges) > 0)
    return states.select(pl.all().gather((has_values.cast(pl.Int64).cum_sum() - 1).set(~has_values, None)))


def _merges(field: StepField) -> list[pl.Expr]:
    """Of stretches in order."""
    edges = [*(each.first() for each in field.first.values), *(each.last() for each in field.last.values)]
    return [*edges, *(each for state in field.inner for each in state.merge())]


def _stretch_starts(field: StepField, values: pl.Series, times: _Times) -> Integers:
    ends: list[NDArray[np.bool_]] = []
    if field.has(Rise):
        numbers: Any = values if values.dtype.is_decimal() else values.to_numpy()
        ends.append(np.asarray(numbers[1:] < numbers[:-1]))
    if times.longest > field.rules.max_gap:
        ends.append(times.lengths[:-1] > field.rules.max_gap)
    if not ends:
        return times.starts
    is_start = np.append(True, np.logical_or.reduce(ends) if ends[1:] else ends[0])
    is_start[times.starts] = True
    return np.flatnonzero(is_start)


def _stretches(field: StepField, values: pl.Series, times: _Times, starts: Integers, places: Places) -> pl.DataFrame:
    ends, column, rules = np.append(starts[1:], len(values)) - 1, field.column, field.rules

    def plain(stored: pl.Series) -> pl.Series:
        return stored.to_frame().select(values_of(column, places)).to_series()

    states: dict[str, pl.Series] = {}
    for edge, rows in ((field.first, starts), (field.last, ends)):
        found = plain(values.gather(rows)), pl.Series(times.instants[rows]).cast(TIME)
        states |= dict(zip(edge.schema, found, strict=True))
    whole = Step(field.first.instant, field.first.value, field.last.instant, field.last.value)
    inner = dict.fromkeys(Gaps(column, rules).schema, pl.lit(0, pl.Int64))
    if field.has(Rise):
        inner[Rise(column, rules).name] = difference(whole.before, whole.after, column)
    if field.has(Reach):
        covered = Reach.over(whole, whole.length > 0)
        inner |= dict(zip(Reach(column, rules).schema, covered, strict=True))
    if field.has(Area):
        floats = plain(values).cast(pl.Float64).to_numpy()
        areas = np.append(area(floats[:-1], floats[1:], times.lengths[:-1], rules), 0)
        areas[ends] = 0
        states[Area(column, rules).name] = pl.Series(np.add.reduceat(areas, starts))
    return pl.DataFrame(states).with_columns(**inner)
