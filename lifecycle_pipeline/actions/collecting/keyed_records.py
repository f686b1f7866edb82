"""Collecting for a dataset with `keys`: each record is new, a repeat, a change, or too late to change."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from io import SEEK_END
from typing import IO, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lifecycle_pipeline.actions.collecting.batch import BatchFilter, RepeatError
from lifecycle_pipeline.actions.collecting.changes import HELD, Changes
from lifecycle_pipeline.model.dtypes import instants, time_span, with_all_columns
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.layout import NANOSECONDS
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.nanoseconds import nanoseconds
from lifecycle_pipeline.reading.typed import Typed
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.aged_records import have_aged
from lifecycle_pipeline.store.corrections import TOO_LATE
from lifecycle_pipeline.store.segments.files import read_segment
from lifecycle_pipeline.store.session import Collecting

_ROWS_IN_MEMORY = 2_000_000
# Stand in for the hash of a record's content.
_UNKNOWN, _RETIRED = 0, 1
# Set in that hash of a known record that a hold chooses. It is no part of the content.
_HOLD_BIT = np.uint64(1 << 63)
_MAYBE_OLDER = "the collected record with these keys and this time may be newer; to replace it, send this one anew"


@dataclass(frozen=True)
class _Versions:
    """Two rows of hashes: of some records' identities, in rising order, and of their contents."""

    hashes: Callable[[], NDArray[np.uint64]]
    earliest: int
    latest: int

    @classmethod
    def of(cls, dataset: Dataset, rows: pl.DataFrame, retired_before: int | None = None) -> Self:
        times = rows.select(instants(dataset.time)).to_series().to_numpy()
        identities, contents = _hashes(dataset, rows)
        if dataset.definition.holds:
            from lifecycle_pipeline.store.kept_rows import are_held

            contents[are_held(dataset, rows).to_numpy()] |= _HOLD_BIT
        if retired_before is not None:
            contents[times < retired_before] = _RETIRED
        order = np.argsort(identities)
        hashes = np.stack([identities[order], contents[order]])
        return cls(lambda: hashes, int(times.min()), int(times.max()))

    def tell(self, identities: NDArray[np.uint64], contents: NDArray[np.uint64]) -> None:
        """Overwrites the contents of those that it knows. It is far quicker if `identities` rise."""
        own_identities, own_contents = self.hashes()
        at = np.minimum(np.searchsorted(own_identities, identities), len(own_identities) - 1)
        known = own_identities[at] == identities
        contents[known] = own_contents[at[known]]


def _hashes(dataset: Dataset, rows: pl.DataFrame) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    rows = with_all_columns(rows, dataset.stored_columns)
    derived = dataset.definition.expressions
    delivered = [column for name, column in dataset.columns.items() if name not in derived]
    groups = ([*dataset.identity, dataset.time, NANOSECONDS], delivered)
    identities, contents = (rows[[column.id for column in each]].hash_rows().to_numpy(writable=True) for each in groups)
    return identities, contents & ~_HOLD_BIT


class Records(ExitStack):
    """One collector's view of the records. It needs the collectors' turn."""

    def __init__(self, session: Collecting, may_replace: bool) -> None:
        super().__init__()
        self.session, self.store, self.dataset = session, session.store, session.dataset
        self.may_replace = may_replace
        self.uncommitted: list[_Versions] = []

    def batch_filter(self, changes: Changes, columns: Columns, doubted: tuple[int, int] | None) -> BatchFilter:
        """`doubted` is the span that this content had before. It is a repeat if a summary holds one of its rows."""
        return _RecordFilter(self, changes, columns, doubted)

    def stored(self, earliest: int, latest: int) -> Iterator[_Versions]:
        """Oldest first. Call it within one view of the catalog, while the session keeps files."""
        store, dataset, columns = self.store, self.dataset, self.dataset.stored_columns
        for segment in catalog.segments.listed(store, dataset, earliest, latest + 1):
            if (
                rows := read_segment(segment.whole, dataset.time, columns, earliest, latest + 1)
                .plain(columns)
                .collect()
            ).height:
                yield _Versions.of(dataset, rows, segment.live_from)
        for _, _, records in catalog.corrections.waiting(store, dataset):
            yield _Versions.of(dataset, pl.read_parquet(records))


