"""Copying the rows that `keep_raw` chooses, before a commit takes them from collected."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import polars as pl

from lifecycle_pipeline.engine.keeping.exports import prepare_target, remove_withdrawn, write_export
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.exports import Export
from lifecycle_pipeline.store.catalog.kept_files import Keeping
from lifecycle_pipeline.store.catalog.segments import Segment, SegmentFile
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.disk import STORAGE_ERRORS
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.kept_rows import chosen_by, write_kept
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.segments.files import read_segment
from lifecycle_pipeline.store.session import Changing

# Each segment, with the time before which its live rows leave.
Leaving = Mapping[Segment, int]


def rows_to_keep(dataset: Dataset, leaving: Leaving, now: int) -> Iterator[tuple[str, pl.DataFrame]]:
    """A segment's rows at a time, with the entry that chooses them. Plans count what cycles write."""
    definition, columns = dataset.definition, list(dataset.columns.values())
    cutoffs = {name: entry.cutoff(now, definition.timezone) for name, entry in definition.keep_raw.items()}

    def chosen(segment: Segment) -> Iterator[tuple[str, pl.DataFrame]]:
        rows = read_segment(segment, dataset.time, columns, end=leaving[segment]).plain(columns).collect()
        for name, entry in definition.keep_raw.items():
            young = rows.filter(instants(dataset.time) >= cutoffs[name])
            if (own := young.filter(chosen_by(dataset, entry, young))).height:
                yield name, own

    for found in in_parallel(lambda segment: list(chosen(segment)), leaving if cutoffs else ()):
        yield from found


class Copies:
    """They count for nothing until a commit has recorded them."""

    def __init__(self, store: Store, dataset: Dataset) -> None:
        self._store, self._dataset = store, dataset
        self._files: list[tuple[str, SegmentFile]] = []
        self._exports: list[Export] = []

    def write(self, leaving: Leaving) -> None:
        dataset, waiting = self._dataset, dict[str, list[pl.DataFrame]]()
        for name, rows in rows_to_keep(dataset, leaving, self._store.now()):
            waiting.setdefault(name, []).append(rows)
            while sum(each.height for pieces in waiting.values() for each in pieces) >= dataset.rows_per_segment:
                fullest = max(waiting, key=lambda name: sum(map(len, waiting[name])))
                self._write(fullest, pl.concat(waiting.pop(fullest)))
        for name, pieces in waiting.items():
            self._write(name, pl.concat(pieces))

    def _write(self, name: str, rows: pl.DataFrame) -> None:
        store, dataset = self._store, self._dataset
        if not (target := dataset.definition.keep_raw[name].to):
            self._files.append((name, write_kept(store, dataset, rows)))
            return
        if all(each.target != target for each in self._exports):
            prepare_target(store, dataset, target)
        names = {column.id: column.name for column in dataset.columns.values()}
        self._exports.append(write_export(store, dataset, name, target, rows, names))

    def record(self, commit: Commit) -> None:
        holds = tuple(self._dataset.definition.holds)
        for name, file in self._files:
            catalog.kept_files.add(commit.ledger, self._dataset, Keeping(name, commit.id, holds), file)
        for export in self._exports:
            catalog.exports.set_commit(commit.ledger, export, commit.id)
        commit.has_kept_rows = True


@contextmanager
def keeping(session: Changing, leaving: Leaving) -> Iterator[Copies]:
    """Around the commit that takes these rows, which must `record` the copies."""
    store, dataset = session.store, session.dataset
    if not dataset.definition.keep_raw:
        yield Copies(store, dataset)
        return
    # Loaded after the segments were listed, so it has every field that they have.
    copies = Copies(store, catalog.definitions.load_dataset(store, dataset.name))
    try:
        copies.write(leaving)
        yield copies
    except Exception:
        with suppress(LifecycleError, *STORAGE_ERRORS):
            remove_withdrawn(store, dataset)
        raise
