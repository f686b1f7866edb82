"""Taking chosen rows out of segments for good, from what undo could bring back too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import Segment, SegmentFile, replace_file, segment_folder
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.segments import plain_rows, write_segment


@dataclass(frozen=True)
class _Stage:
    """What is left of the rows that were live until a commit, or are live now."""

    until: int | None
    live_from: int
    live_rows: int
    removed: int


@dataclass(frozen=True)
class Removal:
    segment: Segment
    file: SegmentFile | None  # None if no row stays
    stages: list[_Stage]

    @property
    def retired_rows_removed(self) -> dict[int, int]:
        """By the commit that retired them."""
        return {stage.until or 0: stage.removed - later.removed for stage, later in pairwise(self.stages)}

    def record(self, commit: Commit) -> None:
        """The caller counts the live rows as deleted or as no longer accepted."""
        *earlier, now = self.stages
        commit.set_live(self.segment, now.live_from, now.live_rows)
        if self.file is None:
            commit.record("DELETE FROM segments WHERE id = ?", self.segment.id)
            return
        commit.record(*replace_file(self.segment, self.file))
        for stage in earlier:
            commit.record(
                "UPDATE cuts SET live_from = ?, live_rows = ? WHERE segment = ? AND commit_id = ?",
                *(stage.live_from, stage.live_rows, self.segment.id, stage.until),
            )


def without(
    store: Store, dataset: Dataset, segments: Sequence[Segment], unwanted: Callable[[Segment], pl.Expr]
) -> list[Removal]:
    """Writes each segment's other rows to a new, synced file. `unwanted` gives a condition over `plain_rows`."""
    folder = segment_folder(store, dataset)
    query = "SELECT commit_id, live_from, live_rows FROM cuts WHERE segment = ? ORDER BY 1"
    cuts = {segment.id: store.rows(query, segment.id) for segment in segments}

    def rewrite(segment: Segment) -> Removal:
        staying = plain_rows(folder, dataset, segment).filter(~unwanted(segment))
        times, stages = staying.select(instants(dataset.time)).to_series(), []
        for until, live_from, live_rows in [*cuts[segment.id], (None, segment.live_from, segment.live_rows)]:
            live = times.filter(times >= live_from)
            earliest = live.min() if len(live) else segment.latest + 1
            assert isinstance(earliest, int)
            stages.append(_Stage(until, earliest, len(live), live_rows - len(live)))
        return Removal(segment, write_segment(folder, dataset, staying) if staying.height else None, stages)

    if removals := list(in_parallel(rewrite, segments)):
        sync_folder(folder)
    return removals
