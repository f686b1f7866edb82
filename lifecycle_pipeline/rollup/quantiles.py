"""Percentiles from counts in logarithmic bins. Merging adds counts, so the error never grows.

A sketch is a list of 32-bit entries `digit << 20 | place << 18 | bin`, by rising bin. An entry counts
`digit * 2048 ** place` values, so a bin takes one entry, or up to four once it is very full. All floats fit in
147,000 bins, and values that span six orders of magnitude in 700.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from lifecycle_pipeline.rollup.states import Gathered

# These numbers are part of the stored format.
_ERROR = 0.0099
_LOG_GROWTH = math.log((1 + _ERROR) / (1 - _ERROR))
_BIN_BITS = 18
_ZERO_BIN = 1 << (_BIN_BITS - 1)
_BINS_BELOW_ONE = 40_000
_BIN_MASK = (1 << _BIN_BITS) - 1
_DIGIT_SHIFT = _BIN_BITS + 2
_DIGIT_BITS = 11
_SKETCH = pl.List(pl.Int32)

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Quantiles(Gathered):
    def parts(self) -> dict[str, pl.DataType]:
        return {"bins": _SKETCH}

    def from_groups(self, values: pl.Series, places: int | None, group_of_row: pl.Series, groups: int) -> pl.Series:
        if values.has_nulls():
            values, group_of_row = values.drop_nulls(), group_of_row.filter(values.is_not_null())
        return _sketches(group_of_row.to_numpy(), _bins_of(values, places or 0), None, groups)

    def merge(self) -> list[pl.Expr]:
        return [self.value.explode()]

    def settle(self, aggregated: pl.Expr, places: int | None) -> pl.Expr:
        return aggregated.map_batches(_add_up_bins, _SKETCH)

    def at(self, numerator: int, denominator: int) -> pl.Expr:
        return self.value.map_batches(lambda sketches: _quantile(sketches, numerator, denominator), pl.Float64)


def _bins_of(values: pl.Series, places: int) -> NDArray[np.uint32]:
    if values.dtype.is_integer() and len(values):
        whole: Integers = values.to_numpy()
        least, greatest = int(whole.min()), int(whole.max())
        if greatest - least < len(whole):
            # A logarithm for each possible value is less work than one for each row.
            possible = _bins((np.arange(greatest - least + 1) + least) / 10**places)
            return possible.take(np.subtract(whole, least, dtype=np.int64))
    return _bins(values.cast(pl.Float64).to_numpy() / 10**places)


def _bins(numbers: NDArray[np.float64]) -> NDArray[np.uint32]:
    size = np.abs(numbers)
    np.log(np.maximum(size, math.ulp(0), out=size), out=size)
    size /= _LOG_GROWTH
    np.ceil(size, out=size)
    size += _BINS_BELOW_ONE
    size *= np.sign(numbers)
    size += _ZERO_BIN
    return size.astype(np.uint32)


def _flatten(sketches: pl.Series) -> tuple[NDArray[np.int32], Integers, Integers]:
    """All entries, the count of each, and how many of them each sketch has."""
    entries = sketches.explode(empty_as_null=False, keep_nulls=False).fill_null(0).to_numpy()
    counts = (entries >> _DIGIT_SHIFT).astype(np.int64)
    if np.bitwise_or.reduce(entries) >> _BIN_BITS & 3:
        counts <<= (entries >> _BIN_BITS & 3) * _DIGIT_BITS
    return entries, counts, sketches.list.len().fill_null(0).to_numpy().astype(np.int64)


def _add_up_bins(joined: pl.Series) -> pl.Series:
    entries, counts, lengths = _flatten(joined)
    group = np.repeat(np.arange(len(joined), dtype=np.uint32), lengths)
    if not entries.all():
        group, counts, entries = group[entries != 0], counts[entries != 0], entries[entries != 0]
    return _sketches(group, (entries & _BIN_MASK).astype(np.uint32), counts, len(joined))


def _sketches(group: NDArray[np.uint32], bins: NDArray[np.uint32], counts: Integers | None, groups: int) -> pl.Series:
    """Adds up the counts (1 each, if None) by group and bin."""
    # Where group and bin fit in 32 bits, sorting is twice as fast.
    kind: Any = np.uint32 if groups < 1 << (32 - _BIN_BITS) else np.uint64
    cells = group.astype(kind) << _BIN_BITS
    cells |= bins
    if counts is None:
        cells.sort()
    else:
        order = np.argsort(cells, kind="stable")
        cells, counts = cells[order], counts[order]
    is_edge = np.ones(len(cells) + 1, dtype=bool)
    np.not_equal(cells[1:], cells[:-1], out=is_edge[1:-1])
    edges = np.flatnonzero(is_edge)
    totals = np.diff(edges) if counts is None else np.add.reduceat(counts, edges[:-1])
    cells = cells.take(edges[:-1])
    if totals.max(initial=0) >> _DIGIT_BITS:
        digits = totals[:, None] >> np.arange(4) * _DIGIT_BITS & (1 << _DIGIT_BITS) - 1
        cell, place = np.nonzero(digits)
        cells, entries = cells[cell], (digits[cell, place] << _DIGIT_SHIFT | place << _BIN_BITS).astype(np.uint32)
    else:
        entries = totals.astype(np.uint32) << _DIGIT_SHIFT
    offsets = np.searchsorted(cells, np.arange(groups + 1, dtype=kind) << _BIN_BITS)
    entries |= (cells & _BIN_MASK).astype(np.uint32, copy=False)
    return pl.Series(pa.LargeListArray.from_arrays(offsets, entries.view(np.int32)))


def _quantile(sketches: pl.Series, numerator: int, denominator: int) -> pl.Series:
    entries, counts, lengths = _flatten(sketches)
    seen = np.zeros(len(entries) + 1, dtype=np.int64)
    np.cumsum(counts, out=seen[1:])
    ends = np.cumsum(lengths)[lengths > 0]
    before, through = seen[ends - lengths[lengths > 0]], seen[ends]
    rank = before + (through - before - 1) * numerator // denominator
    bins = (entries[np.searchsorted(seen, rank, side="right") - 1] & _BIN_MASK) - _ZERO_BIN
    values = np.full(len(sketches), np.nan)
    with np.errstate(over="ignore"):
        size = np.exp((np.abs(bins) - _BINS_BELOW_ONE) * _LOG_GROWTH + math.log1p(-_ERROR))
    values[lengths > 0] = np.sign(bins) * size
    return pl.Series(values, nan_to_null=True)
