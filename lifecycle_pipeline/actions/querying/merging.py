"""All tiers of a snapshot, merged into one layout and handed out in order of time."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import polars as pl

from lifecycle_pipeline.actions.querying.key_filter import KeyFilter
from lifecycle_pipeline.actions.snapshot import Snapshot
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import Layout, Table
from lifecycle_pipeline.model.periods import HOUR, Grain
from lifecycle_pipeline.rollup.buckets import bucket_starts
from lifecycle_pipeline.rollup.operations import state_schema
from lifecycle_pipeline.rollup.summaries import adapt, combine, empty, merge, summarise
from lifecycle_pipeline.store.ledger import Segment
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.segments import read_segment

_PIECE_BYTES = 50_000_000
_LARGE_CELLS = 10_000_000


class _Input(NamedTuple):
    earliest: int
    read: Callable[[], pl.DataFrame]
    is_large: bool = False


@dataclass(frozen=True)
class Merging:
    """No stored bucket may straddle `start` or `end`, or be coarser than the layout's."""

    moment: Snapshot
    layout: Layout
    start: int
    end: int
    key_filter: KeyFilter | None = None

    def states(self) -> Iterator[pl.DataFrame]:
        """Each piece holds whole buckets, later than those of the piece before."""
        inputs = sorted(self._inputs(), key=lambda each: each.earliest)
        parts: list[pl.DataFrame] = []
        size, limit = 0, _PIECE_BYTES
        for done, part in enumerate(in_parallel(lambda each: each.read(), inputs, lambda each: each.is_large), start=1):
            parts.append(part)
            size += int(part.estimated_size())
            if size > limit and done < len(inputs):
                del part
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
        moment, grain, width = self.moment, self.layout.grain, len(state_schema(self.layout))
        hardly_shrinks = grain == "raw" or (isinstance(grain, Grain) and grain.length < HOUR)
        for segment in moment.segments:
            if segment.live_from < self.end and segment.latest >= self.start:
                read = partial(self._from_segment, segment)
                yield _Input(
                    max(segment.live_from, self.start), read, hardly_shrinks and segment.rows * width > _LARGE_CELLS
                )
        for child in moment.dataset.children:
            if moment.held.get(child.name, Holding()).overlaps(self.start, self.end):
                with moment.database() as database:
                    slices = database.slices(child, moment.rows_between(self.start, self.end))
                yield from (_Input(start, partial(self._from_child, child, start, end)) for start, end in slices)

    def _from_segment(self, segment: Segment) -> pl.DataFrame:
        layout, key_filter = self.layout, self.key_filter
        columns = list(dict.fromkeys([*layout.inputs, *(key_filter.keys if key_filter else ())]))
        read = partial(read_segment, self.moment.folder, segment, layout.time, columns, self.start, self.end)
        rows = key_filter.narrowed(segment, partial(read, look_up=True)) if key_filter else read()
        return summarise(rows, layout) if rows else empty(layout)

    def _from_child(self, child: Table, start: int, end: int) -> pl.DataFrame:
        columns = list(state_schema(child.layout).keys() & state_schema(self.layout))
        within = self.moment.rows_between(start, end)
        with (
            self.moment.database() as database,
            self.key_filter.in_table(database, child, within) if self.key_filter else nullcontext(within) as passing,
        ):
            stored = database.read(child, columns, passing)
        return merge(adapt(stored, child.layout, self.layout), self.layout)
