"""What a history table should hold, counted again from the tiers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from lifecycle_pipeline.engine.histories.cascade import base_layout, regrouped
from lifecycle_pipeline.engine.histories.recomputable import can_feed, recomputable_since
from lifecycle_pipeline.engine.histories.staging import summarise_ranges
from lifecycle_pipeline.engine.histories.view_filter import row_filter_of
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.batch_ranges import BatchTimeRange, Ranges, intersect
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.history_state import HistoryState, ViewFilter
from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.layout import ROWS, Table
from lifecycle_pipeline.model.resolved import Dataset, shown_name
from lifecycle_pipeline.rollup.summaries import empty
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.rows import Rows


def passing_rows(
    dataset: Dataset, segments: Sequence[Segment], ranges: Ranges, used: ViewFilter | None, table: Table
) -> Iterator[pl.DataFrame]:
    """As states of the table."""
    if ranges:
        layout = base_layout([table], row_filter := row_filter_of(dataset, used))
        for _, states in summarise_ranges(segments, ranges, layout):
            yield regrouped(states, layout, table, row_filter)


def loaded_rows(
    dataset: Dataset, segments: Sequence[Segment], state: HistoryState, table: Table, *limits: BatchTimeRange
) -> Iterator[pl.DataFrame]:
    """Each has passed the filter of the run that read it."""
    for ranges, used in state.loaded():
        yield from passing_rows(dataset, segments, intersect(ranges, *limits), used, table)


def history_damage(snapshot: Snapshot) -> Iterator[str]:
    for view, scopes in snapshot.dataset.histories.items():
        for table in scopes.values():
            # A filter whose field is gone cannot be judged again.
            with suppress(InputError):
                if (state := snapshot.histories.get(table.name)) and (
                    wrong := _differences(snapshot, table, state)
                ).height:
                    bucket, held, expected = wrong.row(0)
                    yield (
                        f"{shown_name(table)} differs from the tiers in {wrong.height:,} of its buckets: from "
                        f"{to_text(bucket)} it stands for {held:,} rows, and they for {expected:,}. "
                        + _cure(snapshot, view, table, state, bucket)
                    )


def _cure(snapshot: Snapshot, view: str, table: Table, state: HistoryState, bucket: int) -> str:
    with snapshot.database() as database:
        since = recomputable_since(snapshot, database, table, row_filter_of(snapshot.dataset, state.filter))
    if bucket >= since:
        return snapshot.store.spelled((Action("rebuild_view", view=view), " computes it again."))
    return (
        f"A rebuild keeps the buckets before {to_text(since)}, as the tiers lack some of their detail. To have them "
        f"from the tiers all the same, remove the view '{view}' and apply it again, which loses all that only it holds."
    )


def _differences(snapshot: Snapshot, table: Table, state: HistoryState) -> pl.DataFrame:
    """The buckets whose rows the tiers still know, and for which the table has another number of them."""
    dataset, filters = snapshot.dataset, [used for _, used in state.loaded()] or [None]
    totals, row_filter = (
        replace(table, layout=replace(table.layout, keys=(), results=(), has_span=False)),
        row_filter_of(dataset, filters[-1]),
    )
    with snapshot.database() as database:
        starts = [recomputable_since(snapshot, database, totals, row_filter), state.whole_from, state.uncertain.end]
        starts += [state.stale.end] if state.stale else []
        # A summary does not say which run loaded its rows.
        if len(filters) > 1 or state.pending is None:
            starts += (child.end_of(snapshot.holding(child)) for child in dataset.children)
        start = table.ceiling(max(starts))
        held = database.buckets(table).select(instants(dataset.time), held="rows")
    expected = [
        empty(totals.layout),
        *loaded_rows(dataset, snapshot.segments, state, totals, BatchTimeRange(start=start)),
    ]
    for child in dataset.children:
        if snapshot.holding(child).rows and can_feed(child, totals, row_filter):
            counts = replace(child, layout=replace(child.layout, results=(), has_span=False))
            parts = snapshot.states(counts, Rows(start, where=row_filter))
            expected += (regrouped(states, counts.layout, totals) for states in parts)
    # Rows that have aged while they were pending are still on disk.
    for segment in snapshot.listed_segments if state.pending else ():
        pending = intersect(state.pending or (), BatchTimeRange(start=start, end=segment.live_from))
        parts = passing_rows(
            dataset, [segment.whole] * (segment.live_rows < segment.rows), pending, filters[-1], totals
        )
        expected += (states.with_columns(-pl.col(ROWS)) for states in parts)
    sums = pl.concat(expected).group_by(instants(dataset.time)).agg(expected=pl.sum(ROWS))
    both = held.join(sums, dataset.time.id, "full", coalesce=True).fill_null(0)
    return both.filter(pl.col(dataset.time.id) >= start, pl.col("held") != pl.col("expected")).sort(dataset.time.id)
