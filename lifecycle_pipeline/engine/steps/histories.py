"""What a history carries over from the buckets that it does not keep."""

from collections.abc import Sequence

import polars as pl

from lifecycle_pipeline.engine.merging import Stored, all_tiers
from lifecycle_pipeline.engine.steps.carrying import carry
from lifecycle_pipeline.engine.steps.reading import Series, carried_in
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.rollup.steps.neighbours import nearest
from lifecycle_pipeline.rollup.steps.states import step_fields
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.row_filter import RowFilter


def carry_from_tiers(commit: Commit, tiers: Snapshot, table: Table, row_filter: RowFilter | None) -> None:
    """For a history that now starts where the tiers last supplied it."""
    tiers, layout = tiers.through(commit.database), table.layout
    series = Series(all_tiers(tiers), layout, carried_in(tiers, tiers.dataset.carried, layout, row_filter), row_filter)
    _carry(commit, table, series, [])


def carry_on(commit: Commit, before: Snapshot, held_in: Table, table: Table, left_out: Sequence[pl.DataFrame]) -> None:
    """For one whose oldest buckets go. `left_out` are the last values of rows that came too late to be kept."""
    before = before.through(commit.database)
    _carry(
        commit,
        table,
        Series([Stored(before, held_in)], table.layout, carried_in(before, held_in, table.layout)),
        left_out,
    )


def carry_again(
    commit: Commit, tiers: Snapshot, table: Table, row_filter: RowFilter | None, start: int, end: int
) -> None:
    """Looks the values of that range up in the tiers."""
    tiers, layout = tiers.through(commit.database), table.layout
    carried = carried_in(tiers, table, layout)
    others = [
        pl.when(~field.last.instant.is_between(start, end, closed="left")).then(value)
        for field in step_fields(layout)
        for value in field.last.values
    ]
    _carry(commit, table, Series(all_tiers(tiers), layout, carried.with_columns(others), row_filter), [])


def _carry(commit: Commit, table: Table, series: Series, more: Sequence[pl.DataFrame]) -> None:
    whole_from = commit.histories[table.name].whole_from
    cuts = {
        field.column.id: cut
        for field in step_fields(table.layout)
        if (cut := max(whole_from, series.cuts.get(field.column.id, EARLIEST))) > EARLIEST
    }
    if cuts:
        carry(commit, table, nearest([series.last_before(whole_from), *more], table.layout, "last"), cuts)
