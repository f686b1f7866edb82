"""The rows in collected as hashes, to compare a file with."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lifecycle_pipeline.model.dtypes import dtype_of
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.segments.files import BATCH, read_segment
from lifecycle_pipeline.store.session import Collecting

_HASHES_IN_MEMORY = 8_000_000

Hashes = NDArray[np.uint64]


def row_hashes(rows: pl.DataFrame, dataset: Dataset) -> Hashes:
    """For this process only: Polars' hash may change with its version."""
    columns = {
        each.name: each.cast(pl.String) if each.dtype == pl.Categorical else each for each in rows.iter_columns()
    }
    every = [
        columns[column.id]
        if column.id in columns
        else pl.Series(column.id, [None], dtype_of(column)).new_from_index(0, rows.height)
        for column in dataset.columns.values()
    ]
    return pl.DataFrame(every).hash_rows().to_numpy()


class Held:
    """The sorted hashes of collected rows, kept from one file to the next. Beyond a budget they go to disk."""

    def __init__(self, session: Collecting, waiting: set[int]) -> None:
        self._session, self._store = session, session.store
        self._hashes: dict[tuple[int, ...], Hashes] = {}
        self._in_memory = 0
        # Of the small files that are read and not committed yet.
        self.waiting = waiting

    def between(
        self, dataset: Dataset, earliest: int, latest: int, but: frozenset[int]
    ) -> Iterator[tuple[Segment, Hashes]]:
        """Without the rows of the batches in `but`."""
        if not catalog.segments.live(self._store, dataset, earliest, latest + 1):
            return
        with self._session.keeping_files():
            for segment in catalog.segments.live(self._store, dataset, earliest, latest + 1):
                left_out = sorted(batch for batch in but if segment.first_batch <= batch <= segment.last_batch)
                if len(left_out) > segment.last_batch - segment.first_batch:
                    continue
                key = (segment.id, segment.live_from, segment.live_rows, dataset.newest_field, *left_out)
                if key not in self._hashes:
                    self._hashes[key] = self._read(dataset, segment, left_out)
                if len(self._hashes[key]):
                    yield segment, self._hashes[key]

    def _read(self, dataset: Dataset, segment: Segment, left_out: list[int]) -> Hashes:
        columns = list(dataset.columns.values())
        rows = read_segment(segment, dataset.time, columns)
        rows = replace(rows, frame=rows.frame.filter(~pl.col(BATCH).is_in(left_out))) if left_out else rows
        hashes = np.sort(row_hashes(rows.plain(columns).collect(), dataset))
        self._in_memory += len(hashes)
        if self._in_memory <= _HASHES_IN_MEMORY or not len(hashes):
            return hashes
        with self._store.scratch_file() as file:
            hashes.tofile(file)
            return np.memmap(file, np.uint64, "r")


@dataclass
class Used:
    """Which of a segment's rows have been matched. Each stands for one row of the file, however many are equal."""

    bits: NDArray[np.uint8]

    def match(self, held: Hashes, wanted: Hashes, rank: NDArray[np.int64]) -> NDArray[np.bool_]:
        """`wanted` is sorted, and `rank` counts the equal ones before each."""
        first = np.searchsorted(held, wanted)
        if not (held[np.minimum(first, len(held) - 1)] == wanted).any():
            return np.zeros(len(wanted), bool)
        used = np.unpackbits(self.bits, count=len(held))
        used_before, last = (
            np.concatenate([[0], np.cumsum(used, dtype=np.int32)]),
            np.searchsorted(held, wanted, "right"),
        )
        at = first + used_before[last] - used_before[first] + rank
        used[at[matched := at < last]] = 1
        self.bits = np.packbits(used)
        return np.asarray(matched)
