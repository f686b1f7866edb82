"""Writing states into a dataset's tables, and keeping those tables in the shape that the definition gives."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import polars as pl

from lifecycle_pipeline.actions.defining.change_rules import destination, keeps_groups
from lifecycle_pipeline.model.calendar import Calendar
from lifecycle_pipeline.model.dtypes import time_span
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.layout import Layout, Table
from lifecycle_pipeline.model.resolved import Dataset, is_history
from lifecycle_pipeline.rollup.operations import state_schema, table_schema
from lifecycle_pipeline.rollup.summaries import adapt, merge, with_results
from lifecycle_pipeline.store.catalog import load_dataset
from lifecycle_pipeline.store.commit import Commit, committing
from lifecycle_pipeline.store.database import LIVE, Database, between, open_for_writing, quoted, table_sql
from lifecycle_pipeline.store.histories import follow_tables
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import stored_tables
from lifecycle_pipeline.store.matching import among


class DefinitionChangedError(RefusedError):
    """Work that was prepared for an earlier definition must be prepared again."""


@contextmanager
def writing(store: Store, dataset: Dataset, activity: str) -> Iterator[Database]:
    """data.duckdb, with every table of `dataset` in it and in shape."""
    with open_for_writing(store, dataset, activity) as database:
        if load_dataset(store, dataset.name).tables != dataset.tables:
            raise DefinitionChangedError(f"The fields of '{dataset.name}' changed meanwhile.", "Try again.")
        _conform(database, dataset)
        yield database


def conform_now(store: Store, name: str) -> None:
    with open_for_writing(store, load_dataset(store, name), "a change of its definition") as database:
        _conform(database, load_dataset(store, name))


def in_shape(store: Store, dataset: Dataset) -> bool:
    """Whether all stored tables are as the definition has them. Others may not exist yet."""
    return set(stored_tables(store, dataset).values()) <= set(dataset.tables)


def merge_into(commit: Commit, table: Table, states: pl.DataFrame) -> None:
    """Adds states in the table's layout, merging them with the rows that it holds for the same bucket and keys."""
    if states.is_empty():
        return
    layout, database = table.layout, commit.database
    earliest, latest = time_span(states, layout.time)
    if commit.may_hold(table, earliest, latest + 1):
        with among(database, states[layout.group_ids]) as arriving:
            matches = f"{between(layout.time, earliest, latest + 1)} AND {arriving}"
            held = database.read(table, list(state_schema(layout)), f"{LIVE} AND {matches}")
            if not held.is_empty():
                commit.retire(table, matches)
                states = merge(pl.concat([held, states]), layout)
    commit.insert(table, with_results(states, layout))


def _conform(database: Database, dataset: Dataset) -> None:
    stored = stored_tables(database.store, dataset)
    if set(stored.values()) == set(dataset.tables):
        return
    wanted = {table.name: table for table in dataset.tables}
    with committing(database, "reshape") as commit:
        follow_tables(commit, stored.keys(), wanted.keys())
        outdated = [t for t in stored.values() if t.name not in wanted or not _only_renamed(t, wanted[t.name])]
        for table in outdated:
            database.connection.execute(f"ALTER TABLE {table_sql(table)} RENAME TO {quoted(f'old/{table.name}')}")
            commit.drop(table.name)
        for table in wanted.values():
            if table.name not in stored or stored[table.name] in outdated:
                commit.create(table, table_schema(table.layout))
            commit.touch(table)
        # Rows that keep their place are copied before others are merged into them.
        moves = [(table, destination(table, dataset)) for table in outdated]
        for table, target in sorted(moves, key=lambda move: not keeps_groups(*move)):
            _copy(commit, table, target)
        if outdated:
            commit.rewrites_history()


def _only_renamed(stored: Table, wanted: Table) -> bool:
    same_columns = table_schema(stored.layout) == table_schema(wanted.layout)
    return same_columns and keeps_groups(stored, wanted) and stored.layout.weight == wanted.layout.weight


def _copy(commit: Commit, table: Table, target: Table | None) -> None:
    database, old = commit.database, replace(table, name=f"old/{table.name}")
    same_groups = keeps_groups(table, target)
    # Retired rows come along, and the way back stays open, unless groups have to be merged.
    condition, versions = ("true", ["_born", "_died"]) if same_groups else (LIVE, [])
    for start, end in database.slices(old, condition) if target else ():
        assert target
        within = f"{condition} AND {between(table.layout.time, start, end)}"
        states = adapt(
            database.read(old, [*state_schema(table.layout), *versions], within), table.layout, target.layout
        )
        if same_groups:
            commit.insert(target, with_results(states.select(*state_schema(target.layout), *versions), target.layout))
        else:
            merge_into(commit, target, merge(states, target.layout))
        if not is_history(table.name):
            _note_lost_keys(
                commit, table.layout, target.layout, Calendar(target.grain, target.layout.zone).end(end - 1)
            )
    if not same_groups and not is_history(table.name):
        commit.make_final(commit.id)
    database.connection.execute(f"DROP TABLE {table_sql(old)}")


def _note_lost_keys(commit: Commit, source: Layout, target: Layout, until: int) -> None:
    for key in target.keys:
        if key.id not in source.group_ids and key.number <= source.newest_field:
            commit.record("INSERT INTO lost_keys VALUES (?, ?, ?)", commit.dataset.id, key.id, until)
