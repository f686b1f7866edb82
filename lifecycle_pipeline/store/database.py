"""data.duckdb: the children and history tables, and the commits that change them.

Rows are never overwritten. `_born` and `_died` hold the commits between which a row counts, so a reader can keep to
one moment without a lock, and a commit can be taken back until it is final.

Each commit also stores the statements that bring the catalog's ledger up to date. They run right after it or, if
the process dies in between, when the file is next opened. So a move is the one DuckDB transaction.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import polars as pl

from lifecycle_pipeline.model.dtypes import sql_type
from lifecycle_pipeline.model.errors import DamageError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST, to_datetime
from lifecycle_pipeline.model.layout import Column, Table
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.connections import borrowed, connect, to_frame
from lifecycle_pipeline.store.disk import drawing_on_reserve, if_writable
from lifecycle_pipeline.store.files import make_folder, sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import database_path, last_commit
from lifecycle_pipeline.store.locks import Lock

LIVE = "_died IS NULL"
_READ_ONLY = "(READ_ONLY)"
_NO_COMMIT_YET = "CREATE TABLE data.last_commit AS SELECT 0 AS id, '[]' AS statements"
# With DuckDB's usual 256 kB, a small dataset would take more room aged than raw.
_BLOCK_BYTES = 65_536
_MANY_RESULTS = 150


def row_groups(dataset: Dataset) -> str:
    """Smaller than usual: a commit rewrites less, and a large one spreads over the cores and bypasses the log."""
    is_wide = any(len(table.layout.results) >= _MANY_RESULTS for table in dataset.tables)
    return f"ROW_GROUP_SIZE {4096 if is_wide else 32768}"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def table_sql(table: Table | str) -> str:
    return f"data.{quoted(table if isinstance(table, str) else table.name)}"


def as_of(commit: int) -> str:
    return f"_born <= {commit} AND (_died IS NULL OR _died > {commit})"


def between(time: Column, start: int = EARLIEST, end: int = LATEST) -> str:
    def bound(instant: int) -> str:
        moment = to_datetime(instant)
        return f"DATE '{moment.date()}'" if time.type == "date" else f"TIMESTAMPTZ '{moment}'"

    # A date stands for its midnight, so a bound within a day takes effect on the next.
    within_day = 86_400_000_000 - 1 if time.type == "date" else 0
    return f"{time.id} >= {bound(start + within_day)} AND {time.id} < {bound(end + within_day)}"


class Database:
    def __init__(self, store: Store, dataset: Dataset, connection: duckdb.DuckDBPyConnection) -> None:
        self.store = store
        self.dataset = dataset
        self.connection = connection

    def frame(self, sql: str) -> pl.DataFrame:
        return to_frame(self.connection.sql(sql))

    def row(self, sql: str) -> tuple[Any, ...]:
        return self.connection.execute(sql).fetchall()[0]

    def read(self, table: Table, columns: Sequence[str], condition: str) -> pl.DataFrame:
        return self.frame(f"SELECT {', '.join(columns)} FROM {table_sql(table)} WHERE {condition}")

    def create(self, table: Table, schema: Mapping[str, pl.DataType]) -> None:
        columns = ", ".join(f"{name} {sql_type(dtype)}" for name, dtype in schema.items())
        self.connection.execute(f"CREATE TABLE {table_sql(table)} ({columns}, _born INTEGER, _died INTEGER)")

    def slices(self, table: Table, condition: str, cells: int = 8_000_000) -> list[tuple[int, int]]:
        """Ranges of time, oldest first, that each hold about so many of the cells that match."""
        described = self.connection.execute(f"DESCRIBE {table_sql(table)}").fetchall()
        sketches = [f" + coalesce(sum(len({name})), 0)" for name, kind, *_ in described if kind.endswith("[]")]
        size = f"count(*) * {len(described)}{''.join(sketches)}"
        buckets = (
            f"SELECT epoch_us({table.layout.time.id}) AS bucket, {size} AS size "
            f"FROM {table_sql(table)} WHERE {condition} GROUP BY ALL"
        )
        numbered = f"SELECT bucket, sum(size) OVER (ORDER BY bucket) // {cells} AS slice FROM ({buckets})"
        bounds = f"SELECT min(bucket), max(bucket) + 1 FROM ({numbered}) GROUP BY slice ORDER BY 1"
        return [(start, end) for start, end in self.connection.execute(bounds).fetchall()]

    def catch_up(self) -> None:
        """Runs the last commit's ledger statements, unless the catalog has seen them."""
        store, dataset = self.store, self.dataset
        commit, statements = self.row("SELECT id, statements FROM data.last_commit")
        with store.transaction():
            self.check_in_step(commit, ahead=1)
            if commit > last_commit(store, dataset):
                for statement in json.loads(statements):
                    store.execute(*statement)
            store.execute("UPDATE datasets SET last_commit = ?, committing = 0 WHERE id = ?", commit, dataset.id)

    def check_in_step(self, commit: int, ahead: int = 0) -> None:
        known: int | None = last_commit(self.store, self.dataset)  # None if the dataset has been removed
        if known is None or not known <= commit <= known + ahead:
            raise DamageError(
                f"{database_path(self.store, self.dataset)} is at commit {commit}, but the catalog is at {known}.",
                "They come from different times: restore the whole store from one backup.",
            )


