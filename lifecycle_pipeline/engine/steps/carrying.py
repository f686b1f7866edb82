"""Keeping each series' last value when its rows go, so that the step from it still counts in the next bucket.

A carried row stands for no rows. It has that value as its last, and the value's time in place of a bucket. Its first
time is the *cut*, from which steps count.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import polars as pl

from lifecycle_pipeline.engine.merging import Source
from lifecycle_pipeline.engine.steps.reading import Series
from lifecycle_pipeline.model.dtypes import TIME, times
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.layout import ROWS, SPAN_END, SPAN_START, Column, Table
from lifecycle_pipeline.rollup.operations import state_schema
from lifecycle_pipeline.rollup.steps.states import step_fields
from lifecycle_pipeline.rollup.summaries import adapt
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.rows import Rows


def carry_past(
    commit: Commit, before: Snapshot, leaving: Sequence[Source], cut: int, fields: Collection[Column]
) -> None:
    """For the tiers, which lose these fields' values up to the cut. `before` reads through the commit's file."""
    if (home := before.dataset.carried) and (
        lost := [each for each in step_fields(home.layout) if each.column in fields]
    ):
        series = replace(Series.in_tiers(before, home.layout), sources=leaving)
        cuts = {each.column.id: max(cut, series.cuts.get(each.column.id, EARLIEST)) for each in lost}
        carry(commit, home, series.last_before(cut), {**series.cuts, **cuts})


def carry(commit: Commit, home: Table, values: pl.DataFrame, cuts: Mapping[str, int]) -> None:
    """Replaces the table's carried rows. A value from which no step could reach its cut is let go."""
    layout, parts = home.layout, []
    for field in (each for each in step_fields(layout) if each.column.id in cuts):
        cut, instant = cuts[field.column.id], field.last.instant
        if (own := values.filter(instant.is_between(cut - field.rules.max_gap, cut, closed="left"))).height:
            marks = {field.first.time_name: pl.lit(cut).cast(TIME)}
            parts.append(own.select(times(instant, layout.time), *layout.group_ids[1:], *field.last.schema, **marks))
    commit.retire(home, Rows(versions="carried"))
    if parts:
        rows = pl.concat(parts, how="diagonal").group_by(layout.group_ids).max()
        rows = rows.with_columns(**dict.fromkeys((ROWS, SPAN_START, SPAN_END), pl.lit(0)))
        commit.insert(home, adapt(rows, layout, layout).select(state_schema(layout).keys()))
