"""Percentiles from counts in logarithmic bins. Merging adds counts, so the error never grows.

A sketch is a list of `count << 18 | bin`, by rising bin. All floats fit in 147,000 bins, and values that span six
orders of magnitude in 700.
"""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from lifecycle_pipeline.model.raw_rows import Places, values_of
from lifecycle_pipeline.rollup.states import State

# These numbers are part of the stored format.
_ERROR = 0.0099
_LOG_GROWTH = math.log((1 + _ERROR) / (1 - _ERROR))
_BIN_BITS = 18
_ZERO_BIN = 1 << (_BIN_BITS - 1)
_BINS_BELOW_ONE = 40_000
_BIN_MASK = (1 << _BIN_BITS) - 1
_SKETCH = pl.List(pl.Int64)

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Quantiles(State):
    def parts(self) -> dict[str, pl.DataType]:
        return {"bins": _SKETCH}

    def from_rows(self, places: Places) -> list[pl.Expr]:
        value = values_of(self.column, places).cast(pl.Float64)
        return [value.map_batches(_entries_of, pl.Int64, is_elementwise=True)]

    def merge(self) -> list[pl.Expr]:
        return [self.value.explode()]

    def settle(self, aggregated: pl.Expr, places: int | None) -> pl.Expr:
        return aggregated.map_batches(_add_up_bins, _SKETCH)

    def at(self, numerator: int, denominator: int) -> pl.Expr:
        return self.value.map_batches(lambda sketches: _quantile(sketches, numerator, denominator), pl.Float64)


def _entries_of(values: pl.Series) -> pl.Series:
    """Each value as a sketch entry of its own; a missing one has the count 0."""
    numbers = values.fill_null(0).to_numpy()
    size = np.abs(numbers)
    np.log(np.maximum(size, math.ulp(0), out=size), out=size)
    size /= _LOG_GROWTH
    np.ceil(size, out=size)
    size += _BINS_BELOW_ONE
    size *= np.sign(numbers)
    entries = size.astype(np.int64)
    entries += _ZERO_BIN + (1 << _BIN_BITS)
    return pl.Series(entries * values.is_not_null().to_numpy() if values.has_nulls() else entries)


def _flatten(sketches: pl.Series) -> tuple[Integers, Integers]:
    """All entries, and how many of them each sketch has."""
    entries = sketches.explode(empty_as_null=False, keep_nulls=False).fill_null(0).to_numpy()
    return entries, sketches.list.len().fill_null(0).to_numpy().astype(np.int64)


def _add_up_bins(sketches: pl.Series) -> pl.Series:
    entries, lengths = _flatten(sketches)
    first_places = np.arange(len(sketches) + 1, dtype=np.int64) << _BIN_BITS
    places = np.repeat(first_places[:-1], lengths)
    places |= entries & _BIN_MASK
    if not entries.all():
        places, entries = places[entries != 0], entries[entries != 0]
    if entries.max(initial=0) >> _BIN_BITS <= 1:
        # Fresh from rows every count is 1, and sorting alone is several times faster than sorting with the counts.
        places.sort()
        starts = _run_starts(places)
        counts = np.diff(starts, append=len(places))
    else:
        order = np.argsort(places, kind="stable")
        places = places[order]
        starts = _run_starts(places)
        counts = np.add.reduceat(entries[order] >> _BIN_BITS, starts)
    places = places[starts]
    offsets = np.searchsorted(places, first_places)
    return pl.Series(pa.LargeListArray.from_arrays(offsets, counts << _BIN_BITS | places & _BIN_MASK))


def _run_starts(ordered: Integers) -> Integers:
    is_start = np.ones(len(ordered), dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_start[1:])
    return np.flatnonzero(is_start)


def _quantile(sketches: pl.Series, numerator: int, denominator: int) -> pl.Series:
    entries, lengths = _flatten(sketches)
    seen = np.zeros(len(entries) + 1, dtype=np.int64)
    np.cumsum(entries >> _BIN_BITS, out=seen[1:])
    ends = np.cumsum(lengths)[lengths > 0]
    before, through = seen[ends - lengths[lengths > 0]], seen[ends]
    rank = before + (through - before - 1) * numerator // denominator
    bins = (entries[np.searchsorted(seen, rank, side="right") - 1] & _BIN_MASK) - _ZERO_BIN
    values = np.full(len(sketches), np.nan)
    with np.errstate(over="ignore"):
        size = np.exp((np.abs(bins) - _BINS_BELOW_ONE) * _LOG_GROWTH + math.log1p(-_ERROR))
    values[lengths > 0] = np.sign(bins) * size
    return pl.Series(values, nan_to_null=True)
