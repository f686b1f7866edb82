"""Hashes of many rows at once that may be stored, as no library's version changes them."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from xxhash import xxh3_64_digest

from lifecycle_pipeline.rollup.distinct import value_hashes


def fingerprints(columns: Sequence[pl.Series]) -> pl.Series:
    """A missing value adds nothing, so a column that is appended and still empty changes none."""
    return combined(
        [value_hashes(each) if each.null_count() < len(each) else pl.zeros(len(each), eager=True) for each in columns]
    )


def combined(hashes: Sequence[pl.Series]) -> pl.Series:
    """The fingerprints, from each column's own hashes."""
    total = np.zeros(len(hashes[0]), np.int64)
    for place, each in enumerate(hashes):
        total += each.cast(pl.Int64).fill_null(0).to_numpy() * _factor(place)
    return pl.Series(total)


def _factor(place: int) -> int:
    """Unrelated to the others and to any value's hash, or the same values in other columns could give the same sum."""
    return int.from_bytes(xxh3_64_digest(str(place).encode()), signed=True) | 1
