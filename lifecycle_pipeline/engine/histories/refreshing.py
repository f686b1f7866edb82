"""Computing a history's buckets again where rows were corrected after it had loaded them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import polars as pl

from lifecycle_pipeline.engine.histories.other_rows import OtherRows, unknown_rows
from lifecycle_pipeline.model.batch_ranges import BatchTimeRange
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.history_state import Stale
from lifecycle_pipeline.model.instants import LATEST, to_text
from lifecycle_pipeline.model.layout import ROWS
from lifecycle_pipeline.rollup.summaries import combine
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.load_turns import Running
from lifecycle_pipeline.store.session import Changing
from lifecycle_pipeline.store.tables.rows import Rows


def refresh_view(run: Running, session: Changing) -> None:
    """In a commit of its own, which stays when the run is taken back."""
    states = catalog.histories.states(session.store, session.dataset)
    tables = list(session.dataset.histories[run.view].values())
    if not any(states[table.name].stale for table in tables if table.name in states):
        return
    run.task(f"Taking in the corrected rows of '{session.dataset.name}'")
    snapshot, kept = session.snapshot(with_all_tables=True), {}
    tables = list(snapshot.dataset.histories[run.view].values())
    with session.commit("refresh") as commit:
        for table in tables:
            if stale := commit.histories[table.name].stale:
                kept[table.grain.unit] = _refresh(OtherRows(commit, snapshot, table, tables), stale)
    run.log(f"'{snapshot.dataset.name}': computed the buckets with corrected rows again.")
    for scope, bucket in kept.items():
        if bucket is not None:
            problem = f"the {scope} from {to_text(bucket)} may keep values that have been corrected since"
            run.log(f"'{snapshot.dataset.name}': {problem}, as nothing can supply its other rows any more.", "WARNING")


def _refresh(rows: OtherRows, stale: Stale) -> int | None:
    """Finer scopes come first. Returns the first bucket that nothing can supply any more, which stays as it is."""
    commit, table = rows.commit, rows.table
    start, end = max(table.calendar.start(stale.start), table.ceiling(rows.state.whole_from)), table.ceiling(stale.end)
    edges = [each.start for each in commit.database.slices(table, Rows(start, end))[1:]]
    kept = [
        bucket for part in pairwise([start, *edges, end]) if start < end for bucket in _refreshed(rows, stale, *part)
    ]
    with suppress(InputError):
        rows.carry_again(stale.start, stale.end)
    state = replace(rows.state, stale=None)
    if kept:
        last_batch = catalog.batches.last_id(commit.store, commit.dataset)
        state = state.doubting(BatchTimeRange(last_batch=last_batch, end=table.calendar.end(max(kept))))
    commit.histories[table.name] = state
    return min(kept, default=None)


def _refreshed(rows: OtherRows, stale: Stale, start: int, end: int) -> list[int]:
    """Returns the buckets that are left."""
    commit, table, time = rows.commit, rows.table, rows.table.layout.time.id
    held = commit.database.read(table, Rows(start, end), [time, ROWS]).group_by(time).agg(held=pl.sum(ROWS))
    done = held[[time]].clear()
    # A filter whose field is gone cannot be judged again.
    with suppress(InputError):
        for whole_from, parts in _sources(rows, stale, start, end):
            states = combine(list(parts), table.layout)
            found = held.join(states.group_by(time).agg(pl.sum(ROWS)), time, "full", coalesce=True)
            # A corrected key may take its row past the view's filter, so a source with all rows needs no count.
            is_believed = pl.col("held").eq_missing(pl.col(ROWS)) | (instants(table.layout.time) >= whole_from)
            believed = found.filter(is_believed).join(done, time, "anti")
            if believed.height:
                fresh = states.join(believed, time, "semi")
                commit.retire(table, Rows(start, end, groups=believed[[time]]))
                commit.insert(table, fresh)
                commit.count_loaded(table, int(fresh[ROWS].sum()) - int(believed["held"].sum()))
            held, done = held.join(believed, time, "anti"), pl.concat([done, believed[[time]]])
            if held.is_empty() and whole_from < end:
                break
    return held.select(instants(table.layout.time)).to_series().to_list()


def _sources(rows: OtherRows, stale: Stale, start: int, end: int) -> Iterator[tuple[int, Iterator[pl.DataFrame]]]:
    """Each with the time from which it has all rows."""
    doubted = max(each.end for each in unknown_rows(rows.table, rows.state))
    for finer, state in rows.finer_scopes().items():
        if state.uncertain.end <= start:
            yield max(doubted, state.whole_from), rows.from_scope(finer, start, end)
    yield max(doubted, stale.on_disk_from), rows.from_disk(start, end)
    yield LATEST, rows.from_tiers(start, end)