class _RecordFilter(BatchFilter):
    def __init__(self, records: Records, changes: Changes, columns: Columns, doubted: tuple[int, int] | None) -> None:
        self._records, self._changes, self._columns, self._doubted = records, changes, columns, doubted
        self._store, self._dataset = records.store, records.dataset
        self._own: list[_Versions] = []
        self._rows = 0

    def _with_nanoseconds(self, typed: Typed) -> Typed:
        dataset, cells = self._dataset, typed.chunk.cells
        sources = self._columns.match(cells.columns).fields.get(dataset.time.name)
        if not sources or (digits := nanoseconds(cells[sources[-1]])) is None:
            return typed
        digits = digits if typed.positions is None else digits.gather(typed.positions)
        # Format 1 did not keep them, so its records are known without.
        is_kept = instants(dataset.time) > (catalog.field_sets.newest_of_format_1(self._store, dataset) or EARLIEST)
        kept = pl.when(is_kept & (digits != 0)).then(digits).alias(NANOSECONDS.id)
        return replace(typed, rows=typed.rows.with_columns(kept))

    def sift(self, typed: Typed) -> Typed:
        typed = self._with_nanoseconds(typed)
        identities, contents = _hashes(self._dataset, typed.rows)
        held, aged, is_under_hold = self._held(typed.rows, identities)
        if (barred := is_under_hold & pl.Series(held != contents)).any():
            typed = typed.rejecting(barred, HELD)
            return self.sift(typed) if typed.rows.height else typed
        wanted = pl.Series(identities).is_last_distinct() & pl.Series(held != contents)
        too_late = wanted & (pl.Series(held == _RETIRED) | (aged & pl.Series(held == _UNKNOWN)))
        changed = wanted & ~too_late & pl.Series(held != _UNKNOWN)
        if self._doubted:
            first = max(self._doubted[0], catalog.deletions.until(self._store, self._dataset, ["rule"]))
            times = typed.rows.filter(too_late).select(instants(self._dataset.time)).to_series()
            if times.is_between(first, self._doubted[1]).any():
                raise RepeatError
        if not self._records.may_replace and changed.any():
            # With their earlier versions, or one of these would be the last.
            typed = typed.rejecting(pl.Series(np.isin(identities, identities[changed.to_numpy()])), _MAYBE_OLDER)
            return self.sift(typed) if typed.rows.height else typed
        if (taken := wanted & ~too_late).any():
            self._remember(_Versions.of(self._dataset, typed.rows.filter(taken)))
        if changed.any():
            self._changes.replace(typed.rows.filter(changed))
        self._changes.note_equal(typed.rows.filter(pl.Series(held == contents)))
        left_out = ~wanted | changed
        typed = typed.skipping(left_out) if left_out.any() else typed
        return typed.rejecting(too_late.filter(~left_out), TOO_LATE) if too_late.any() else typed

    def _held(
        self, rows: pl.DataFrame, identities: NDArray[np.uint64]
    ) -> tuple[NDArray[np.uint64], pl.Series, pl.Series]:
        """The content that each record has so far, whether it is known to have aged, and whether it is under a hold."""
        store, dataset = self._store, self._dataset
        earliest, latest = time_span(rows, dataset.time)
        order = np.argsort(identities)
        rising, held = identities[order], np.full(rows.height, _UNKNOWN, np.uint64)
        with self._records.session.keeping_files(), store.transaction(read_only=True):
            for versions in self._records.stored(earliest, latest):
                versions.tell(rising, held)
            aged = have_aged(store, dataset, rows)

        def tell(of_batches: list[_Versions]) -> None:
            for versions in of_batches:
                if versions.earliest <= latest and versions.latest >= earliest:
                    versions.tell(rising, held)

        tell(self._records.uncommitted)
        # Within one batch the last version counts, and none is stored yet.
        is_under_hold = np.zeros(rows.height, bool)
        if dataset.definition.holds:
            is_under_hold[order] = held >= _HOLD_BIT
        tell(self._own)
        held[order] = held & ~_HOLD_BIT
        return held, aged, pl.Series(is_under_hold)

    def _remember(self, versions: _Versions) -> None:
        hashes = versions.hashes()
        self._rows += hashes.shape[1]
        if self._rows > _ROWS_IN_MEMORY:
            offset = self._spilled.seek(0, SEEK_END)
            hashes.tofile(self._spilled)
            # Mapped anew for each use, as the pages of a lasting map would add up in memory.
            file, shape = self._spilled, hashes.shape
            versions = replace(versions, hashes=lambda: np.memmap(file, np.uint64, "r", offset, shape))
        self._own.append(versions)

    @cached_property
    def _spilled(self) -> IO[bytes]:
        return self._records.enter_context(self._store.scratch_file())

    def wait(self, frames: tuple[pl.DataFrame, ...]) -> None:
        self._records.uncommitted += self._own

    def commit(self, batch: int) -> None:
        self._records.uncommitted.clear()
