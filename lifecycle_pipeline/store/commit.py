"""One transaction over a dataset's rows. It commits only if no row appears or vanishes uncounted."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple
from typing import Any

import polars as pl

from lifecycle_pipeline.model.errors import DamageError
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import ROWS, Table
from lifecycle_pipeline.model.resolved import is_history
from lifecycle_pipeline.store.connections import registered
from lifecycle_pipeline.store.database import LIVE, Database, literal, table_sql
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.finality import making_final
from lifecycle_pipeline.store.ledger import Segment, inventory, layout_text


class Commit:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.dataset = database.dataset
        self.id: int = database.row("SELECT id + 1 FROM data.last_commit")[0]
        self.held_before = inventory(database.store, database.dataset)
        self._statements: list[tuple[Any, ...]] = []
        self._touched: dict[str, Table | None] = {}
        self._rewritten: set[str] = set()
        self._balance = 0  # raw rows gained by collected or counted as deleted, less those newly accepted

    def record(self, sql: str, *parameters: Any) -> None:
        """A change to the catalog that takes effect with this commit."""
        self._statements.append((sql, *parameters))

    def touch(self, table: Table) -> None:
        """Has the table counted again. Whoever changes one with SQL of their own calls this."""
        self._touched[table.name] = table
        self._rewritten.add(table.name)

    def create(self, table: Table, schema: Mapping[str, pl.DataType]) -> None:
        self.database.create(table, schema)
        self.touch(table)

    def drop(self, name: str) -> None:
        self.database.connection.execute(f"DROP TABLE IF EXISTS {table_sql(name)}")
        self._touched[name] = None

    def insert(self, table: Table, rows: pl.DataFrame) -> None:
        born = "" if "_born" in rows.columns else f", {self.id} AS _born"
        with registered(self.database.connection, "incoming", rows):
            self.database.connection.execute(f"INSERT INTO {table_sql(table)} BY NAME SELECT *{born} FROM incoming")
        self._touched[table.name] = table
        if not born:
            self.touch(table)

    def retire(self, table: Table, condition: str) -> None:
        update = f"UPDATE {table_sql(table)} SET _died = {self.id} WHERE {LIVE} AND {condition}"
        self.database.connection.execute(update)
        self._touched[table.name] = table

    def may_hold(self, table: Table, start: int, end: int) -> bool:
        held = self.held_before.get(table.name)
        return table.name in self._touched or (held is not None and held.overlaps(start, end))

    def cut(self, segment: Segment, live_from: int, live_rows: int) -> None:
        """Retires a segment's older rows, remembering how to bring them back."""
        self.record("INSERT INTO cuts VALUES (?, ?, ?, ?)", segment.id, self.id, segment.live_from, segment.live_rows)
        self.set_live(segment, live_from, live_rows)

    def set_live(self, segment: Segment, live_from: int, live_rows: int) -> None:
        self.record("UPDATE segments SET live_from = ?, live_rows = ? WHERE id = ?", live_from, live_rows, segment.id)
        self._balance += live_rows - segment.live_rows

    def count_deleted(self, rows: int, reason: str, until: int | None = None) -> None:
        """Negative for rows that come back."""
        self.record("INSERT INTO deletions VALUES (?, ?, ?, ?, ?)", self.dataset.id, self.id, reason, rows, until)
        self._balance += rows

    def count_accepted(self, rows: int) -> None:
        self.record("UPDATE datasets SET accepted = accepted + ? WHERE id = ?", rows, self.dataset.id)
        self._balance -= rows

    def rewrites_history(self) -> None:
        """Tells readers of an earlier moment that it is gone."""
        self.record("UPDATE datasets SET last_rewrite = ? WHERE id = ?", self.id, self.dataset.id)

    def make_final(self, through: int) -> None:
        """Gives up the way back from the commits up to this one. Their retired rows may then be removed."""
        self._statements += making_final(self.dataset, through)

    def _close(self) -> None:
        for name, table in self._touched.items():
            self.record("DELETE FROM tables WHERE dataset = ? AND name = ?", self.dataset.id, name)
            raw_rows = self._count(table) if table else 0
            # History tables hold copies, which the law does not count.
            if not is_history(name):
                self._balance += raw_rows - (held.raw_rows if (held := self.held_before.get(name)) else 0)
        if self._balance:
            raise DamageError(
                f"The rows of '{self.dataset.name}' do not add up: {self._balance:+,} after this change.",
                "Run 'lifecycle verify' to find the damage.",
            )
        self._rehearse()
        statements = literal(json.dumps(self._statements))
        self.database.connection.execute(f"UPDATE data.last_commit SET id = {self.id}, statements = {statements}")

    def _rehearse(self) -> None:
        """A statement that the catalog refused after DuckDB had committed would block the dataset for ever."""
        store = self.database.store
        store.execute("BEGIN IMMEDIATE")
        try:
            for statement in self._statements:
                store.execute(*statement)
        finally:
            store.catalog.rollback()

    def _summary(self, table: Table, condition: str) -> Holding:
        time = table.layout.time.id
        rows, raw_rows, earliest, latest = self.database.row(
            f"SELECT count(*), coalesce(sum({ROWS}), 0), epoch_us(min({time})), epoch_us(max({time})) "
            f"FROM {table_sql(table)} WHERE {condition}"
        )
        return Holding(rows, raw_rows, 0, earliest, latest)

    def _holding(self, table: Table) -> Holding:
        """From the rows that this commit added and retired where that settles it, so a long history costs nothing."""
        held = self.held_before.get(table.name)
        if table.name in self._rewritten or held is None or held.earliest is None or held.latest is None:
            return self._summary(table, LIVE)
        added = self._summary(table, f"_born = {self.id} AND {LIVE}")
        retired = self._summary(table, f"_died = {self.id} AND _born < {self.id}")
        ends = [time for time in (added.earliest, added.latest) if time is not None]
        if not {held.earliest, held.latest} & {retired.earliest, retired.latest} <= set(ends):
            return self._summary(table, LIVE)
        rows, raw_rows = held.rows + added.rows - retired.rows, held.raw_rows + added.raw_rows - retired.raw_rows
        return Holding(rows, raw_rows, 0, min([held.earliest, *ends]), max([held.latest, *ends]))

    def _count(self, table: Table) -> int:
        rows, raw_rows, _, earliest, latest = astuple(self._holding(table))
        cells = rows * (len(table.layout.group_ids) + len(table.layout.results))
        self.record(
            "INSERT INTO tables VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            *(self.dataset.id, table.name, layout_text(table.layout), rows, raw_rows, cells, earliest, latest),
        )
        return int(raw_rows)


@contextmanager
def committing(database: Database, kind: str, cycle: int | None = None) -> Iterator[Commit]:
    store, dataset, connection = database.store, database.dataset, database.connection
    store.execute("UPDATE datasets SET committing = 1 WHERE id = ?", dataset.id)
    connection.begin()
    # After a failure the caller's `with` closes the connection, which takes the transaction back.
    commit = Commit(database)
    commit.record("INSERT INTO commits VALUES (?, ?, ?, ?, ?)", dataset.id, commit.id, kind, cycle, store.now())
    yield commit
    commit._close()
    connection.commit()
    # DuckDB syncs its log, but not the folder entry of a log that it has just created.
    sync_folder(store.folder_of(dataset.name))
    database.catch_up()
