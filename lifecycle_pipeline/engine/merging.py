"""All tiers of a snapshot, merged into one layout and handed out in order of time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import polars as pl

from lifecycle_pipeline.engine.summarising import summarise_here
from lifecycle_pipeline.engine.time_ranges import tasks_for
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.layout import Layout, Table
from lifecycle_pipeline.rollup.buckets import bucket_starts
from lifecycle_pipeline.rollup.operations import state_schema
from lifecycle_pipeline.rollup.summaries import adapt, combine, merge
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.row_filter import RowFilter
from lifecycle_pipeline.store.tables.rows import Rows

_PIECE_BYTES = 50_000_000


class _Input(NamedTuple):
    """Each tier gives its states one input after another."""

    earliest: int
    tier: Iterator[pl.DataFrame]


@dataclass(frozen=True)
class Merging:
    """No stored bucket may straddle `start` or `end`, or be coarser than the layout's."""

    snapshot: Snapshot
    layout: Layout
    start: int
    end: int
    row_filter: RowFilter | None = None

    def states(self) -> Iterator[pl.DataFrame]:
        """Each piece holds whole buckets, later than those of the piece before."""
        inputs, parts = sorted(self._inputs(), key=lambda each: each.earliest), list[pl.DataFrame]()
        size, limit = 0, _PIECE_BYTES
        for done, each in enumerate(inputs, start=1):
            parts.append(next(each.tier))
            if (size := size + int(parts[-1].estimated_size())) > limit and done < len(inputs):
                is_whole = instants(self.layout.time) < self._bucket_of(inputs[done].earliest)
                parts = [combine(parts, self.layout)]
                parts = [parts[0].filter(~is_whole), parts[0].filter(is_whole)]
                yield parts.pop()
                size = int(parts[0].estimated_size())
                limit = max(_PIECE_BYTES, 2 * size)
        yield combine(parts, self.layout)

    def _bucket_of(self, instant: int) -> int:
        return int(
            pl.DataFrame({"at": [instant]}).select(bucket_starts(pl.col("at"), self.layout, instant, instant)).item()
        )

    def _inputs(self) -> Iterator[_Input]:
        snapshot = self.snapshot
        tasks = tasks_for(snapshot.segments, self.layout, self.start, self.end)
        collected = (summary.states for summary in summarise_here(tasks, self.row_filter))
        yield from (_Input(task.start, collected) for task in tasks)
        for child in snapshot.dataset.children:
            if snapshot.holding(child).overlaps(self.start, self.end):
                with snapshot.database() as database:
                    slices = database.slices(child, Rows(self.start, self.end))
                merged = in_parallel(partial(self._from_child, child), slices)
                yield from (_Input(rows.start, merged) for rows in slices)

    def _from_child(self, child: Table, rows: Rows) -> pl.DataFrame:
        columns = state_schema(child.layout).keys() & state_schema(self.layout)
        with self.snapshot.database() as database:
            stored = database.read(child, Rows(rows.start, rows.end, self.row_filter), columns)
        return merge(adapt(stored, child.layout, self.layout), self.layout)
