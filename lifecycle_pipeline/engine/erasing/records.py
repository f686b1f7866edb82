"""Letting erased rows be collected again, and no others: a summary that keeps its total still counts them."""

import polars as pl

from lifecycle_pipeline.engine.erasing.selection import Selection
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.store import aged_records, catalog
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.segments.files import BATCH


class ErasedRecords:
    def __init__(self, selection: Selection) -> None:
        self._selection, self._dataset = selection, selection.dataset
        self._start = max(
            [
                selection.start,
                EARLIEST,
                *map(selection.blind_until, (*self._dataset.children, *self._dataset.history_tables)),
            ]
        )
        self._still_counted: list[pl.DataFrame] = []

    def add(self, erased: pl.DataFrame, segment: Segment) -> None:
        dataset, selection, time = self._dataset, self._selection, instants(self._dataset.time)
        if not dataset.definition.keys:
            return
        is_counted = time < min(self._start, segment.live_from)
        for table in dataset.history_tables:
            pending = selection.snapshot.histories[table.name].pending or ()
            is_loaded = pl.col(BATCH) < max((each.first_batch for each in pending), default=0)
            is_counted |= is_loaded & (time < selection.blind_until(table))
        self._still_counted.append(
            erased.filter(is_counted).select(each.id for each in (*dataset.identity, dataset.time))
        )

    def settle(self) -> None:
        """Before the commit."""
        for rows in self._still_counted:
            aged_records.remember(self._selection.snapshot.store, self._dataset, rows)

    def forget(self, commit: Commit) -> None:
        selection, dataset = self._selection, self._dataset
        catalog.batches.mark_erased_from(commit.ledger, dataset, selection.start, selection.end)
        if dataset.definition.keys:
            erased = [self._start, selection.end, bool(selection.where)]
            catalog.erasures.add(commit.ledger, dataset, republish=True, records=erased)