def _attach(store: Store, dataset: Dataset, connection: duckdb.DuckDBPyConnection, options: str = "") -> Database:
    path = database_path(store, dataset)
    try:
        if not path.exists():
            if last_commit(store, dataset) != 0:
                raise DamageError(f"{path} is missing.", "Restore the store from a backup.")
            if options == _READ_ONLY:
                connection.execute(f"ATTACH ':memory:' AS data; {_NO_COMMIT_YET}")
                return Database(store, dataset, connection)
            _create_file(store, dataset, connection)
        connection.execute(f"ATTACH {literal(path)} AS data {options}")
    except duckdb.IOException as error:
        advice = "Close any other program that has it open, and check the disk; or restore it from a backup."
        raise DamageError(f"{path} cannot be opened: {error}", advice) from None
    return Database(store, dataset, connection)


def _create_file(store: Store, dataset: Dataset, connection: duckdb.DuckDBPyConnection) -> None:
    path = database_path(store, dataset)
    make_folder(path.parent)
    # DuckDB cannot open a file whose creation was cut short, so it gets its name only when it is whole.
    unfinished = path.with_name("unfinished.duckdb")
    for leftover in path.parent.glob("unfinished.duckdb*"):
        leftover.unlink()
    connection.execute(
        f"ATTACH {literal(unfinished)} AS data (BLOCK_SIZE {_BLOCK_BYTES}); "
        f"{_NO_COMMIT_YET}; CHECKPOINT data; DETACH data"
    )
    unfinished.rename(path)
    sync_folder(path.parent)


def is_committing(store: Store, dataset: Dataset) -> bool:
    return bool(store.value("SELECT committing FROM datasets WHERE id = ?", dataset.id))


@contextmanager
def open_for_writing(store: Store, dataset: Dataset, activity: str) -> Iterator[Database]:
    with Lock(store, dataset.name, "database").exclusive(activity), connect() as connection:
        spill = literal(f"{database_path(store, dataset)}.tmp")
        # In order, DuckDB would insert on one core. Trying run lengths costs a tenth of the time and saves nothing.
        connection.execute("SET preserve_insertion_order = false; SET disabled_compression_methods = 'rle'")
        connection.execute(f"SET temp_directory = {spill}")
        database = _attach(store, dataset, connection, f"({row_groups(dataset)})")
        if is_committing(store, dataset):
            database.catch_up()
        database.check_in_step(database.row("SELECT id FROM data.last_commit")[0])
        yield database


@contextmanager
def open_for_reading(store: Store, dataset: Dataset, *, own_settings: bool = False) -> Iterator[Database]:
    """While it is open no commit happens, so the catalog's ledger agrees with it."""
    with Lock(store, dataset.name, "database").shared(), connect() if own_settings else borrowed() as connection:
        database = _attach(store, dataset, connection, _READ_ONLY)
        [commit] = database.row("SELECT id FROM data.last_commit")
        if is_committing(store, dataset):
            # A full disk is a likely reason why it was interrupted. If it never happened, reading needs no write.
            if commit == last_commit(store, dataset):
                with if_writable():
                    database.catch_up()
            else:
                drawing_on_reserve(store.home, database.catch_up)
        database.check_in_step(commit)
        yield database
