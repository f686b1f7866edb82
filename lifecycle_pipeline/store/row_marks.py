"""Hashes of a few rows of each file, by which an overlap is noticed after the rows have aged."""

import json
from collections.abc import Iterable

import polars as pl
import xxhash

from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.home import Store

Mark = tuple[int, int]  # a row's instant and hash


def lasting_hashes(rows: pl.DataFrame) -> list[int]:
    """They rest on no library's own hash, and stay the same when a field is added."""
    ids = sorted(rows.columns)
    columns = [
        (values if values.dtype == pl.String else values.to_physical()).to_list()
        for values in map(rows.get_column, ids)
    ]
    spelled = (
        repr([cell for cell in zip(ids, row, strict=True) if cell[1] is not None]) for row in zip(*columns, strict=True)
    )
    return [xxhash.xxh3_64_intdigest(text.encode()) >> 1 for text in spelled]


def save_marks(store: Store, dataset: Dataset, batch: int, marks: Iterable[Mark]) -> None:
    rows = [(batch, *mark, dataset.id) for mark in marks]
    store.catalog.executemany("INSERT OR IGNORE INTO row_marks VALUES (?, ?, ?, ?)", rows)


def marked_instants(store: Store, dataset: Dataset, earliest: int, latest: int) -> list[int]:
    query = "SELECT DISTINCT instant FROM row_marks WHERE dataset = ? AND instant BETWEEN ? AND ?"
    return [instant for (instant,) in store.rows(query, dataset.id, earliest, latest)]


def batches_marked(store: Store, dataset: Dataset, marks: Iterable[Mark]) -> set[int]:
    found = store.rows(
        "SELECT DISTINCT batch FROM json_each(?) CROSS JOIN row_marks "
        "ON dataset = ? AND instant = json_extract(value, '$[0]') AND hash = json_extract(value, '$[1]')",
        *(json.dumps(list(marks)), dataset.id),
    )
    return {batch for (batch,) in found}


def forget_marks(store: Store, dataset: Dataset, start: int = EARLIEST, end: int = LATEST) -> None:
    """After rows of this range were erased, a corrected file for it is no overlap."""
    store.execute("DELETE FROM row_marks WHERE dataset = ? AND instant >= ? AND instant < ?", dataset.id, start, end)
