"""Turning many segments into states, in slices of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from lifecycle_pipeline.model.calendar import Calendar
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.layout import Layout
from lifecycle_pipeline.model.periods import Grain
from lifecycle_pipeline.model.raw_rows import RawRows
from lifecycle_pipeline.rollup.operations import state_schema
from lifecycle_pipeline.rollup.summaries import combine, summarise
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.segments.files import read_segment

SLICE_BYTES = 160_000_000
_BUNDLE_SEGMENTS = 500
_SMALL_BUNDLE_CELLS = 7_000_000
_BUNDLE_CELLS = 16_000_000
_LARGE_BUNDLE_ROWS = 1_000_000


@dataclass(frozen=True)
class Task:
    """One segment's share of the work. It names all that is needed, so any machine that sees the folder can do it."""

    segment: Segment
    layout: Layout
    start: int = EARLIEST
    end: int = LATEST


class Summary(NamedTuple):
    segments: list[Segment]
    states: pl.DataFrame


Summariser = Callable[[Iterable[Task]], Iterator[Summary]]


def summarise_here(tasks: Iterable[Task]) -> Iterator[Summary]:
    """In the order of the tasks, each of which is in one summary."""
    return in_parallel(_summarise_together, _bundles(tasks), _is_large)


def read_task(task: Task) -> RawRows:
    return read_segment(task.segment, task.layout.time, task.layout.inputs, task.start, task.end)


def _summarise_together(tasks: list[Task]) -> Summary:
    layout = tasks[0].layout
    parts = list(in_parallel(read_task, tasks) if _is_large(tasks) else map(read_task, tasks))
    columns = [column.id for column in layout.inputs]
    rows = RawRows(
        pl.concat([part.frame.select(columns) for part in parts], how="vertical_relaxed"),
        min(part.earliest for part in parts),
        max(part.latest for part in parts),
        parts[0].places,
    )
    return Summary([task.segment for task in tasks], summarise(rows, layout))


def _bundles(tasks: Iterable[Task]) -> Iterator[list[Task]]:
    bundle: list[Task] = []
    rows = 0
    for task in tasks:
        rows += task.segment.rows
        if bundle and not _belongs(task, bundle, rows):
            yield bundle
            bundle, rows = [], task.segment.rows
        bundle.append(task)
    if bundle:
        yield bundle


def _cells(rows: int, layout: Layout) -> int:
    """A measure of memory. Sketches grow with their rows, and take the room of several numbers."""
    sketches = sum(isinstance(dtype, pl.List) for dtype in state_schema(layout).values())
    return rows * (len(layout.inputs) + 3 * sketches)


def _is_large(bundle: list[Task]) -> bool:
    return len(bundle) > 1 and sum(task.segment.rows for task in bundle) > _LARGE_BUNDLE_ROWS


def _belongs(task: Task, bundle: list[Task], rows: int) -> bool:
    """Small segments are not worth a pass each. Those of one bucket would shrink little apart, and merge again."""
    first, layout = bundle[0].segment, task.layout
    if task.segment.columns != first.columns or layout != bundle[0].layout or len(bundle) >= _BUNDLE_SEGMENTS:
        return False
    cells = _cells(rows, layout)
    if cells <= _SMALL_BUNDLE_CELLS and rows <= _LARGE_BUNDLE_ROWS:
        return True
    if cells > _BUNDLE_CELLS or not isinstance(layout.grain, Grain):
        return False
    return task.segment.live_from < Calendar(layout.grain, layout.zone).end(first.live_from)


def _room(states: pl.DataFrame) -> int:
    """While they are inserted, lists take several times their size."""
    return sum(int(values.estimated_size()) * (3 if values.dtype == pl.List else 1) for values in states)


def _all_overlap(segments: list[Segment]) -> bool:
    """Then the next ones are likely to hold the same groups, which are far cheaper to merge before they are stored."""
    return len(segments) > 1 and max(each.live_from for each in segments) < min(each.latest for each in segments)


def in_slices(summaries: Iterable[Summary], layout: Layout) -> Iterator[Summary]:
    """Gathers summaries until they fill a slice. Later slices may hold more rows for the same buckets."""
    gathered: list[Segment] = []
    parts: list[pl.DataFrame] = []
    size = 0

    def take() -> Summary:
        # Nothing here holds on to the parts while the slice is committed.
        summary = Summary(gathered.copy(), combine(parts, layout))
        gathered.clear()
        parts.clear()
        return summary

    for segments, states in summaries:
        gathered += segments
        parts.append(states)
        size += (latest := _room(states))
        # The next part is likely to be as large as this one.
        if size + latest >= SLICE_BYTES:
            parts[:] = [combine(parts, layout)]
            # Unordered rows shrink a lot when combined, and then there is room for more.
            if (size := _room(parts[0])) >= (SLICE_BYTES if _all_overlap(gathered) else SLICE_BYTES // 2):
                size = 0
                yield take()
    if gathered:
        yield take()
