"""Hashes of a few rows of each file, by which an overlap is noticed after the rows have aged."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import Writer
from lifecycle_pipeline.store.home import Store


class Mark(NamedTuple):
    instant: int
    hash: int
    keys: str  # JSON: the hash of each key that has a value, by its id


def add(store: Store, dataset: Dataset, batch: int, marks: Iterable[Mark]) -> None:
    statement = "INSERT OR IGNORE INTO row_marks (batch, instant, hash, keys, dataset) VALUES (?, ?, ?, ?, ?)"
    store.catalog.executemany(statement, [(batch, *mark, dataset.id) for mark in marks])


def replace(store: Store, dataset: Dataset, batch: int, marks: Iterable[Mark]) -> None:
    """Only if the batch has any."""
    if store.rows("DELETE FROM row_marks WHERE batch = ? RETURNING batch", batch):
        add(store, dataset, batch, marks)


def instants(store: Store, dataset: Dataset, earliest: int, latest: int) -> list[int]:
    query = "SELECT DISTINCT instant FROM row_marks WHERE dataset = ? AND instant BETWEEN ? AND ?"
    return store.column(query, dataset.id, earliest, latest)


def batches_with(store: Store, dataset: Dataset, marks: Iterable[Mark]) -> list[int]:
    return store.column(
        "SELECT DISTINCT batch FROM json_each(?) CROSS JOIN row_marks "
        "ON dataset = ? AND instant = json_extract(value, '$[0]') AND hash = json_extract(value, '$[1]')",
        *(json.dumps([mark[:2] for mark in marks]), dataset.id),
    )


def span(store: Store, batch: int) -> tuple[int | None, int | None]:
    """Of the batch's rows and marks, which also cover the rows that it skipped."""
    ends = "SELECT earliest AS at FROM batches WHERE id = ?1 UNION SELECT latest FROM batches WHERE id = ?1"
    query = f"SELECT min(at), max(at) FROM ({ends} UNION SELECT instant FROM row_marks WHERE batch = ?1)"
    [(earliest, latest)] = store.rows(query, batch)
    return earliest, latest


def forget(writer: Writer, dataset: Dataset, start: int, end: int, keys: Sequence[str], marks: Iterable[Mark]) -> None:
    """Those in the range whose values of these keys are one of the marks'. Without keys, all of the range."""
    stored = " || ',' || ".join(f"coalesce(json_extract(keys, '$.{key}'), '')" for key in keys) or "''"
    erased = [",".join(str(json.loads(mark.keys).get(key, "")) for key in keys) for mark in marks] if keys else [""]
    chosen = f"instant >= ? AND instant < ? AND '' || {stored} IN (SELECT value FROM json_each(?))"
    writer.execute(f"DELETE FROM row_marks WHERE dataset = ? AND {chosen}", dataset.id, start, end, json.dumps(erased))
