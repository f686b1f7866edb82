"""Whether content that was accepted before still counts as a repeat."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import get_args

import polars as pl

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.input import Overlap
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.batches import Receipt
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.record_marks import were_resent
from lifecycle_pipeline.store.segments.files import BATCH, read_segment
from lifecycle_pipeline.store.session import Collecting


def check_overlap(overlap: str | None) -> None:
    if overlap not in (None, *get_args(Overlap)):
        raise InputError(f"'{overlap}' is no choice for an overlap.", f"Choose from: {', '.join(get_args(Overlap))}.")


def span_of_file(store: Store, receipt: Receipt) -> tuple[int, int] | None:
    """The earliest and latest time of the rows that its file has brought or sent again."""
    ends = [
        end
        for each in catalog.batches.of_same_file(store, receipt.id)
        for end in (each.earliest, each.latest, *catalog.resent_records.span(store, each.id))
        if end is not None
    ]
    return (min(ends), max(ends)) if ends else None


class Standing(Enum):
    HOLDS = auto()
    LAPSED = auto()
    # Only its rows can show whether a summary still holds some of them.
    DOUBTED = auto()


@dataclass(frozen=True)
class Receipts:
    session: Collecting
    overlap: Overlap | None  # as it was chosen for this one command

    def of_content(self, receipt: Receipt, *, by_hand: bool, name: str = "", modified: int | None = None) -> Standing:
        may_correct = self._was_corrected(receipt) or self._was_overruled(receipt)
        if may_correct and (by_hand or not self._is_same_delivery(receipt, name, modified)):
            return Standing.LAPSED
        return self._after_removals(receipt) if by_hand else Standing.HOLDS

    def of_start(self, receipt: Receipt, *, by_hand: bool, name: str) -> Standing:
        """For a file that goes on after that content. A log's start stays known when a rule has deleted its rows."""
        store, dataset = self.session.store, self.session.dataset
        if self._was_corrected(receipt) and (
            name != receipt.source or catalog.batches.has_later_from(store, dataset, receipt)
        ):
            return Standing.LAPSED
        if not (by_hand and receipt.is_erased_from):
            return Standing.HOLDS
        standing, span = self._after_removals(receipt), span_of_file(store, receipt)
        is_deleted_from = span and span[0] < catalog.deletions.until(store, dataset, ["rule"])
        return Standing.HOLDS if standing is Standing.DOUBTED and is_deleted_from else standing

    @property
    def _replaces(self) -> bool:
        definition = self.session.dataset.definition
        return bool(definition.keys) or (self.overlap or definition.input.overlap) == "replace"

    def _was_overruled(self, receipt: Receipt) -> bool:
        """Unless a person asks for it, content whose time has left collected is not read again in vain."""
        store, dataset = self.session.store, self.session.dataset
        if not (receipt.was_overruled and self._replaces):
            return False
        earliest, latest = span_of_file(store, receipt) or (EARLIEST, LATEST)
        return self.overlap == "replace" or bool(catalog.segments.live(store, dataset, earliest, latest + 1))

    def _was_corrected(self, receipt: Receipt) -> bool:
        """Then the same content is no repeat: it brings the earlier values back."""
        store, dataset = self.session.store, self.session.dataset
        if not (self._replaces and catalog.resent_records.replaced_since(store, dataset, receipt.id)):
            return False
        span = span_of_file(store, receipt)
        return span is not None and catalog.resent_records.replaced_since(store, dataset, receipt.id, *span)

    def _is_same_delivery(self, receipt: Receipt, name: str, modified: int | None) -> bool:
        """A source also offers a file that has only been renamed, as in a rotation, or been given other permissions."""
        if modified is None or receipt.modified is None or modified > receipt.modified:
            return False
        if name == receipt.source:
            return not catalog.batches.has_later_from(self.session.store, self.session.dataset, receipt)
        return not ((earlier := Path(receipt.source)).exists() and earlier.stat().st_mtime_ns <= receipt.modified)

    def _after_removals(self, receipt: Receipt) -> Standing:
        store, dataset = self.session.store, self.session.dataset
        removed_until = catalog.deletions.until(store, dataset, ["rule", "unassign"])
        if not receipt.is_erased_from and (receipt.latest is None or receipt.latest >= removed_until):
            return Standing.HOLDS
        if receipt.is_erased_from and self.overlap in ("skip", "replace"):
            return Standing.LAPSED
        if receipt.latest is None and catalog.rejected_files.listed(store, dataset, receipt.id):
            return Standing.HOLDS
        batches = [each.id for each in catalog.batches.of_same_file(store, receipt.id)]
        with self.session.keeping_files():
            is_held = self._has_rows_in_collected(batches) or any(map(self._has_resent_rows_in_collected, batches))
        return Standing.HOLDS if is_held else Standing.DOUBTED

    def _has_rows_in_collected(self, batches: list[int]) -> bool:
        store, dataset = self.session.store, self.session.dataset
        for segment in catalog.segments.live(store, dataset):
            if segment.first_batch <= max(batches) and segment.last_batch >= min(batches):
                rows = read_segment(segment, dataset.time, []).frame
                if rows.select(pl.col(BATCH).is_in(batches).any()).collect().item():
                    return True
        return False

    def _has_resent_rows_in_collected(self, batch: int) -> bool:
        """Those that it corrected or sent again are held under earlier batches."""
        store, dataset, columns = self.session.store, self.session.dataset, self.session.dataset.stored_columns
        span = catalog.resent_records.span(store, batch)
        for segment in catalog.segments.live(store, dataset, span[0], span[1] + 1) if span else ():
            stored = read_segment(segment, dataset.time, columns)
            rows = stored.frame.filter(pl.col(BATCH) < batch).select(*map(stored.values, columns), BATCH).collect()
            if rows.height and were_resent(store, dataset, rows, batch)[0].any():
                return True
        return False
