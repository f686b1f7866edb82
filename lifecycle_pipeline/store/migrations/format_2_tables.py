"""A data.duckdb of format 1 is copied into a new file, which then takes its name."""

import shutil
import tempfile
import weakref
from dataclasses import replace
from pathlib import Path

import duckdb
import polars as pl

from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.errors import DamageError, RefusedError
from lifecycle_pipeline.model.instants import LATEST
from lifecycle_pipeline.model.layout import SPAN_END, SPAN_START, Table
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.rollup.operations import state_schema
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.disk import STORAGE_ERRORS, is_about_the_disk
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.home import FORMAT_VERSION, Store
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.paths import database_path
from lifecycle_pipeline.store.tables.connections import connect, table_sql, to_frame
from lifecycle_pipeline.store.tables.database import (
    NO_COMMIT_YET,
    READ_ONLY,
    Database,
    attach,
    first_block_bytes,
    row_group_rows,
    unfinished_beside,
)

_CELLS_AT_ONCE = 8_000_000


def migrate_file(store: Store, dataset: Dataset, *, only_to_read: bool) -> None:
    """Where the disk takes no write, a reader gets a copy in the system's temporary folder."""
    if only_to_read and dataset.id in store.migrated_copies:
        return
    path = database_path(store, dataset.name)
    try:
        with Lock(store, dataset.name, "database").exclusive("a migration"):
            _migrate_in_place(store, dataset, path)
    except (*STORAGE_ERRORS, duckdb.Error) as error:
        if not is_about_the_disk(error):
            raise DamageError(f"{path} cannot be read: {error}", "Restore it from a backup.") from None
        if not only_to_read:
            problem = f"{path} was written by an earlier release, and there is no room to migrate it: {error}"
            raise RefusedError(problem, "Make room for a second file of its size.") from None
        weakref.finalize(store, shutil.rmtree, folder := Path(tempfile.mkdtemp(prefix="lifecycle-")), True)
        is_copied = path.exists() and _copied(store, dataset, path, folder / path.name, READ_ONLY)
        store.migrated_copies[dataset.id] = folder / path.name if is_copied else path


def _migrate_in_place(store: Store, dataset: Dataset, path: Path) -> None:
    if path.exists():
        # DuckDB's own error would not tell a read-only disk from a damaged file.
        path.open("r+b").close()
        fresh = unfinished_beside(path)
        try:
            if _copied(store, dataset, path, fresh, ""):
                shutil.copymode(path, fresh)
                sync_folder(path.parent)
                fresh.replace(path)
        finally:
            unfinished_beside(path)
        sync_folder(path.parent)
    catalog.datasets.update(store, dataset.id, tables_format=FORMAT_VERSION)
    store.migrated_copies.pop(dataset.id, None)


def _copied(store: Store, dataset: Dataset, path: Path, fresh: Path, options: str) -> bool:
    """False if it has been migrated already."""
    with connect() as connection:
        attach(connection, path, options, "old")
        if "format" in connection.sql("FROM old.last_commit").columns:
            return False
        if options != READ_ONLY:
            # Its log must not be replayed into the new file.
            connection.execute("CHECKPOINT old")
        attach(
            connection,
            fresh,
            f"(BLOCK_SIZE {first_block_bytes(store, dataset)}, ROW_GROUP_SIZE {row_group_rows(dataset)})",
        )
        connection.execute(f"{NO_COMMIT_YET}; UPDATE data.last_commit SET id = (SELECT id FROM old.last_commit)")
        database, newest = Database(store, dataset, connection), catalog.field_sets.newest_of_format_1(store, dataset)
        for table in catalog.tables.stored(store, dataset).values():
            database.create(table)
            old, columns = (
                f"old.{table_sql(table).removeprefix('data.')}",
                state_schema(replace(table.layout, has_span=False)),
            )
            [end], step = database.row(f"SELECT coalesce(max(rowid), 0) FROM {old}"), _CELLS_AT_ONCE // len(columns)
            for first in range(0, end + 1, step):
                part = f"rowid BETWEEN {first} AND {first + step - 1}"
                chosen = f"SELECT {', '.join(columns)}, _born, _died FROM {old} WHERE {part}"
                database.insert(table, _with_span(to_frame(connection.sql(chosen)), table, newest or LATEST))
        connection.execute("CHECKPOINT data; DETACH data; DETACH old")
    return True


def _with_span(states: pl.DataFrame, table: Table, newest: int) -> pl.DataFrame:
    """Each bucket counts as full, up to the newest time that had been collected."""
    bucket = instants(table.layout.time)
    ends = {start: table.bucket_at(start)[1] - 1 for start in states.select(bucket.unique()).to_series()}
    last = bucket.replace_strict(ends, return_dtype=pl.Int64).clip(upper_bound=newest)
    return states.with_columns(pl.lit(0, pl.Int64).alias(SPAN_START), (last - bucket).alias(SPAN_END))
