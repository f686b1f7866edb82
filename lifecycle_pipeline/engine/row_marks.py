"""Hashes of single rows that may be stored."""

import json
from collections.abc import Iterable, Mapping

import polars as pl
import xxhash

from lifecycle_pipeline.store.catalog.row_marks import Mark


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
