"""Bringing a dataset's tables into the shape that its definition gives."""

from dataclasses import replace

import polars as pl

from lifecycle_pipeline.model.batch_ranges import ALL_ROWS, BatchTimeRange
from lifecycle_pipeline.model.history_state import HistoryState
from lifecycle_pipeline.model.layout import ROWS, Table
from lifecycle_pipeline.model.resolved import CARRIED, is_history
from lifecycle_pipeline.model.table_changes import destination, keeps_groups
from lifecycle_pipeline.rollup.operations import state_schema, table_schema
from lifecycle_pipeline.rollup.summaries import adapt, merge
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.commit import Commit, committing
from lifecycle_pipeline.store.tables.connections import quoted, table_sql
from lifecycle_pipeline.store.tables.database import Database
from lifecycle_pipeline.store.tables.rows import Rows


def migrate_tables(database: Database) -> None:
    store, dataset = database.store, database.dataset
    stored, wanted = catalog.tables.stored(store, dataset), {table.name: table for table in dataset.tables}
    if stored == wanted:
        return
    with committing(database, "reshape") as commit:
        outdated = [t for t in stored.values() if t.name not in wanted or not _only_renamed(t, wanted[t.name])]
        for table in outdated:
            database.connection.execute(f"ALTER TABLE {table_sql(table)} RENAME TO {quoted(f'old/{table.name}')}")
            commit.drop(table.name)
        for table in wanted.values():
            if table.name not in stored or stored[table.name] in outdated:
                commit.create(table)
            commit.recount(table)
            if table.name not in stored and is_history(table.name):
                commit.histories[table.name] = _new_history(commit)
        # Rows that keep their place are copied before others are merged into them.
        moves = [(table, destination(table, dataset)) for table in sorted(outdated, key=lambda each: each.name)[::-1]]
        # The oldest come first, as steps are merged in order of time.
        for table, target in sorted(moves, key=lambda move: (not keeps_groups(*move), -move[0].grain.length)):
            if target:
                _copy(commit, table, target)
            if not keeps_groups(table, target) and not is_history(table.name) and table.name != CARRIED:
                commit.make_final()
            database.connection.execute(f"DROP TABLE {table_sql(f'old/{table.name}')}")
        if outdated:
            commit.ends_snapshots()


def _new_history(commit: Commit) -> HistoryState:
    """It starts from the tiers as they are now."""
    held = commit.held_before
    aged = any(held[name].rows for name in catalog.tables.stored(commit.store, commit.dataset) if not is_history(name))
    return HistoryState(commit.id, None if aged or catalog.deletions.total(commit.store, commit.dataset) else ALL_ROWS)


def _only_renamed(stored: Table, wanted: Table) -> bool:
    same_columns = table_schema(stored.layout) == table_schema(wanted.layout)
    return same_columns and keeps_groups(stored, wanted) and stored.layout.weight == wanted.layout.weight


def _copy(commit: Commit, table: Table, target: Table) -> None:
    database, old = commit.database, replace(table, name=f"old/{table.name}")
    # Retired rows come along, and the way back stays open, unless groups have to be merged.
    versions = ["_born", "_died"] if keeps_groups(table, target) or table.name == CARRIED else []
    slices = database.slices(old, Rows(versions="all" if versions else "live"))
    for rows in slices:
        states = adapt(database.read(old, rows, [*state_schema(table.layout), *versions]), table.layout, target.layout)
        if versions:
            states = states if target.layout.has_steps else states.filter(pl.col(ROWS) > 0)
            commit.insert(target, states.select(*state_schema(target.layout), *versions))
        else:
            commit.merge(target, merge(states, target.layout))
    if not versions and table.layout.has_steps and target.layout.has_steps:
        # Carried rows need no merging, as readers take each series' latest.
        carried = adapt(database.read(old, Rows(versions="carried")), table.layout, target.layout)
        commit.insert(target, carried.select(state_schema(target.layout).keys()))
    had = table.layout
    lost = [key.id for key in target.layout.keys if key.id not in had.group_ids and key.number <= had.newest_field]
    if not (lost and slices):
        return
    until = target.calendar.end(slices[-1].end - 1)
    if is_history(table.name):
        loaded = BatchTimeRange(last_batch=catalog.batches.last_id(commit.store, commit.dataset), end=until)
        commit.histories[table.name] = commit.histories[table.name].losing(dict.fromkeys(lost, loaded))
    else:
        for key in lost:
            catalog.lost_keys.add(commit.ledger, commit.dataset, key, until)
