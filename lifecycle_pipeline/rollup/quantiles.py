"""Percentiles from counts in logarithmic bins. Merging adds counts, so the error never grows.

A sketch is a list of 32-bit entries `digit << 20 | place << 18 | bin`, by rising bin. An entry counts
`digit * 2048 ** place` values, so a bin takes one entry, or up to four once it is very full. All floats fit in
147,000 bins, and values that span six orders of magnitude in 700.
"""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lifecycle_pipeline.rollup.lists import Integers, Lists, rows_with_values, running_total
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

# Up to so many possible cells for each value, counting in all of them is quicker than sorting the values.
_WORTH_COUNTING = 8


@dataclass(frozen=True)
class Quantiles(Gathered):
    def parts(self) -> dict[str, pl.DataType]:
        return {"bins": pl.List(pl.Int32)}

    def from_groups(self, values: pl.Series, places: int | None, members: pl.Series) -> pl.Series:
        filled, scale = values.fill_null(0), 10 ** (places or 0)
        numbers = (filled if values.dtype.is_integer() else filled.cast(pl.Float64)).to_numpy()
        least, greatest = (numbers.min().item(), numbers.max().item()) if len(numbers) else (0, 0)
        # A logarithm for each possible value is less work than one for each row.
        is_narrow = values.dtype.is_integer() and greatest - least < len(numbers)
        possible = _ranked(_bins((np.arange(greatest - least + 1) + least) / scale)) if is_narrow else None

        def sketches(rows: Lists) -> Lists:
            taken = numbers.take(rows.values)
            if possible is None:
                return _sketches(*_ranked(_bins(taken / scale)), rows.offsets)
            bins, ranks = possible
            return _sketches(bins, ranks.take(np.subtract(taken, least, dtype=np.int64)), rows.offsets)

        return rows_with_values(members, values).rewritten(sketches, np.int32).to_series()

    def merge(self) -> list[pl.Expr]:
        return [self.value.explode()]

    def settle(self, aggregated: pl.Expr, places: int | None) -> pl.Expr:
        return aggregated.map_batches(_added_up, pl.List(pl.Int32))

    def at(self, numerator: int, denominator: int) -> pl.Expr:
        return self.value.map_batches(lambda sketches: _quantile(sketches, numerator, denominator), pl.Float64)


def _bins(numbers: NDArray[np.float64]) -> Integers:
    size = np.abs(numbers)
    np.log(np.maximum(size, math.ulp(0), out=size), out=size)
    size /= _LOG_GROWTH
    np.ceil(size, out=size)
    size += _BINS_BELOW_ONE
    size *= np.sign(numbers)
    size += _ZERO_BIN
    return size.astype(np.int64)


def _ranked(bins: Integers) -> tuple[Integers, Integers]:
    """The bins that occur, in order, and the position of each given one among them."""
    occurs, rank = np.zeros(1 << _BIN_BITS, bool), np.empty(1 << _BIN_BITS, np.int32)
    occurs[bins] = True
    in_order = np.flatnonzero(occurs)
    rank[in_order] = np.arange(len(in_order))
    return in_order, rank.take(bins)


def _counts(entries: Integers) -> Integers:
    counts: Integers = np.right_shift(entries, _DIGIT_SHIFT, dtype=np.int64)
    if np.bitwise_or.reduce(entries) >> _BIN_BITS & 3:
        counts <<= (entries >> _BIN_BITS & 3) * _DIGIT_BITS
    return counts


def _added_up(joined: pl.Series) -> pl.Series:
    def sketches(entries: Lists) -> Lists:
        bins = np.bitwise_and(entries.values, _BIN_MASK, dtype=np.int64)
        return _sketches(*_ranked(bins), entries.offsets, _counts(entries.values))

    return Lists.of(joined).rewritten(sketches, np.int32).to_series()


def _sketches(bins: Integers, ranks: Integers, offsets: Integers, counts: Integers | None = None) -> Lists:
    """Adds up the counts (1 each, if None). Each group has a row of cells, from its lowest rank to its highest."""
    lowest, highest = (end.reduceat(ranks, offsets[:-1]) for end in (np.minimum, np.maximum))
    rows = running_total(highest - lowest + 1)
    shift = rows[:-1] - lowest
    cells, totals = _totals(np.repeat(shift, np.diff(offsets)) + ranks, counts, rows[-1])
    if totals.max() >> _DIGIT_BITS:
        digits = totals[:, None] >> np.arange(4) * _DIGIT_BITS & (1 << _DIGIT_BITS) - 1
        cell, place = np.nonzero(digits)
        cells, entries = cells[cell], digits[cell, place] << _DIGIT_SHIFT | place << _BIN_BITS
    else:
        entries = totals << _DIGIT_SHIFT
    offsets = np.searchsorted(cells, rows)
    entries |= bins.take(cells - np.repeat(shift, np.diff(offsets)))
    return Lists(entries.astype(np.int32), offsets)


def _totals(cells: Integers, counts: Integers | None, possible: int) -> tuple[Integers, Integers]:
    """The cells that occur, in order, and the sum of the counts in each."""
    if possible <= _WORTH_COUNTING * len(cells):
        totals = np.bincount(cells, counts)
        used = np.flatnonzero(totals != 0)
        return used, totals.take(used).astype(np.int64, copy=False)
    if counts is None:
        return np.unique(cells, return_counts=True)
    used, position = np.unique(cells, return_inverse=True)
    return used, np.bincount(position, counts).astype(np.int64)


def _quantile(column: pl.Series, numerator: int, denominator: int) -> pl.Series:
    def entry_at_rank(block: Lists) -> Lists:
        seen = running_total(_counts(block.values))
        rank = seen[block.offsets[:-1]] + (np.diff(seen[block.offsets]) - 1) * numerator // denominator
        return Lists(block.values[np.searchsorted(seen, rank, side="right") - 1], np.arange(len(block.offsets)))

    found = Lists.of(column).rewritten(entry_at_rank, np.int32)
    bins, values = (found.values & _BIN_MASK) - _ZERO_BIN, np.full(len(column), np.nan)
    with np.errstate(over="ignore"):
        size = np.exp((np.abs(bins) - _BINS_BELOW_ONE) * _LOG_GROWTH + math.log1p(-_ERROR))
    values[found.lengths > 0] = np.sign(bins) * size
    return pl.Series(values, nan_to_null=True)
