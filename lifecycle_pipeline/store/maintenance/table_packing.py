"""Writing data.duckdb anew, with each period's rows in order of series. It is then a third of the size, or less.

Cycles write in order of time and as fast as they can. DuckDB reuses freed blocks, but leaves them in the
file, with their text.
"""

import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import polars as pl

from lifecycle_pipeline.model.errors import DamageError
from lifecycle_pipeline.model.layout import ROWS, Table
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.paths import database_path
from lifecycle_pipeline.store.tables.connections import connect, quoted, table_sql
from lifecycle_pipeline.store.tables.database import (
    BLOCK_BYTES,
    NO_COMMIT_YET,
    Database,
    attach,
    open_for_writing,
    row_group_rows,
    unfinished_beside,
)
from lifecycle_pipeline.store.tables.encoding import UNITS, encoding_of
from lifecycle_pipeline.store.tables.rows import Rows

# Small blocks waste less at the end of each column, and rule out some compression. Below this size all are tried.
_SMALL_FILE = 1_500_000
_BUCKETS_IN_A_PERIOD = 256
_CELLS_IN_A_PERIOD = 24_000_000
# What making a new file raises on a disk that is full or read-only.
_NO_ROOM = (OSError, DamageError, duckdb.IOException, duckdb.TransactionException, duckdb.FatalException)


def pack_tables(store: Store, dataset: Dataset) -> None:
    path = database_path(store, dataset.name)
    with open_for_writing(store, dataset) as database:
        # Its log must not be replayed into the new file.
        database.connection.execute("CHECKPOINT data")
        try:
            fresh = _smallest_copy(database, catalog.tables.stored(store, dataset).values(), unfinished_beside(path))
            shutil.copymode(path, fresh)
            database.connection.execute("DETACH data")
            shutil.rmtree(f"{path}.tmp", ignore_errors=True)
            sync_folder(path.parent)
            fresh.replace(path)
        finally:
            unfinished_beside(path)
        sync_folder(path.parent)
        packed = {"packed_bytes": path.stat().st_size, "packed_cells": round(catalog.tables.cells(store, dataset))}
        catalog.datasets.update(store, dataset.id, **packed)


def packed_bytes(store: Store, dataset: Dataset, states: Mapping[Table, pl.DataFrame]) -> int | None:
    """How large a data.duckdb with only these rows would be after clean-up. None if no disk has room to find out."""
    with suppress(*_NO_ROOM), TemporaryDirectory(prefix="lifecycle-") as folder, connect() as connection:
        connection.execute(f"ATTACH ':memory:' AS data; {NO_COMMIT_YET}")
        database = Database(store, dataset, connection)
        for table, own in states.items():
            database.create(table)
            database.insert(table, own, commit=1)
        return _smallest_copy(database, states, Path(folder, "sample.duckdb")).stat().st_size
    return None


def bucket_sizes(database: Database, table: Table, rows: Rows) -> pl.DataFrame:
    """The `start` of each, with its `rows` and `raw_rows`."""
    sizes = f"{encoding_of(table.layout).instant} AS start, count(*) AS rows, sum({ROWS})::BIGINT AS raw_rows"
    with rows.in_table(database, table) as condition:
        return database.frame(f"SELECT {sizes} FROM {table_sql(table)} WHERE {condition} GROUP BY ALL")


def _smallest_copy(database: Database, tables: Collection[Table], path: Path) -> Path:
    database.connection.execute("SET preserve_insertion_order = true; RESET disabled_compression_methods")
    # Merging each period's last row group with the next would write most rows twice, and leave the first copy's room.
    database.connection.execute("SET max_vacuum_tasks = 0")
    smallest = _copy(database, tables, path, BLOCK_BYTES[-1])
    for block in reversed(BLOCK_BYTES[:-1]):
        if (size := smallest.stat().st_size) < _SMALL_FILE:
            other = _copy(database, tables, path.with_name(f"{path.name}-{block}"), block)
            smallest = other if other.stat().st_size < size else smallest
    return smallest


def _copy(database: Database, tables: Collection[Table], fresh: Path, block: int) -> Path:
    connection, rows = database.connection, row_group_rows(database.dataset, is_packed=True)
    attach(connection, fresh, f"(BLOCK_SIZE {block}, ROW_GROUP_SIZE {rows})", "fresh")
    connection.execute("BEGIN; CREATE TABLE fresh.last_commit AS FROM data.last_commit")
    for table in tables:
        connection.execute(f"CREATE TABLE fresh.{quoted(table.name)} AS FROM {table_sql(table)} LIMIT 0")
        for period in _periods(database, table):
            connection.execute(f"INSERT INTO fresh.{quoted(table.name)} {_in_order(database, table, period)}")
    connection.execute("COMMIT; CHECKPOINT fresh; DETACH fresh")
    return fresh


def _periods(database: Database, table: Table) -> list[str]:
    """Long enough for each series to repeat itself, and short enough to be sorted in memory and passed over by time."""
    most_rows = _CELLS_IN_A_PERIOD // len(encoding_of(table.layout).stored)
    buckets = f"SELECT {UNITS}, count(*) AS size FROM {table_sql(table)} GROUP BY ALL"
    weight = f"greatest(size / {most_rows}, least(size / 32768, 1 / {_BUCKETS_IN_A_PERIOD}))"
    numbered = f"SELECT {UNITS}, floor(sum({weight}) OVER (ORDER BY {UNITS})) AS period FROM ({buckets})"
    bounds = database.connection.execute(
        f"SELECT min({UNITS}), max({UNITS}) FROM ({numbered}) GROUP BY period ORDER BY 1"
    )
    return [f"{UNITS} BETWEEN {first} AND {last}" for first, last in bounds.fetchall()]


def _in_order(database: Database, table: Table, period: str) -> str:
    rows, purged = (
        f"FROM {table_sql(table)} WHERE {period}",
        catalog.datasets.state(database.store, database.dataset).purged_commit,
    )
    # No reader tells these commits apart any more, so their rows can all bear the last one's number.
    [born] = database.row(f"SELECT coalesce(max(_born) FILTER (_born <= {purged}), 0) {rows}")
    order = ", ".join([*table.layout.group_ids[1:], UNITS])
    return f"SELECT * REPLACE (greatest(_born, {born}) AS _born) {rows} ORDER BY {order}"
