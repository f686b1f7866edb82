"""Where the rows of a history's bucket are still known, so that it can be computed again."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import polars as pl

from lifecycle_pipeline.engine.histories.cascade import finer_than, read_as
from lifecycle_pipeline.engine.histories.recomputable import can_feed, recomputable_since
from lifecycle_pipeline.engine.histories.recount import loaded_rows
from lifecycle_pipeline.engine.histories.view_filter import row_filter_of
from lifecycle_pipeline.engine.steps.histories import carry_again
from lifecycle_pipeline.model.batch_ranges import BatchTimeRange, subtract
from lifecycle_pipeline.model.history_state import HistoryState
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.rows import Rows


def unknown_rows(table: Table, state: HistoryState) -> list[BatchTimeRange]:
    """Those that the table may hold under other keys than the tiers do, or only in part."""
    keys = {key.id for key in table.layout.keys}
    return [state.uncertain, *(rows for key, rows in state.lost_keys.items() if key in keys)]


@dataclass(frozen=True)
class OtherRows:
    """Each source gives only rows that the table should hold, or all of them. So a right count means the right rows."""

    commit: Commit
    snapshot: Snapshot
    table: Table
    scopes: Sequence[Table]

    @property
    def state(self) -> HistoryState:
        return self.commit.histories[self.table.name]

    def sources(self, start: int, end: int) -> Iterator[Iterator[pl.DataFrame]]:
        """Cheapest first: a finer scope, the raw rows that are still on disk, and all tiers."""
        for finer in self.finer_scopes():
            yield self.from_scope(finer, start, end)
        yield self.from_disk(start, end)
        yield self.from_tiers(start, end)

    def carry_again(self, start: int, end: int) -> None:
        """After the rows of that range were retracted or corrected, as steps may start at one of them."""
        if self.table.layout.has_steps and start < self.state.whole_from:
            row_filter = row_filter_of(self.snapshot.dataset, self.state.filter)
            carry_again(self.commit, self.snapshot, self.table, row_filter, start, end)

    def finer_scopes(self) -> Mapping[Table, HistoryState]:
        """Those that have been offered the same rows."""
        states = {each: self.commit.histories[each.name] for each in finer_than(self.table, self.scopes)}
        return {each: state for each, state in states.items() if list(state.loaded()) == list(self.state.loaded())}

    def from_scope(self, finer: Table, start: int, end: int) -> Iterator[pl.DataFrame]:
        return read_as(self.commit.database, finer, Rows(start, end), self.table)

    def from_disk(self, start: int, end: int) -> Iterator[pl.DataFrame]:
        unknown = (each for each in unknown_rows(self.table, self.state) if not each.is_empty)
        known = subtract((BatchTimeRange(start=start, end=end),), *unknown)
        on_disk = [segment.whole for segment in self.snapshot.listed_segments]
        return loaded_rows(self.snapshot.dataset, on_disk, self.state, self.table, *known)

    def from_tiers(self, start: int, end: int) -> Iterator[pl.DataFrame]:
        snapshot, table, database = self.snapshot, self.table, self.commit.database
        if len(filters := [used for _, used in self.state.loaded()]) != 1:
            return iter(())
        row_filter = row_filter_of(snapshot.dataset, filters[0])
        since = recomputable_since(snapshot, database, table, row_filter)
        start = table.ceiling(max([start, since, *(each.end for each in unknown_rows(table, self.state))]))
        children = [each for each in snapshot.dataset.children if can_feed(each, table, row_filter)]
        return chain(
            loaded_rows(snapshot.dataset, snapshot.segments, self.state, table, BatchTimeRange(start=start, end=end)),
            *(read_as(database, child, Rows(start, end, row_filter), table) for child in children),
        )
