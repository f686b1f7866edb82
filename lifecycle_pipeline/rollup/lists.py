"""A column of lists as two flat arrays, to be worked on in blocks that stay in the processor's cache."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

_BLOCK_VALUES = 32_768

Integers = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Lists:
    values: Integers
    offsets: Integers  # where each list starts, and where the last one ends

    @classmethod
    def of(cls, column: pl.Series) -> Self:
        """A missing list reads as an empty one, and missing values are left out."""
        if (values := column.explode(empty_as_null=False, keep_nulls=False)).has_nulls():
            return cls.of(column.list.drop_nulls())
        return cls(values.to_numpy(), running_total(column.list.len().fill_null(0).to_numpy()))

    def to_series(self) -> pl.Series:
        # From buffers, as pyarrow's plainer ways import pandas.
        kind = pa.from_numpy_dtype(self.values.dtype)
        values = pa.Array.from_buffers(kind, len(self.values), [None, pa.py_buffer(self.values)])
        buffers = [None, pa.py_buffer(self.offsets)]
        return pl.Series(pa.Array.from_buffers(pa.large_list(kind), len(self.offsets) - 1, buffers, children=[values]))

    @property
    def lengths(self) -> Integers:
        return np.diff(self.offsets)

    def where(self, is_kept: NDArray[np.bool_]) -> "Lists":
        kept = np.flatnonzero(is_kept)
        return Lists(self.values.take(kept), np.searchsorted(kept, self.offsets))

    def sorted(self) -> "Lists":
        """Lists of similar length are padded to the rows of one table, which sorts several times faster."""
        lengths, ordered = self.lengths, np.empty_like(self.values)
        _, sizes = np.frexp(lengths)
        for size in (classes := np.unique(sizes)):
            places = np.repeat(sizes == size, lengths) if len(classes) > 1 else slice(None)
            own = lengths[sizes == size].astype(np.int32)
            is_value = np.arange(own.max(), dtype=np.int32) < own[:, None]
            table = np.full(is_value.shape, np.iinfo(ordered.dtype).max, ordered.dtype)
            table[is_value] = self.values[places]
            table.sort()
            ordered[places] = table[is_value]
        return Lists(ordered, self.offsets)

    def blocks(self) -> Iterator["Lists"]:
        """Of the lists that are not empty."""
        offsets = self.offsets[np.append(self.lengths > 0, True)]
        cuts = np.unique(np.searchsorted(offsets, [*range(0, len(self.values), _BLOCK_VALUES), len(self.values)]))
        for first, last in pairwise(cuts):
            yield Lists(self.values[offsets[first] : offsets[last]], offsets[first : last + 1] - offsets[first])

    def rewritten(self, rewrite: Callable[["Lists"], "Lists"], dtype: type[np.integer[Any]]) -> "Lists":
        blocks, lengths = [rewrite(block) for block in self.blocks()], self.lengths
        if blocks:
            lengths[lengths > 0] = np.concatenate([block.lengths for block in blocks])
        return Lists(np.concatenate([np.empty(0, dtype), *(block.values for block in blocks)]), running_total(lengths))


def rows_with_values(members: pl.Series, values: pl.Series) -> Lists:
    """Of each group's row numbers, those at which a value is not missing."""
    rows = Lists.of(members)
    return rows.where(values.is_not_null().to_numpy().take(rows.values)) if values.has_nulls() else rows


def running_total(counts: Integers) -> Integers:
    """From 0, so it is one longer."""
    total = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=total[1:])
    return total
