"""Taking a batch's rows back out of the history tables.

A minimum cannot be subtracted, so the groups that lose rows are computed again from whatever still knows their other
rows. A source is believed only where its count of them is exactly right.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import polars as pl

from lifecycle_pipeline.engine.histories.cascade import finer_than, read_as
from lifecycle_pipeline.engine.histories.recomputable import can_feed, recomputable_since
from lifecycle_pipeline.engine.histories.recount import loaded_rows
from lifecycle_pipeline.engine.histories.view_filter import row_filter_of
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.batch_ranges import BatchTimeRange, Ranges, intersect, subtract
from lifecycle_pipeline.model.dtypes import time_span
from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.model.history_state import HistoryState, ViewFilter
from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.layout import ROWS, Table
from lifecycle_pipeline.rollup.summaries import combine
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.rows import Rows


def check_unloadable(snapshot: Snapshot, batch: BatchTimeRange) -> None:
    for view, scopes in snapshot.dataset.histories.items():
        for table in scopes.values():
            state = snapshot.histories.get(table.name)
            if state and any(intersect(ranges, *_unknown(table, state)) for ranges, _ in _loaded(state, batch)):
                raise _refusal(view, "may hold these rows under other keys, or only some of them")


def _loaded(state: HistoryState, batch: BatchTimeRange) -> list[tuple[Ranges, ViewFilter | None]]:
    own = intersect([batch], BatchTimeRange(start=state.whole_from))
    return [(shared, used) for ranges, used in state.loaded() if (shared := intersect(ranges, *own))]


def _unknown(table: Table, state: HistoryState) -> list[BatchTimeRange]:
    keys = {key.id for key in table.layout.keys}
    return [state.uncertain, *(rows for key, rows in state.lost_keys.items() if key in keys)]


def _refusal(view: str, why: str) -> RefusedError:
    rollback, rebuild = (Action(name, view=view) for name in ("rollback_view", "rebuild_view"))
    advice = ("First run ", rebuild, ", or ", rollback, " if the run that loaded them was recent.")
    return RefusedError(f"The load view '{view}' {why}.", advice)


def unload_batch(commit: Commit, snapshot: Snapshot, batch: BatchTimeRange) -> None:
    """All of its rows must be in collected."""
    check_unloadable(snapshot, batch)
    for load in catalog.loads.all_reversible(commit.store, commit.dataset):
        # A run that removed these rows from the history would bring them back if it were taken back.
        for name, earlier in load.earlier.items():
            if (
                (then := _loaded(earlier, batch))
                and (now := commit.histories.get(name))
                and then != _loaded(now, batch)
            ):
                catalog.loads.make_irreversible(commit.ledger, commit.dataset, load.run)
    for view, scopes in commit.dataset.histories.items():
        tables = list(scopes.values())
        for table in tables:
            state = commit.histories[table.name]
            finer = [each for each in finer_than(table, tables) if _holds_the_same(commit.histories[each.name], state)]
            unloading = _Unloading(commit, snapshot, view, table, state, finer, batch)
            try:
                unloading.take_out()
            except InputError:
                raise _refusal(view, "loaded these rows by a field that is gone") from None


def _holds_the_same(one: HistoryState, other: HistoryState) -> bool:
    return list(one.loaded()) == list(other.loaded())


@dataclass(frozen=True)
class _Unloading:
    commit: Commit
    snapshot: Snapshot
    view: str
    table: Table
    state: HistoryState
    finer: Sequence[Table]  # rid of the rows already
    batch: BatchTimeRange

    def take_out(self) -> None:
        commit, table, state, ids = self.commit, self.table, self.state, self.table.layout.group_ids
        own = intersect([self.batch], BatchTimeRange(start=state.whole_from))
        gone = combine(list(loaded_rows(commit.dataset, self.snapshot.segments, state, table, *own)), table.layout)
        if gone.is_empty():
            return
        changed = Rows(*self._span(gone), groups=gone[ids])
        groups = gone.select(*ids, gone=ROWS).join(
            commit.database.read(table, changed, [*ids, ROWS]), ids, "left", nulls_equal=True
        )
        groups = groups.select(*ids, pl.col(ROWS).fill_null(0) - pl.col("gone"))
        rest = self._recomputed(groups.filter(pl.col(ROWS) != 0))
        commit.retire(table, changed)
        commit.insert(table, rest)
        commit.count_loaded(table, -int(gone[ROWS].sum()))

    def _span(self, groups: pl.DataFrame) -> tuple[int, int]:
        earliest, latest = time_span(groups, self.table.layout.time)
        return earliest, self.table.calendar.end(latest)

    def _recomputed(self, groups: pl.DataFrame) -> pl.DataFrame:
        layout, ids, found = self.table.layout, self.table.layout.group_ids, list[pl.DataFrame]()
        for parts in self._sources(*self._span(groups)) if groups.height else ():
            states = combine([part.join(groups, ids, "semi", nulls_equal=True) for part in parts], layout)
            found.append(states.join(groups, [*ids, ROWS], "semi", nulls_equal=True))
            if (groups := groups.join(found[-1], ids, "anti", nulls_equal=True)).is_empty():
                break
        if groups.height:
            bucket = f"the {self.table.grain.unit} from {to_text(self._span(groups)[0])}"
            raise _refusal(
                self.view, f"has merged these rows with others, in {bucket}, that no tier can supply any more"
            )
        return combine(found, layout)

    def _sources(self, start: int, end: int) -> Iterator[Iterator[pl.DataFrame]]:
        """Cheapest first: a finer scope, the raw rows that are still on disk, and all tiers.

        Each has only rows that the table holds, or has them all, so a right count means the right rows.
        """
        snapshot, table, state, database = self.snapshot, self.table, self.state, self.commit.database
        for finer in self.finer:
            yield read_as(database, finer, Rows(start, end), table)
        others = subtract((BatchTimeRange(start=start, end=end),), BatchTimeRange(*self.batch[:2]))
        on_disk = [segment.whole for segment in snapshot.listed_segments]
        known = subtract(others, *(each for each in _unknown(table, state) if not each.is_empty))
        yield loaded_rows(snapshot.dataset, on_disk, state, table, *known)
        if len(filters := [used for _, used in state.loaded()]) == 1:
            row_filter = row_filter_of(snapshot.dataset, filters[0])
            since = recomputable_since(snapshot, database, table, row_filter)
            start = table.ceiling(max([start, since, *(each.end for each in _unknown(table, state))]))
            children = [each for each in snapshot.dataset.children if can_feed(each, table, row_filter)]
            yield chain(
                loaded_rows(
                    snapshot.dataset, snapshot.segments, state, table, *intersect(others, BatchTimeRange(start=start))
                ),
                *(read_as(database, child, Rows(start, end, row_filter), table) for child in children),
            )
