"""Checking that the files hold what the ledger says, and that every accepted row is accounted for."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import duckdb
import polars as pl

from lifecycle_pipeline.model.errors import DamageError
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import ROWS, Table
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog import dataset_names, load_dataset
from lifecycle_pipeline.store.database import LIVE, Database, between, open_for_reading, table_sql
from lifecycle_pipeline.store.home import CATALOG, Store
from lifecycle_pipeline.store.ledger import (
    Segment,
    accepted_rows,
    database_path,
    deleted_rows,
    inventory,
    last_commit,
    segment_folder,
    segments_where,
    stored_tables,
)
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.rejected import read_rejected, rejected_folder
from lifecycle_pipeline.store.segments import checked_content, read_segment


@dataclass(frozen=True)
class Verdict:
    dataset: str
    accepted: int
    held: int  # the accepted rows that all tiers stand for
    deleted: int
    segments: int
    damage: tuple[str, ...]


def verify(store: Store, dataset: str | None = None) -> list[Verdict]:
    """Reads every file of one dataset or of all. Raises DamageError, naming all the damage that it finds."""
    found = verdicts(store, dataset)
    raise_damage(found)
    return found


def raise_damage(found: list[Verdict]) -> None:
    if damage := [f"    {each.dataset}: {problem}" for each in found for problem in each.damage]:
        advice = "Put damaged segments back from a backup, or restore the whole store from one."
        raise DamageError("\n".join(["The store is damaged.", *damage]), advice)


def verdicts(store: Store, dataset: str | None = None) -> list[Verdict]:
    if (finding := store.value("PRAGMA quick_check")) != "ok":
        raise DamageError(f"{store.home / CATALOG} is damaged: {finding}", "Restore the store from a backup.")
    names = dataset_names(store) if dataset is None else [dataset]
    return [_verdict(store, load_dataset(store, name)) for name in names]


def _verdict(store: Store, dataset: Dataset) -> Verdict:
    with Lock(store, dataset.name, "reading").shared():
        damage = _database_damage(store, dataset)
        with store.transaction(read_only=True):
            held = sum(each.raw_rows for name, each in inventory(store, dataset).items() if "/" not in name)
            accepted, deleted = accepted_rows(store, dataset), deleted_rows(store, dataset)
            segments = segments_where(store, dataset)
            rejected = store.rows("SELECT file, rows FROM rejected_files WHERE dataset = ?", dataset.id)
        damage += filter(None, in_parallel(partial(_segment_damage, store, dataset), segments))
        damage += filter(None, (_rejected_damage(store, dataset, *each) for each in rejected))
    if accepted != held + deleted:
        damage.append(f"{accepted:,} rows were accepted, but {held:,} are held and {deleted:,} were deleted.")
    return Verdict(dataset.name, accepted, held, deleted, len(segments), tuple(damage))


def _segment_damage(store: Store, dataset: Dataset, segment: Segment) -> str | None:
    folder = segment_folder(store, dataset)
    try:
        if not segment.live_rows:
            checked_content(folder, segment)
            return None
        live = read_segment(folder, segment, dataset.time, []).frame.select(pl.len()).collect().item()
    except DamageError as error:
        return error.problem
    except OSError as error:
        return f"The segment {folder / segment.file} cannot be read: {error.strerror}."
    if live != segment.live_rows:
        return f"The segment {folder / segment.file} has {live:,} live rows, and the ledger says {segment.live_rows:,}."
    return None


def _rejected_damage(store: Store, dataset: Dataset, file: str, rows: int) -> str | None:
    path = rejected_folder(store, dataset) / file
    try:
        found = read_rejected(store, dataset, file).height
    except DamageError as error:
        return error.problem
    return None if found == rows else f"{path} has {found:,} rejected rows, and the ledger says {rows:,}."


def _database_damage(store: Store, dataset: Dataset) -> list[str]:
    path = database_path(store, dataset)
    if not path.exists() and not last_commit(store, dataset):
        return []
    try:
        with open_for_reading(store, dataset) as database:
            held, tables = inventory(store, dataset), stored_tables(store, dataset).values()
            return [problem for table in tables for problem in _table_damage(database, table, held[table.name])]
    except DamageError as error:
        return [error.problem]
    except duckdb.Error as error:
        return [f"{path} cannot be read: {str(error).splitlines()[0]}"]


def _table_damage(database: Database, table: Table, held: Holding) -> Iterator[str]:
    name = table_sql(table)
    # Reading every column makes DuckDB compare every block with its checksum.
    database.row(f"SELECT bit_xor(hash(COLUMNS(*))) FROM {name}")
    rows, raw_rows = database.row(f"SELECT count(*), coalesce(sum({ROWS}), 0) FROM {name} WHERE {LIVE}")
    if (rows, raw_rows) != (held.rows, held.raw_rows):
        yield (
            f"{table.name} has {rows:,} rows that stand for {raw_rows:,}, "
            f"and the ledger says {held.rows:,} for {held.raw_rows:,}."
        )
    groups = f"SELECT DISTINCT {', '.join(table.layout.group_ids)} FROM {name} WHERE {LIVE}"
    distinct = sum(
        database.row(f"SELECT count(*) FROM ({groups} AND {between(table.layout.time, *bounds)})")[0]
        for bounds in database.slices(table, LIVE)
    )
    if distinct != rows:
        yield f"{table.name} has {rows - distinct:,} rows that repeat another's bucket and keys."
