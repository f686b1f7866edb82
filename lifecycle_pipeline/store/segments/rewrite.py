"""The one way in which segments get new files: to trim, merge, index, correct, convert or erase from them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import cast

import polars as pl

from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.layout import NANOSECONDS
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.segments import Live, Segment, SegmentFile
from lifecycle_pipeline.store.catalog.writer import Writer
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.parallel import WORKERS, in_parallel
from lifecycle_pipeline.store.segments.files import BATCH, read_segment, write_segment

# Packing holds several copies of a segment's rows.
_PACKED_AT_ONCE = 2
# Gets all rows of the segment's file, retired ones too, with every field and `_batch`. None leaves it as it is.
Edit = Callable[[pl.DataFrame, Segment], pl.DataFrame | None]


@dataclass(frozen=True)
class Rewritten:
    """It counts for nothing until it is recorded."""

    segments: Sequence[Segment]  # the first gets the file, and the others go
    file: SegmentFile | None  # None if no row stays
    # What was live before each commit that can be taken back, and last what is live now. Both before and after this.
    stages: dict[int | None, tuple[int, Live]]

    @property
    def live_rows_removed(self) -> int:
        return self._removed[None]

    @property
    def retired_rows_removed(self) -> dict[int, int]:
        """By the commit that retired them."""
        return {commit or 0: rows - later for (commit, rows), (_, later) in pairwise(self._removed.items())}

    @property
    def _removed(self) -> dict[int | None, int]:
        return {commit: before - after.live_rows for commit, (before, after) in self.stages.items()}

    @property
    def segment(self) -> Segment | None:
        """As the ledger will have it."""
        first, last = _batches(self.segments)
        kept = replace(self.segments[0].with_live(self.stages[None][1]), first_batch=first, last_batch=last)
        return replace(kept, **vars(self.file)) if self.file else None

    def save(self, store: Store) -> None:
        """For a rewrite that takes no row from any tier, and so needs no commit."""
        assert not any(self._removed.values())
        with store.transaction():
            self.record(store)

    def record(self, writer: Writer) -> None:
        catalog.segments.remove(writer, self.segments[bool(self.file) :])
        if self.file:
            segment, (first, last) = self.segments[0], _batches(self.segments)
            live = self.stages[None][1]._asdict()
            catalog.segments.update(writer, segment, first_batch=first, last_batch=last, **live, **vars(self.file))
            for commit, (_, after) in self.stages.items():
                if commit:
                    catalog.segments.save_undo_step(writer, segment, commit, after)


def _batches(segments: Sequence[Segment]) -> tuple[int, int]:
    return min(each.first_batch for each in segments), max(each.last_batch for each in segments)


def all_rows(dataset: Dataset, segment: Segment) -> pl.LazyFrame:
    """What an `Edit` gets."""
    columns = dataset.stored_columns
    rows = read_segment(segment.whole, dataset.time, columns)
    return rows.frame.select(*map(rows.values, columns), BATCH)


def rewrite(
    store: Store,
    name: str,
    groups: Sequence[Sequence[Segment]],
    edit: Edit = lambda rows, segment: rows,
    converted_to: Dataset | None = None,
    *,
    tightly: bool = False,
) -> Iterator[Rewritten]:
    """In a changing session: writes one synced file for each group. Those that are merged or converted are all live."""
    # Loaded after the segments were listed, so it has every field that they have, however new.
    stored = catalog.definitions.load_dataset(store, name)
    dataset, steps = converted_to or stored, catalog.segments.undo_steps(store, stored)

    def rewritten(group: Sequence[Segment]) -> Rewritten | None:
        segment, (first, last) = group[0], _batches(group)
        if (rows := edit(pl.concat(all_rows(stored, each) for each in group).collect(), segment)) is None:
            return None
        rows = rows.with_columns(pl.col(BATCH) - first) if last > first else rows.drop(BATCH)
        rows = rows.drop(NANOSECONDS.id) if NANOSECONDS.id in rows and not rows[NANOSECONDS.id].count() else rows
        file = (
            write_segment(segment.folder, dataset, rows.rechunk(), tightly=tightly or bool(segment.is_packed))
            if rows.height
            else None
        )
        sync_folder(segment.folder)
        if file and (converted_to or len(group) > 1):
            return Rewritten(
                group, file, {None: (sum(each.live_rows for each in group), Live(file.earliest, file.rows))}
            )
        times, stages = rows.select(instants(dataset.time)).to_series(), {}
        for commit, before in (*steps.get(segment.id, {}).items(), (None, Live(segment.live_from, segment.live_rows))):
            live = times.filter(times >= before.live_from)
            stages[commit] = (
                before.live_rows,
                Live(cast(int, live.min()) if len(live) else segment.latest + 1, len(live)),
            )
        return Rewritten(group, file, stages)

    return filter(None, in_parallel(rewritten, groups, at_once=_PACKED_AT_ONCE if tightly else WORKERS))
