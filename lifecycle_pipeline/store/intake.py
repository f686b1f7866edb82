"""Accepting a batch: its files are synced first, then one catalog transaction makes all of it count."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import polars as pl

from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.segments import SegmentFile
from lifecycle_pipeline.store.files import make_folder, sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.paths import segment_folder
from lifecycle_pipeline.store.rejected import write_rejected
from lifecycle_pipeline.store.segments.files import write_segment
from lifecycle_pipeline.store.session import Collecting

_IN_RECEIPT = ("source", "content_hash", "rows", "earliest", "latest", "was_judged", "modified")


@dataclass(frozen=True)
class Entry:
    """What a receipt is written from."""

    source: str
    content_hash: str
    rows: int
    earliest: int | None
    latest: int | None
    rejected_files: Mapping[str, int]
    header: str = ""
    fields: Collection[str] = ()
    was_judged: bool = False
    modified: int | None = None


class Intake:
    """The files of one batch, or of several small ones that share a segment and a commit."""

    def __init__(self, store: Store, dataset: Dataset, *, briefly: bool = False) -> None:
        self._store, self._briefly = store, briefly
        self._dataset = dataset
        self._segments: list[SegmentFile] = []
        self._synced = 0
        self.unlisted: list[Path] = []

    def add(self, frames: Iterable[pl.DataFrame]) -> None:
        """Takes typed rows with columns named by field id. A field without values may be left out.

        Rows of several batches have a column `_batch`, with their entry's place in the list that `accept` gets.
        """
        folder = segment_folder(self._store, self._dataset)
        make_folder(folder)

        def write(rows: pl.DataFrame) -> SegmentFile:
            file = write_segment(folder, self._dataset, rows, briefly=self._briefly)
            self.unlisted.append(folder / file.file)
            return file

        pieces = _recut(frames, self._dataset)
        # Starting threads would take longer than writing a small batch.
        first = list(islice(pieces, 1))
        if not first or first[0].height < self._dataset.rows_per_segment // 2:
            self._segments += map(write, first)
            return
        import pyarrow

        self._segments += in_parallel(write, chain(iter(first), pieces))
        # Arrow would keep some hundred megabytes, which neither Polars nor DuckDB can use.
        pyarrow.default_memory_pool().release_unused()

    def reject(self, rows: pl.DataFrame) -> dict[str, int]:
        """Takes unreadable rows, with the columns line, reason, text and kind. Returns their file, for an entry."""
        if rows.is_empty():
            return {}
        self.unlisted.append(path := write_rejected(self._store, self._dataset, rows))
        return {path.name: rows.height}

    def take_over(self, other: "Intake", names: Collection[str]) -> None:
        """These of the other's files now last or go with this one."""
        self.unlisted += [path for path in other.unlisted if path.name in names]
        other.unlisted = [path for path in other.unlisted if path.name not in names]

    def sync(self) -> None:
        """`accept` does this too. Called before a transaction, it keeps that short."""
        for folder in {path.parent for path in self.unlisted[self._synced :]}:
            sync_folder(folder)
        self._synced = len(self.unlisted)

    def accept(self, entries: Sequence[Entry]) -> list[int]:
        """Returns the batches' ids. Call it in the transaction that found no receipt for any of them."""
        store, dataset = self._store, self._dataset
        rows = sum(entry.rows for entry in entries)
        assert store.catalog.in_transaction
        assert rows == sum(file.rows for file in self._segments)
        self.sync()
        self._check_definition_holds()
        batches = []
        for entry in entries:
            receipt = {name: getattr(entry, name) for name in _IN_RECEIPT}
            if entry.earliest is not None and entry.latest is not None:
                receipt["field_set"] = catalog.field_sets.add(
                    store, dataset, entry.fields, entry.earliest, entry.latest
                )
            batches.append(
                batch := catalog.batches.add(store, dataset, rejected=sum(entry.rejected_files.values()), **receipt)
            )
            for name, count in entry.rejected_files.items():
                catalog.rejected_files.add(store, dataset, batch, name, count, entry.header)
        for file in self._segments:
            catalog.segments.add(store, dataset, file, batches[0], batches[-1])
        catalog.datasets.count_accepted(store, dataset, rows)
        catalog.statistics.record_levels(store, dataset)
        # Whether a failed commit took effect is not always known, so from here on only clean-up removes them.
        self.unlisted.clear()
        return batches

    def _check_definition_holds(self) -> None:
        read_as, current = self._dataset, catalog.definitions.load_dataset(self._store, self._dataset.name)
        types = {column.id: (column.type, column.scale) for column in current.columns.values()}
        kept = all(types.get(c.id, (c.type, c.scale)) == (c.type, c.scale) for c in read_as.columns.values())
        was, now = (
            {each.columns[name].id: text for name, text in each.definition.expressions.items()}
            for each in (read_as, current)
        )
        kept &= all(was.get(c.id) == now.get(c.id) for c in read_as.columns.values() if c.id in types)
        if not kept or (current.id, current.time.id) != (read_as.id, read_as.time.id):
            raise RefusedError(f"The fields of '{read_as.name}' changed while the rows were read.", "Collect again.")


@contextmanager
def intake(session: Collecting, dataset: Dataset) -> Iterator[Intake]:
    """Unless they are accepted, its files are removed again."""
    with session.keeping_files():
        batch = Intake(session.store, dataset, briefly=session.is_one_of_many)
        try:
            yield batch
        finally:
            for path in batch.unlisted:
                path.unlink(missing_ok=True)


def _recut(frames: Iterable[pl.DataFrame], dataset: Dataset) -> Iterator[pl.DataFrame]:
    size, waiting = dataset.rows_per_segment, list[pl.DataFrame]()
    for frame in frames:
        waiting.append(frame)
        while sum(part.height for part in waiting) > size:
            rows = pl.concat(waiting, how="diagonal_relaxed")
            cut = _between_buckets(rows.head(size + 1), dataset)
            yield rows.head(cut)
            waiting = [rows.slice(cut)]
    if any(part.height for part in waiting):
        yield pl.concat(waiting, how="diagonal_relaxed")


def _between_buckets(rows: pl.DataFrame, dataset: Dataset) -> int:
    """Where the last row's bucket starts, if rows are in order of time. Segments cut there need no merging later."""
    size = rows.height - 1
    if not dataset.children:
        return size
    times = rows.select(instants(dataset.time)).to_series()
    start = dataset.children[0].calendar.start(times[size])
    cut = bisect_left(range(size), start, key=times.item)
    return cut if cut >= size // 2 and times[0] <= times[cut // 2] <= times[cut - 1] else size
