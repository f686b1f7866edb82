"""Hashes of a few rows of each file, by which an overlap is noticed after the rows have aged."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import polars as pl
import xxhash

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.home import Store


class Mark(NamedTuple):
    instant: int
    hash: int
    keys: str  # JSON: the hash of each key that has a value, by its id


def _cells(rows: pl.DataFrame) -> list[dict[str, object]]:
    columns = {
        values.name: (values.cast(pl.Int64) if values.dtype.is_temporal() else values).to_list()
        for values in sorted(rows.iter_columns(), key=lambda values: values.name)
    }
    return [
        {name: cell for name, cell in zip(columns, row, strict=True) if cell is not None}
        for row in zip(*columns.values(), strict=True)
    ]


def _hash(value: object) -> int:
    """It rests on no library's own hash, which may change with its version."""
    return xxhash.xxh3_64_intdigest(repr(value).encode()) >> 1


def marks_of(rows: pl.DataFrame, instants: Iterable[int], key_ids: Iterable[str] = ()) -> list[Mark]:
    """A missing value is left out, so a row's mark stays the same when a field is added."""

    def keys(cells: Mapping[str, object]) -> str:
        return json.dumps({key: _hash(cells[key]) for key in key_ids if key in cells})

    return [Mark(instant, _hash(cells), keys(cells)) for instant, cells in zip(instants, _cells(rows), strict=True)]


def save_marks(store: Store, dataset: Dataset, batch: int, marks: Iterable[Mark]) -> None:
    rows = [(batch, *mark, dataset.id) for mark in marks]
    store.catalog.executemany("INSERT OR IGNORE INTO row_marks VALUES (?, ?, ?, ?, ?)", rows)


def marked_instants(store: Store, dataset: Dataset, earliest: int, latest: int) -> list[int]:
    query = "SELECT DISTINCT instant FROM row_marks WHERE dataset = ? AND instant BETWEEN ? AND ?"
    return [instant for (instant,) in store.rows(query, dataset.id, earliest, latest)]


def batches_marked(store: Store, dataset: Dataset, marks: Iterable[Mark]) -> set[int]:
    found = store.rows(
        "SELECT DISTINCT batch FROM json_each(?) CROSS JOIN row_marks "
        "ON dataset = ? AND instant = json_extract(value, '$[0]') AND hash = json_extract(value, '$[1]')",
        *(json.dumps([mark[:2] for mark in marks]), dataset.id),
    )
    return {batch for (batch,) in found}


def forgetting_marks(
    dataset: Dataset, start: int, end: int, keys: pl.DataFrame | None
) -> tuple[str, *tuple[str | int, ...]]:
    """The statement after which a corrected file for erased rows is no overlap.

    `keys` are the erased combinations of some keys, typed and named by id. Without them, all of the range goes.
    """
    statement = "DELETE FROM row_marks WHERE dataset = ? AND instant >= ? AND instant < ?"
    if keys is None:
        return statement, dataset.id, start, end
    stored = " || ',' || ".join(f"coalesce(json_extract(keys, '$.{key}'), '')" for key in keys.columns)
    erased = [
        ",".join(str(_hash(cells[key])) if key in cells else "" for key in keys.columns) for cells in _cells(keys)
    ]
    return (
        f"{statement} AND '' || {stored} IN (SELECT value FROM json_each(?))",
        dataset.id,
        start,
        end,
        json.dumps(erased),
    )
