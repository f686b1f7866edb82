"""What a history carries over from the buckets that it does not keep."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from lifecycle_pipeline.engine.merging import all_tiers
from lifecycle_pipeline.engine.steps.carrying import carry
from lifecycle_pipeline.engine.steps.reading import Series
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.rollup.steps.neighbours import nearest
from lifecycle_pipeline.rollup.steps.states import step_fields
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.row_filter import RowFilter


def carry_from_tiers(commit: Commit, tiers: Snapshot, table: Table, row_filter: RowFilter | None) -> None:
    """For a history that now starts where the tiers last supplied it."""
    series = Series.in_tiers(tiers.through(commit.database), table.layout, row_filter)
    whole_from = commit.histories[table.name].whole_from
    # The tiers' cut may lie within a bucket that has lost no row, which is then due the whole of its steps.
    if catalog.deletions.until(tiers.store, tiers.dataset, ("rule",), tiers.commit) <= whole_from:
        lost = (
            each for each in step_fields(table.layout) if series.carried.filter(each.last.instant >= whole_from).height
        )
        series = replace(series, cuts={each.column.id: series.cuts[each.column.id] for each in lost})
    _carry(commit, table, series, [])


def carry_on(commit: Commit, before: Snapshot, held_in: Table, table: Table, left_out: Sequence[pl.DataFrame]) -> None:
    """For one whose oldest buckets go. `left_out` are the last values of rows that came too late to be kept."""
    _carry(commit, table, Series.in_history(before.through(commit.database), held_in, table.layout), left_out)


def carry_again(
    commit: Commit, tiers: Snapshot, table: Table, row_filter: RowFilter | None, start: int, end: int
) -> None:
    """Looks the values of that range up in the tiers. One that they may have deleted is unknown from now on."""
    tiers, layout = tiers.through(commit.database), table.layout
    own = Series.in_history(tiers, table, layout)
    held_from = max(start, catalog.deletions.until(tiers.store, tiers.dataset))
    others = [
        pl.when(~field.last.instant.is_between(first, end, closed="left")).then(part)
        for field in step_fields(layout)
        for first, part in zip((start, held_from), field.last.values, strict=True)
    ]
    _carry(commit, table, Series(all_tiers(tiers), layout, own.carried.with_columns(others), own.cuts, row_filter), [])


def _carry(commit: Commit, table: Table, series: Series, more: Sequence[pl.DataFrame]) -> None:
    whole_from = commit.histories[table.name].whole_from
    cuts = {
        field.column.id: cut
        for field in step_fields(table.layout)
        if (cut := max(whole_from, series.cuts.get(field.column.id, EARLIEST))) > EARLIEST
    }
    carry(commit, table, nearest([series.last_before(whole_from), *more], table.layout, "last"), cuts)
