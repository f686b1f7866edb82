"""What a batch does to stored rows: it replaces some, and sends others again."""

from contextlib import ExitStack
from functools import cached_property
from io import SEEK_END, BytesIO
from typing import IO

import polars as pl

from lifecycle_pipeline.actions.collecting.batch import BatchFilter, ReadAgain
from lifecycle_pipeline.model.dtypes import time_span
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.typed import Typed
from lifecycle_pipeline.store import catalog, record_marks
from lifecycle_pipeline.store.catalog.resent_records import Resent
from lifecycle_pipeline.store.corrections import IS_COMPLETION, WAS
from lifecycle_pipeline.store.home import Store

HELD = "it would replace a row that is under a hold"


class Changes(BatchFilter):
    """Other filters add to it. The changes are stored with the receipt, and applied when the dataset is free."""

    def __init__(self, store: Store, dataset: Dataset, files: ExitStack) -> None:
        self._store, self._dataset, self._files = store, dataset, files
        self._judged_at = catalog.datasets.state(store, dataset).last_commit
        self._corrections: list[tuple[int, int, int]] = []  # each piece's earliest time, and its place in the file
        self._resent: list[Resent] = []

    def sparing_held(self, typed: Typed, stored: pl.DataFrame) -> Typed:
        """Rejects each row whose stored one is held."""
        if not self._dataset.definition.holds:
            return typed
        from lifecycle_pipeline.store.kept_rows import are_held

        return typed.rejecting(held, HELD) if (held := are_held(self._dataset, stored)).any() else typed

    def replace(self, rows: pl.DataFrame, stored: pl.DataFrame | None = None) -> None:
        """Without the stored rows, these are keyed records."""
        self._set_aside(rows if stored is None else rows.with_columns(stored.to_struct(WAS)))
        self._resent.append(record_marks.resent(self._dataset, rows, has_replaced=True))

    def complete(self, row: pl.DataFrame, stored: pl.DataFrame) -> None:
        """The stored row is the start of this one's line."""
        self._set_aside(row.with_columns(stored.to_struct(WAS), pl.lit(True).alias(IS_COMPLETION)), stored)

    def note_equal(self, stored: pl.DataFrame) -> None:
        if stored.height:
            self._resent.append(record_marks.resent(self._dataset, stored, has_replaced=False))

    def _set_aside(self, rows: pl.DataFrame, earliest: pl.DataFrame | None = None) -> None:
        rows.write_parquet(content := BytesIO())
        offset, (first, _) = (
            self._file.seek(0, SEEK_END),
            time_span(rows if earliest is None else earliest, self._dataset.time),
        )
        self._corrections.append((first, offset, self._file.write(content.getbuffer())))
        self.replacing += rows.height
        self.can_wait = False

    @cached_property
    def _file(self) -> IO[bytes]:
        return self._files.enter_context(self._store.scratch_file())

    def check(self) -> None:
        """A correction is acknowledged only if no commit can have taken its row since it was judged."""
        if self._corrections:
            state = catalog.datasets.state(self._store, self._dataset)
            if state.commit_pending or state.last_commit != self._judged_at:
                raise ReadAgain
            if (
                catalog.definitions.load_dataset(self._store, self._dataset.name).definition.holds
                != self._dataset.definition.holds
            ):
                raise RefusedError(
                    f"The holds of '{self._dataset.name}' changed while the rows were read.", "Collect again."
                )

    def commit(self, batch: int) -> None:
        for earliest, offset, size in self._corrections:
            self._file.seek(offset)
            catalog.corrections.add(self._store, self._dataset, batch, earliest, self._file.read(size))
        for each in self._resent:
            catalog.resent_records.add(self._store, self._dataset, batch, each)
