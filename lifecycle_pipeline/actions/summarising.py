"""Turning many segments into states, in slices of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import polars as pl

from lifecycle_pipeline.model.calendar import Calendar
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.layout import Layout
from lifecycle_pipeline.model.periods import Grain
from lifecycle_pipeline.model.raw_rows import RawRows
from lifecycle_pipeline.rollup.operations import state_schema
from lifecycle_pipeline.rollup.summaries import combine, summarise
from lifecycle_pipeline.store.ledger import Segment
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.segments import read_segment

SLICE_BYTES = 160_000_000
_BUNDLE_SEGMENTS = 500
_SMALL_BUNDLE_CELLS = 7_000_000
_BUNDLE_CELLS = 16_000_000
_LARGE_BUNDLE_ROWS = 1_000_000


@dataclass(frozen=True)
class Task:
    """One segment's share of the work. It names all that is needed, so any machine that sees the folder can do it."""

    folder: Path
    segment: Segment
    layout: Layout
    start: int = EARLIEST
    end: int = LATEST


Summariser = Callable[[Iterable[Task]], Iterator[pl.DataFrame]]


def summarise_here(tasks: Iterable[Task]) -> Iterator[pl.DataFrame]:
    """One frame for each task. Of tasks that are summarised together, the last has the states of all."""
    return chain.from_iterable(in_parallel(_summarise_together, _bundles(tasks), _is_large))


def _read(task: Task) -> RawRows:
    return read_segment(task.folder, task.segment, task.layout.time, task.layout.inputs, task.start, task.end)


def _summarise_together(tasks: list[Task]) -> list[pl.DataFrame]:
    layout = tasks[0].layout
    parts = list(in_parallel(_read, tasks) if _is_large(tasks) else map(_read, tasks))
    columns = [column.id for column in layout.inputs]
    rows = RawRows(
        pl.concat([part.frame.select(columns) for part in parts], how="vertical_relaxed"),
        min(part.earliest for part in parts),
        max(part.latest for part in parts),
        parts[0].places,
    )
    states = summarise(rows, layout)
    return [states.clear()] * (len(tasks) - 1) + [states]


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


def in_slices(
    segments: list[Segment], summaries: Iterable[pl.DataFrame], layout: Layout
) -> Iterator[tuple[list[Segment], pl.DataFrame]]:
    """Gathers the segments' states until they fill a slice. Later slices may hold more rows for the same buckets."""
    gathered: list[Segment] = []
    parts: list[pl.DataFrame] = []
    size = 0
    for segment, part in zip(segments, summaries, strict=True):
        gathered.append(segment)
        parts.append(part)
        size += _room(part)
        # The next part is likely to be as large as this one.
        if size + _room(part) >= SLICE_BYTES or segment is segments[-1]:
            parts = [combine(parts, layout)]
            size = _room(parts[0])
            # Unordered rows shrink a lot when combined, and then there is room for more.
            if size >= SLICE_BYTES // 2 or segment is segments[-1]:
                yield gathered, parts.pop()
                gathered, size = [], 0
