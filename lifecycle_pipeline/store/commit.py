"""One transaction over a dataset's rows. It commits only if no row appears or vanishes uncounted."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import polars as pl

from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.dtypes import time_span
from lifecycle_pipeline.model.errors import DamageError, OutdatedError, RefusedError
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import ROWS, Table
from lifecycle_pipeline.model.resolved import CARRIED, is_history
from lifecycle_pipeline.rollup.steps.joining import lost_by_merging
from lifecycle_pipeline.rollup.summaries import merge
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.commits import CommitKind
from lifecycle_pipeline.store.catalog.deletions import Removal
from lifecycle_pipeline.store.catalog.segments import Live, Segment
from lifecycle_pipeline.store.catalog.writer import Deferred
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.segments.files import checked_content
from lifecycle_pipeline.store.segments.rewrite import Rewritten
from lifecycle_pipeline.store.tables.connections import literal, table_sql
from lifecycle_pipeline.store.tables.database import Database
from lifecycle_pipeline.store.tables.rows import LIVE, Rows

_TIERS = "the tiers"


class Commit:
    def __init__(self, database: Database) -> None:
        self.database, self.store, self.dataset = database, database.store, database.dataset
        self.id: int = database.row("SELECT id + 1 FROM data.last_commit")[0]
        # Changes to the catalog that take effect with this commit.
        self.ledger = Deferred(self.store)
        self.held_before = catalog.tables.inventory(self.store, self.dataset)
        self._histories_before = catalog.histories.states(self.store, self.dataset)
        self.histories = dict(self._histories_before)
        # Whether `keep_raw` has its copies of the rows that leave collected.
        self.has_kept_rows = not self.dataset.definition.keep_raw
        self._touched: dict[str, Table | None] = {}
        self._to_recount: set[str] = set()
        # By table, the buckets and keys whose steps a merge has lost.
        self.without_steps: dict[str, list[pl.DataFrame]] = {}
        # Of the tiers, and of each history table: the raw rows gained, less those accounted for.
        self._balance = Counter[str]()
        # By an earlier commit: the rows that it deleted, and that taking it back can no longer return.
        self._lost_to_undo = Counter[int]()

    def _execute(self, sql: str) -> None:
        self.database.connection.execute(sql)

    def recount(self, table: Table) -> None:
        self._touched[table.name] = table
        self._to_recount.add(table.name)

    def create(self, table: Table) -> None:
        self.database.create(table)
        self.recount(table)

    def drop(self, name: str) -> None:
        self._execute(f"DROP TABLE IF EXISTS {table_sql(name)}")
        self._touched[name] = None

    def insert(self, table: Table, states: pl.DataFrame) -> None:
        """Of groups that the table does not have."""
        has_versions = "_born" in states.columns
        self.database.insert(table, states, None if has_versions else self.id)
        self._touched[table.name] = table
        if has_versions:
            self.recount(table)

    def merge(self, table: Table, states: pl.DataFrame) -> None:
        """Adds states in the table's layout, merging them with the rows that it holds for the same bucket and keys."""
        if states.is_empty():
            return
        earliest, latest = time_span(states, table.layout.time)
        if table.name in self._touched or self.held_before.get(table.name, Holding()).overlaps(earliest, latest + 1):
            same_groups = Rows(earliest, latest + 1, groups=states[table.layout.group_ids])
            if (held := self.database.read(table, same_groups)).height:
                self.retire(table, same_groups)
                states = merge(parts := pl.concat([held, states]), table.layout)
                if table.layout.has_steps and (lost := lost_by_merging(parts, states, table.layout)).height:
                    self.without_steps.setdefault(table.name, []).append(lost)
        self.insert(table, states)

    def retire(self, table: Table, rows: Rows) -> None:
        """They stay in the file until this commit is final."""
        with rows.in_table(self.database, table) as condition:
            self._execute(f"UPDATE {table_sql(table)} SET _died = {self.id} WHERE {condition}")
        self._touched[table.name] = table

    def delete(self, table: Table, rows: Rows) -> None:
        """For good."""
        moves = () if is_history(table.name) else catalog.commits.undoable_moves(self.store, self.dataset)
        with rows.in_table(self.database, table) as condition:
            chosen = f"FROM {table_sql(table)} WHERE {condition}"
            versions = self.database.connection.execute(f"SELECT _born, _died, sum({ROWS}) {chosen} GROUP BY ALL")
            for born, died, count in versions.fetchall():
                self._lost_to_undo[born] -= count * (born in moves)
                self._lost_to_undo[died] += count * (died in moves)
            self._execute(f"DELETE {chosen}")
        self.recount(table)

    def retire_in_segment(self, segment: Segment, staying: Live) -> int:
        """Returns how many rows leave collected. They stay in the file until this commit is final."""
        assert self.has_kept_rows
        catalog.segments.save_undo_step(self.ledger, segment, self.id, Live(segment.live_from, segment.live_rows))
        return -self._set_live(segment, staying)

    def retire_segments(self, segments: Sequence[Segment]) -> int:
        return sum(self.retire_in_segment(segment, Live(segment.latest + 1, 0)) for segment in segments)

    def _set_live(self, segment: Segment, live: Live) -> int:
        catalog.segments.update(self.ledger, segment, **live._asdict())
        self._balance[_TIERS] += live.live_rows - segment.live_rows
        return live.live_rows - segment.live_rows

    def replace(self, rewritten: Rewritten) -> None:
        """The rows that it has lost are gone for good."""
        rewritten.record(self.ledger)
        self._balance[_TIERS] -= rewritten.live_rows_removed
        self._lost_to_undo.update(rewritten.retired_rows_removed)

    def count_deleted(self, rows: int, reason: str, removal: Removal | None = None) -> None:
        """Negative for rows that come back."""
        catalog.deletions.add(self.ledger, self.dataset, self.id, rows, reason, removal)
        self._balance[_TIERS] += rows

    def count_accepted(self, rows: int) -> None:
        catalog.datasets.count_accepted(self.ledger, self.dataset, rows)
        self._balance[_TIERS] -= rows

    def count_loaded(self, history: Table, rows: int) -> None:
        """Negative for accepted rows that leave it."""
        self._balance[history.name] -= rows

    def take_back(self, commits: Sequence[int], tables: Sequence[Table]) -> int:
        """Returns how many rows come back to collected. No later commit may have changed these tables."""
        store, dataset, returned = self.store, self.dataset, 0
        steps = catalog.segments.undo_steps(store, dataset, min(commits) - 1)
        for segment in catalog.segments.listed(store, dataset):
            if (own := steps.get(segment.id, {})).keys() & commits:
                if own.keys() - commits:
                    raise RefusedError(f"A load view has drained '{dataset.name}' since.", "Roll its load back first.")
                checked_content(segment)
                returned += self._set_live(segment, own[min(own)])
        catalog.segments.remove_undo_steps(self.ledger, dataset, commits)
        catalog.kept_files.take_back(self.ledger, dataset, commits)
        catalog.exports.take_back(self.ledger, dataset, commits)
        born, died = (f"{column} IN ({', '.join(map(str, commits))})" for column in ("_born", "_died"))
        for table in tables:
            if is_history(table.name):
                came, went = (self.database.count_where(table, each).raw_rows for each in (born, died))
                self.count_loaded(table, went - came)
            self._execute(f"DELETE FROM {table_sql(table)} WHERE {born}")
            self._execute(f"UPDATE {table_sql(table)} SET _died = NULL WHERE {died}")
            self.recount(table)
        for reason, rows in catalog.deletions.by_reason(store, dataset, commits).items():
            self.count_deleted(-rows, reason)
        catalog.deletions.forget_times(self.ledger, dataset, commits)
        catalog.commits.mark_undone(self.ledger, dataset, commits)
        return returned

    def ends_snapshots(self) -> None:
        """Tells readers of an earlier moment that it is gone."""
        catalog.datasets.update(self.ledger, self.dataset.id, last_rewrite=self.id)

    def make_final(self) -> None:
        """Gives up the way back from this commit and all before it. Their retired rows may then be removed."""
        catalog.datasets.raise_final_commit(self.ledger, self.dataset, self.id)
        catalog.segments.remove_undo_steps(self.ledger, self.dataset, through=self.id)

    def _close(self) -> None:
        ledger, dataset = self.ledger, self.dataset
        for earlier, rows in self._lost_to_undo.items():
            for commit, change in ((earlier, -rows), (self.id, rows)) if rows else ():
                catalog.deletions.add(ledger, dataset, commit, change, "erased")
        for name, state in self.histories.items():
            if state != self._histories_before.get(name):
                catalog.histories.save(ledger, dataset, name, state)
        for name, table in self._touched.items():
            self._close_table(name, table)
        for place, surplus in self._balance.items():
            if surplus:
                raise DamageError(
                    f"The rows of '{dataset.name}' do not add up: {surplus:+,} in {place} after this change.",
                    ("Run ", Action("verify", dataset=dataset.name), " to find the damage."),
                )
        self._rehearse()
        self._execute(
            f"UPDATE data.last_commit SET id = {self.id}, statements = {literal(json.dumps(ledger.statements))}"
        )

    def _close_table(self, name: str, table: Table | None) -> None:
        catalog.tables.remove(self.ledger, self.dataset, name)
        held = self._holding(table) if table else Holding()
        if table:
            catalog.tables.add(self.ledger, self.dataset, table, held)
        elif is_history(name):
            catalog.histories.remove(self.ledger, self.dataset, name)
            catalog.loads.remove_orphaned(self.ledger)
            return
        self._balance[name if is_history(name) else _TIERS] += (
            held.raw_rows - self.held_before.get(name, Holding()).raw_rows
        )

    def _rehearse(self) -> None:
        """A statement that the catalog refused after DuckDB had committed would block the dataset for ever."""
        self.store.execute("BEGIN IMMEDIATE")
        try:
            for statement in self.ledger.statements:
                self.store.execute(*statement)
        finally:
            self.store.catalog.rollback()

    def _holding(self, table: Table) -> Holding:
        """From the rows that this commit added and retired where that settles it, so a long history costs nothing."""
        held, count = self.held_before.get(table.name), self.database.count_where
        if table.name == CARRIED:
            return replace(self.database.count(table, Rows(versions="carried")), rows=0)
        if table.name in self._to_recount or held is None or held.earliest is None or held.latest is None:
            return count(table, LIVE)
        added, retired = (
            count(table, f"_born = {self.id} AND {LIVE}"),
            count(table, f"_died = {self.id} AND _born < {self.id} AND {ROWS} > 0"),
        )
        ends = [time for time in (added.earliest, added.latest) if time is not None]
        if not {held.earliest, held.latest} & {retired.earliest, retired.latest} <= set(ends):
            return count(table, LIVE)
        rows, raw_rows = held.rows + added.rows - retired.rows, held.raw_rows + added.raw_rows - retired.raw_rows
        return Holding(rows, raw_rows, 0, min([held.earliest, *ends]), max([held.latest, *ends]))


@contextmanager
def committing(
    database: Database, kind: CommitKind, cycle: int | None = None, takes_rows_before: int = EARLIEST
) -> Iterator[Commit]:
    store, dataset, connection = database.store, database.dataset, database.connection
    # From here on a collector acknowledges no correction until it has seen what this commit does.
    with store.transaction():
        if catalog.corrections.are_waiting(store, dataset, takes_rows_before):
            raise OutdatedError(f"A record of '{dataset.name}' was corrected meanwhile.", "Try again.")
        catalog.datasets.update(store, dataset.id, commit_pending=True)
    connection.begin()
    # After a failure the caller's `with` closes the connection, which takes the transaction back.
    commit = Commit(database)
    catalog.commits.add(commit.ledger, dataset, commit.id, kind, cycle)
    yield commit
    commit._close()
    connection.commit()
    # DuckDB syncs its log, but not the folder entry of a log that it has just created.
    sync_folder(store.folder_of(dataset.name))
    database.replay_last_commit()
