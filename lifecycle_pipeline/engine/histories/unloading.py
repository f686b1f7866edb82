"""Taking a batch's rows back out of the history tables.

A minimum cannot be subtracted, so the groups that lose rows are computed again from whatever still knows their other
rows. A source is believed only where its count of them is exactly right.
"""

import polars as pl

from lifecycle_pipeline.engine.histories.other_rows import OtherRows, unknown_rows
from lifecycle_pipeline.engine.histories.recount import loaded_rows
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.batch_ranges import BatchTimeRange, Ranges, intersect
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


def check_unloadable(snapshot: Snapshot, rows: BatchTimeRange) -> None:
    for view, scopes in snapshot.dataset.histories.items():
        for table in scopes.values():
            state = snapshot.histories.get(table.name)
            if state and any(intersect(ranges, *unknown_rows(table, state)) for ranges, _ in _loaded(state, rows)):
                raise _refusal(view, "may hold these rows under other keys, or only some of them", state)


def unload(commit: Commit, before: Snapshot, after: Snapshot, rows: BatchTimeRange) -> None:
    """Takes out the rows of that range which collected has before, and not after."""
    check_unloadable(before, rows)
    for load in catalog.loads.all_reversible(commit.store, commit.dataset):
        # A run that removed these rows from the history would bring them back if it were taken back.
        for name, earlier in load.earlier.items():
            if (then := _loaded(earlier, rows)) and (now := commit.histories.get(name)) and then != _loaded(now, rows):
                catalog.loads.make_irreversible(commit.ledger, commit.dataset, load.run)
    for view, scopes in commit.dataset.histories.items():
        for table in scopes.values():
            others = OtherRows(commit, after, table, list(scopes.values()))
            try:
                _take_out(view, others, before, rows)
                others.carry_again(rows.start, rows.end)
            except InputError:
                raise _refusal(view, "loaded these rows by a field that is gone", others.state) from None


def _loaded(state: HistoryState, rows: BatchTimeRange) -> list[tuple[Ranges, ViewFilter | None]]:
    own = intersect([rows], BatchTimeRange(start=state.whole_from))
    return [(shared, used) for ranges, used in state.loaded() if (shared := intersect(ranges, *own))]


def _refusal(view: str, why: str, state: HistoryState) -> RefusedError:
    run, rollback, rebuild = (Action(name, view=view) for name in ("run_view", "rollback_view", "rebuild_view"))
    advice = ("First run ", rebuild, ", or ", rollback, " if the run that loaded them was recent.")
    return RefusedError(f"The load view '{view}' {why}.", ("First run ", run, ".") if state.stale else advice)


def _take_out(view: str, others: OtherRows, before: Snapshot, rows: BatchTimeRange) -> None:
    commit, table, state, ids = others.commit, others.table, others.state, others.table.layout.group_ids
    own = intersect([rows], BatchTimeRange(start=state.whole_from))
    counts = [
        part.select(*ids, gone=pl.col(ROWS) * sign)
        for snapshot, sign in ((before, 1), (others.snapshot, -1))
        for part in loaded_rows(commit.dataset, snapshot.segments, state, table, *own)
    ]
    if not counts or (gone := pl.concat(counts).group_by(ids).sum().filter(pl.col("gone") != 0)).is_empty():
        return
    changed = Rows(*_span(table, gone), groups=gone[ids])
    groups = gone.join(commit.database.read(table, changed, [*ids, ROWS]), ids, "left", nulls_equal=True)
    rest = _recomputed(
        view, others, groups.select(*ids, pl.col(ROWS).fill_null(0) - pl.col("gone")).filter(pl.col(ROWS) != 0)
    )
    commit.retire(table, changed)
    commit.insert(table, rest)
    commit.count_loaded(table, -int(gone["gone"].sum()))


def _span(table: Table, groups: pl.DataFrame) -> tuple[int, int]:
    earliest, latest = time_span(groups, table.layout.time)
    return earliest, table.calendar.end(latest)


def _recomputed(view: str, others: OtherRows, groups: pl.DataFrame) -> pl.DataFrame:
    table, ids, found = others.table, others.table.layout.group_ids, list[pl.DataFrame]()
    for parts in others.sources(*_span(table, groups)) if groups.height else ():
        states = combine([part.join(groups, ids, "semi", nulls_equal=True) for part in parts], table.layout)
        found.append(states.join(groups, [*ids, ROWS], "semi", nulls_equal=True))
        if (groups := groups.join(found[-1], ids, "anti", nulls_equal=True)).is_empty():
            break
    if groups.height:
        bucket = f"the {table.grain.unit} from {to_text(_span(table, groups)[0])}"
        raise _refusal(
            view, f"has merged these rows with others, in {bucket}, that no tier can supply any more", others.state
        )
    return combine(found, table.layout)
