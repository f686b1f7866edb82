"""A last line that was collected while it was being written, and has gone on since."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from lifecycle_pipeline.actions.collecting.batch import BatchFilter
from lifecycle_pipeline.actions.collecting.changes import HELD, Changes
from lifecycle_pipeline.actions.collecting.delivered import Delivered
from lifecycle_pipeline.actions.collecting.overlap import AGED
from lifecycle_pipeline.actions.collecting.stored_rows import StoredRows
from lifecycle_pipeline.actions.collecting.summarised_matches import within_summaries
from lifecycle_pipeline.model.advice import Action, Advice
from lifecycle_pipeline.model.dtypes import time_span, with_all_columns
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.input import Overlap
from lifecycle_pipeline.reading.chunk import Reader, RejectKind
from lifecycle_pipeline.reading.conversion import Conversion
from lifecycle_pipeline.reading.typed import Typed
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.batches import Receipt
from lifecycle_pipeline.store.rejected import read_rejected, remove_rejected
from lifecycle_pipeline.store.segments.files import BATCH


@dataclass
class CutLine(BatchFilter):
    stored: StoredRows
    changes: Changes
    choice: Overlap
    earlier: Receipt  # the batch that took its start
    line: int
    cut_reader: Reader  # of that start alone
    can_wait = False
    _is_seen = False
    _whole_time: int | None = None

    def sift(self, typed: Typed) -> Typed:
        if self._is_seen or not (is_whole := typed.lines == self.line).any():
            return typed
        self._is_seen, dataset = True, self.stored.dataset
        whole = self._in_full(typed.rows.filter(is_whole))
        if (cut := self._cut) is None:
            return typed
        if (held := self._held(cut)) is not None:
            fixed = [each.id for each in (*dataset.identity, dataset.time)] * bool(dataset.definition.keys)
            (self._whole_time, _), (cut_time, _) = (time_span(each, dataset.time) for each in (whole, cut))
            if self._whole_time < cut_time or not whole[fixed].equals(cut[fixed]):
                raise self._refusal("now has another time or identity", self._taking_back)
            if self.changes.sparing_held(typed.only(is_whole.arg_true()), held).rejected.height:
                self._whole_time = None
                return typed.rejecting(is_whole, HELD, kind=RejectKind.NOT_COMPARABLE)
            self.changes.complete(held.drop(BATCH).with_columns(whole), held)
        elif self._held(whole) is None and not self._as_delivered(whole).equals(self._as_delivered(cut)):
            if not self._has_aged(cut) or self.choice == "keep":
                return typed
            if self.choice == "skip":
                return typed.rejecting(is_whole, AGED, kind=RejectKind.NOT_COMPARABLE)
            advice = ("Choose ", Action(overlap="skip"), " to leave it so. To mend it, first remove its time with ")
            raise self._refusal("has aged with that value", (*advice, Action("erase", dataset=dataset.name), "."))
        return typed.skipping(is_whole)

    def finish(self) -> None:
        if not self._is_seen and self._cut is not None and self._held(self._cut) is not None:
            raise self._refusal("cannot be read, or is left out, now that it is whole", self._taking_back)

    def commit(self, batch: int) -> None:
        store = self.stored.store
        for file, is_cut in self._rejected_start().items():
            remove_rejected(store, self.stored.dataset, file, is_cut)
            catalog.batches.count(store, self.earlier.id, 0, -int(is_cut.sum()))
        if self._whole_time is not None and self.stored.dataset.definition.keys:
            # The start may have been a whole record after all, which may be sent again.
            catalog.batches.mark_overruled(store, self.earlier.id)
        if self._whole_time is not None and self.earlier.earliest is not None and self.earlier.latest is not None:
            catalog.batches.set_span(
                store, self.earlier.id, self.earlier.earliest, max(self.earlier.latest, self._whole_time)
            )
            catalog.field_sets.widen(store, self.earlier.id, self._whole_time, self._whole_time)

    @cached_property
    def _cut(self) -> pl.DataFrame | None:
        """The row that its start was taken for."""
        pieces, derivation = Conversion(self.stored.dataset, self.cut_reader, tolerant=True), self.stored.derivation
        taken = (derivation.applied_to(each) if derivation else each for each in pieces)
        rows = [each.rows for each in taken if each.rows.height]
        return self._in_full(rows[-1].tail(1)) if rows and not self._rejected_start() else None

    def _rejected_start(self) -> dict[str, pl.Series]:
        store, dataset = self.stored.store, self.stored.dataset
        files = (each.file for each in catalog.rejected_files.listed(store, dataset, self.earlier.id))
        lines = {file: read_rejected(store, dataset, file)["line"].ge(self.line).fill_null(False) for file in files}
        return {file: is_cut for file, is_cut in lines.items() if is_cut.any()}

    def _in_full(self, row: pl.DataFrame) -> pl.DataFrame:
        columns = list(self.stored.dataset.columns.values())
        return with_all_columns(row, columns).select(column.id for column in columns)

    def _as_delivered(self, row: pl.DataFrame) -> pl.DataFrame:
        """An expression may have changed since the start was taken."""
        return row.drop(self.stored.dataset.columns[name].id for name in self.stored.dataset.definition.expressions)

    def _held(self, row: pl.DataFrame) -> pl.DataFrame | None:
        """A line may have been cut more than once, so the row may be of any batch of its file."""
        batches = [each.id for each in catalog.batches.of_same_file(self.stored.store, self.earlier.id)]
        for segment in self.stored.segments(*time_span(row, self.stored.dataset.time)):
            own = self.stored.rows(segment).filter(pl.col(BATCH).is_in(batches))
            if (found := own.join(row, on=self._as_delivered(row).columns, how="semi", nulls_equal=True)).height:
                return found.sort(BATCH).tail(1)
        return None

    def _has_aged(self, row: pl.DataFrame) -> bool:
        store, dataset = self.stored.store, self.stored.dataset
        is_deleted = time_span(row, dataset.time)[0] < catalog.deletions.until(store, dataset, ["rule"])
        return is_deleted or bool(within_summaries(self.stored, Delivered(dataset, row), np.ones(1, bool))[0])

    @property
    def _taking_back(self) -> Advice:
        return (
            "Run ",
            Action("retract", dataset=self.stored.dataset.name, batch=self.earlier.id),
            ", and collect it again.",
        )

    def _refusal(self, why: str, advice: Advice) -> InputError:
        return InputError(
            f"Its line {self.line:,} was cut short when batch {self.earlier.id} took it, and {why}.", advice
        )
