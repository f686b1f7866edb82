"""Comparing files with what the catalog says of them."""

from collections.abc import Iterator

import duckdb
import polars as pl

from lifecycle_pipeline.model.errors import DamageError
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.model.resolved import Dataset, is_history
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.home import CATALOG, Store
from lifecycle_pipeline.store.paths import database_path, rejected_folder
from lifecycle_pipeline.store.rejected import read_rejected
from lifecycle_pipeline.store.segments.files import checked_content, read_segment
from lifecycle_pipeline.store.tables.connections import table_sql
from lifecycle_pipeline.store.tables.database import Database, open_for_reading
from lifecycle_pipeline.store.tables.encoding import encoding_of
from lifecycle_pipeline.store.tables.rows import Rows


def check_catalog(store: Store) -> None:
    if (finding := store.value("PRAGMA quick_check")) != "ok":
        raise DamageError(f"{store.home / CATALOG} is damaged: {finding}", "Restore the store from a backup.")


def in_segment(dataset: Dataset, segment: Segment) -> str | None:
    path = segment.folder / segment.file
    try:
        if not segment.live_rows:
            checked_content(segment)
            return None
        live = read_segment(segment, dataset.time, []).frame.select(pl.len()).collect().item()
    except DamageError as error:
        return error.problem
    except OSError as error:
        return f"The segment {path} cannot be read: {error.strerror}."
    if live != segment.live_rows:
        return f"The segment {path} has {live:,} live rows, and the ledger says {segment.live_rows:,}."
    return None


def in_rejected(store: Store, dataset: Dataset) -> Iterator[str]:
    for listed in catalog.rejected_files.listed(store, dataset):
        try:
            if (found := read_rejected(store, dataset, listed.file).height) != listed.rows:
                path = rejected_folder(store, dataset) / listed.file
                yield f"{path} has {found:,} rejected rows, and the ledger says {listed.rows:,}."
        except DamageError as error:
            yield error.problem


def in_tables(store: Store, dataset: Dataset, *, histories: bool) -> list[str]:
    try:
        with open_for_reading(store, dataset) as database:
            held, stored = catalog.tables.inventory(store, dataset), catalog.tables.stored(store, dataset).values()
            tables = [table for table in stored if is_history(table.name) == histories]
            return [problem for table in tables for problem in _in_table(database, table, held[table.name])]
    except DamageError as error:
        return [error.problem]
    except duckdb.Error as error:
        return [f"{database_path(store, dataset.name)} cannot be read: {str(error).splitlines()[0]}"]


def _in_table(database: Database, table: Table, held: Holding) -> Iterator[str]:
    # Reading every column makes DuckDB compare every block with its checksum.
    database.row(f"SELECT bit_xor(hash(COLUMNS(*))) FROM {table_sql(table)}")
    found, distinct = database.count(table, Rows()), 0
    if (found.rows, found.raw_rows) != (held.rows, held.raw_rows):
        yield (
            f"{table.name} has {found.rows:,} rows that stand for {found.raw_rows:,}, "
            f"and the ledger says {held.rows:,} for {held.raw_rows:,}."
        )
    for rows in database.slices(table, Rows()):
        with rows.in_table(database, table) as condition:
            columns = encoding_of(table.layout).select(table.layout.group_ids)
            groups = f"SELECT DISTINCT {columns} FROM {table_sql(table)} WHERE {condition}"
            distinct += database.row(f"SELECT count(*) FROM ({groups})")[0]
    if distinct != found.rows:
        yield f"{table.name} has {found.rows - distinct:,} rows that repeat another's bucket and keys."
