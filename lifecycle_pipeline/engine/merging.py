"""All tiers of a snapshot, merged into one layout and handed out in order of time."""

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import NamedTuple, cast

import polars as pl

from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.layout import Layout, Table
from lifecycle_pipeline.model.periods import HOUR, Grain
from lifecycle_pipeline.rollup.buckets import bucket_starts
from lifecycle_pipeline.rollup.operations import state_schema
from lifecycle_pipeline.rollup.summaries import adapt, combine, empty, merge, summarise
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.segments.files import read_segment
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.row_filter import RowFilter
from lifecycle_pipeline.store.tables.rows import Rows

_PIECE_BYTES = 50_000_000
_MOST_HELD_BYTES = 80_000_000
_LARGE_CELLS = 10_000_000


class _Input(NamedTuple):
    earliest: int
    read: Callable[[int], pl.DataFrame]  # up to a time
    is_large: bool = False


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
        reached = self.start
        while reached < self.end:
            reached = yield from replace(self, start=reached)._one_pass()

    def _one_pass(self) -> Generator[pl.DataFrame, None, int]:
        """Where inputs overlap in time too much to hold their states, it ends early. Returns where it ended."""
        inputs, time = sorted(self._inputs(), key=lambda each: each.earliest), instants(self.layout.time)
        parts: list[pl.DataFrame] = []
        end, size, limit, done = self.end, 0, _PIECE_BYTES, 0
        needed = takewhile(lambda each: each.earliest < end, inputs)
        read = in_parallel(lambda each: each.read(end), needed, lambda each: each.is_large)
        for part in read:
            # It may have been read before the end came nearer.
            parts.append(part.filter(time < end) if end < self.end else part)
            size, done = size + int(parts[-1].estimated_size()), done + 1
            del part
            if size <= limit or done == len(inputs):
                continue
            is_whole = time < self._bucket_of(inputs[done].earliest)
            several, parts = len(parts) > 1, [combine(parts, self.layout)]
            # Inputs with the same groups merge into no more rows. Only others tell how large the states will get.
            coming = inputs[done:] if several and parts[0].estimated_size() > 0.9 * size else []
            parts = [parts[0].filter(~is_whole), parts[0].filter(is_whole)]
            yield parts.pop()
            if (nearer := self._nearer_end(parts[0], done, coming)) is not None:
                end, parts = nearer, [parts[0].filter(time < nearer)]
            size = int(parts[0].estimated_size())
            limit = max(_PIECE_BYTES, 2 * size)
        yield combine(parts, self.layout)
        return end

    def _nearer_end(self, held: pl.DataFrame, done: int, coming: list[_Input]) -> int | None:
        """If the states are too large: a bucket before which they would fit, with those of the inputs to come."""
        if (size := held.estimated_size()) <= _MOST_HELD_BYTES:
            return None
        buckets = held.select(instants(self.layout.time)).to_series().sort()
        overlapping = done + bisect_right(coming, buckets[-1], key=lambda each: each.earliest)
        share = min(1 / 2, 0.8 * _MOST_HELD_BYTES / size * done / overlapping)
        later = buckets.slice(int(len(buckets) * share))
        return cast(int | None, later.filter(later > buckets[0]).first())

    def _bucket_of(self, instant: int) -> int:
        return int(
            pl.DataFrame({"at": [instant]}).select(bucket_starts(pl.col("at"), self.layout, instant, instant)).item()
        )

    def _inputs(self) -> Iterator[_Input]:
        snapshot, grain, width = self.snapshot, self.layout.grain, len(state_schema(self.layout))
        hardly_shrinks = grain == "raw" or (isinstance(grain, Grain) and grain.length < HOUR)
        for segment in snapshot.segments:
            if segment.live_from < self.end and segment.latest >= self.start:
                read = partial(self._from_segment, segment)
                yield _Input(
                    max(segment.live_from, self.start), read, hardly_shrinks and segment.rows * width > _LARGE_CELLS
                )
        for child in snapshot.dataset.children:
            if snapshot.holding(child).overlaps(self.start, self.end):
                with snapshot.database() as database:
                    slices = database.slices(child, Rows(self.start, self.end))
                yield from (_Input(rows.start, partial(self._from_child, child, rows)) for rows in slices)

    def _from_segment(self, segment: Segment, until: int) -> pl.DataFrame:
        layout, row_filter = self.layout, self.row_filter
        columns = list(dict.fromkeys([*layout.inputs, *(row_filter.keys if row_filter else ())]))
        read = partial(read_segment, segment, layout.time, columns, self.start, until)
        rows = row_filter.narrowed(segment, partial(read, look_up=True)) if row_filter else read()
        return summarise(rows, layout) if rows else empty(layout)

    def _from_child(self, child: Table, rows: Rows, until: int) -> pl.DataFrame:
        columns = state_schema(child.layout).keys() & state_schema(self.layout)
        with self.snapshot.database() as database:
            stored = database.read(child, Rows(rows.start, min(rows.end, until), self.row_filter), columns)
        return merge(adapt(stored, child.layout, self.layout), self.layout)
