"""Rows of a file that an earlier batch has delivered already."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lifecycle_pipeline.actions.collecting.batch import BatchFilter, ReadAgain, instants_in
from lifecycle_pipeline.actions.collecting.held_rows import Hashes, Held, Used, row_hashes
from lifecycle_pipeline.engine.row_marks import marks_of
from lifecycle_pipeline.model.calendar import before
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.periods import HOUR
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.reading.chunk import RejectKind
from lifecycle_pipeline.reading.typed import Typed
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.row_marks import Mark
from lifecycle_pipeline.store.home import Store

_NOT_COMPARABLE = "it may repeat a row of an earlier file, whose rows have aged"
_MARKS_PER_CHUNK = 8
_ROWS_PER_HOURLY_MARK = 64
_SAMPLED_FOR_HOURS = 31
_ADVICE = "Set input.overlap to skip to take only the new rows, or to keep if the equal rows are real."


class Overlap(BatchFilter):
    """`own_batches` took the start of this file, so a row that equals one of theirs is real.

    `aged_batches` are earlier files that this one is known to overlap where their rows have aged.
    """

    def __init__(
        self, store: Store, dataset: Dataset, held: Held, own_batches: frozenset[int], aged_batches: frozenset[int]
    ) -> None:
        self._own_batches = own_batches
        self._store = store
        self._dataset = dataset
        self._held = held
        self._policy = "keep" if dataset.definition.keys else dataset.definition.input.overlap
        self._aged_batches = aged_batches
        self._key_ids = [key.id for key in dataset.layout("all").keys]
        self._found: set[int] = set()
        self._used: dict[tuple[int, int], Used] = {}
        self._marks: list[Mark] = []
        self._marked_hours = np.empty(0, np.int64)
        self._hashes: list[Hashes] = []
        self._repeated = self._incomparable = self._rows = 0
        self._repeated_batches: set[int] = set()
        self._compared = False
        self._state = self._ledger_state()

    def _ledger_state(self) -> tuple[int, int]:
        """The last commit, and the time before which rows may have left collected."""
        with self._store.transaction(read_only=True):
            commit = catalog.datasets.state(self._store, self._dataset).last_commit
            cutoff, as_of = catalog.cycles.furthest(self._store, self._dataset)
        if not self._dataset.rules:
            return commit, LATEST if commit else EARLIEST
        # A cycle that is under way, or was killed, has not recorded its cutoffs.
        age, zone = self._dataset.rules[0].older_than, self._dataset.definition.timezone
        return commit, max(
            EARLIEST if cutoff is None else cutoff, EARLIEST if as_of is None else before(as_of, age, zone)
        )

    def sift(self, typed: Typed) -> Typed:
        times = instants_in(typed.rows, self._dataset)
        marked = self._to_mark(times)
        self._marks += marks_of(typed.rows[marked], times[marked].tolist(), self._key_ids)
        self._rows += len(times)
        if self._policy == "keep":
            return typed
        repeated = self._still_held(typed.rows, times)
        self._repeated += int(repeated.sum())
        old = ~repeated & (times < self._state[1])
        if old.any():
            self._look_for_marks(typed.rows.filter(old), times[old])
            old &= self._in_aged_batches(times)
            self._incomparable += int(old.sum())
        if repeated.any() or old.any():
            return typed.skipping(pl.Series(repeated)).rejecting(
                pl.Series(old[~repeated]), _NOT_COMPARABLE, kind=RejectKind.NOT_COMPARABLE
            )
        return typed

    def _to_mark(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        """An excerpt is a stretch of lines or of time. Sparse rows get fewer marks, as these outlast the rows."""
        step = len(times) // _MARKS_PER_CHUNK + 1
        marked = {int(times.argmin()), int(times.argmax()), *range(0, len(times), step)}
        if step > _ROWS_PER_HOURLY_MARK:
            hours, firsts = np.unique(times[::_SAMPLED_FOR_HOURS] // HOUR, return_index=True)
            new = np.flatnonzero(~np.isin(hours, self._marked_hours))
            new = new[:: len(new) * _ROWS_PER_HOURLY_MARK // len(times) + 1]
            self._marked_hours = np.append(self._marked_hours, hours[new])
            marked.update((firsts[new] * _SAMPLED_FOR_HOURS).tolist())
        return np.array(sorted(marked))

    def _still_held(self, rows: pl.DataFrame, times: NDArray[np.int64]) -> NDArray[np.bool_]:
        repeated, hashes, order = np.zeros(rows.height, bool), None, None
        if self._held.waiting:
            self._hashes.append(hashes := row_hashes(rows, self._dataset))
            if not self._held.waiting.isdisjoint(hashes.tolist()):
                raise ReadAgain
        for segment, held in self._held.between(self._dataset, int(times.min()), int(times.max()), self._own_batches):
            self._compared = True
            hashes = row_hashes(rows, self._dataset) if hashes is None else hashes
            order = np.argsort(hashes, kind="stable") if order is None else order[~repeated[order]]
            wanted = hashes[order]
            used = self._used.setdefault((segment.id, len(held)), Used(np.zeros(len(held) // 8 + 1, np.uint8)))
            matched = used.match(held, wanted, np.arange(len(wanted)) - np.searchsorted(wanted, wanted))
            repeated[order[matched]] = True
            if matched.any() and segment.first_batch == segment.last_batch:
                self._repeated_batches.add(segment.first_batch)
        return repeated

    def _look_for_marks(self, rows: pl.DataFrame, times: NDArray[np.int64]) -> None:
        marked = np.isin(
            times, catalog.row_marks.instants(self._store, self._dataset, int(times.min()), int(times.max()))
        )
        if marked.any():
            marks = marks_of(rows.filter(marked), times[marked].tolist())
            self._found |= set(catalog.row_marks.batches_with(self._store, self._dataset, marks)) - self._own_batches

    def _in_aged_batches(self, times: NDArray[np.int64]) -> NDArray[np.bool_]:
        inside = np.zeros(len(times), bool)
        for batch in self._aged_batches:
            earliest, latest = catalog.row_marks.span(self._store, batch)
            inside |= (times >= earliest) & (times <= latest) if earliest is not None and latest is not None else False
        return inside

    def finish(self) -> None:
        if self._policy == "keep":
            return
        if self._found - self._aged_batches or self._missed_a_move():
            raise ReadAgain(frozenset(self._found))
        if self._policy == "refuse" and (self._repeated or self._incomparable):
            said = []
            if self._repeated:
                said.append(f"{self._repeated:,} of its {counted(self._rows, 'row')} repeat collected ones")
            if self._incomparable:
                said.append(f"up to {counted(self._incomparable, 'row')} repeat ones that have aged")
            batches = ", ".join(map(str, sorted(self._repeated_batches | self._aged_batches)[:10]))
            earlier = f"batch {batches}" if batches else "earlier files"
            raise InputError(f"It overlaps {earlier}: {', and '.join(said)}.", _ADVICE)

    def _missed_a_move(self) -> bool:
        """Rows that a cycle took meanwhile may have been compared neither as held nor as aged."""
        if (state := self._ledger_state()) == self._state:
            return False
        return any(mark.instant < state[1] for mark in self._marks) and (self._compared or state[1] != self._state[1])

    def wait(self, frames: tuple[pl.DataFrame, ...]) -> None:
        for hashes in self._hashes or (row_hashes(rows, self._dataset) for rows in frames):
            self._held.waiting.update(hashes.tolist())

    def commit(self, batch: int) -> None:
        catalog.row_marks.add(self._store, self._dataset, batch, self._marks)
