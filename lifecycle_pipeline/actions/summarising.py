"""Turning many segments into states, in slices of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.layout import Layout
from lifecycle_pipeline.rollup.summaries import combine, summarise
from lifecycle_pipeline.store.ledger import Segment
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.segments import read_segment

SLICE_BYTES = 160_000_000


@dataclass(frozen=True)
class Task:
    """One segment's share of the work. It names all that is needed, so any machine that sees the folder can do it."""

    folder: Path
    segment: Segment
    layout: Layout
    start: int = EARLIEST
    end: int = LATEST


Summariser = Callable[[Iterable[Task]], Iterator[pl.DataFrame]]


def summarise_segment(task: Task) -> pl.DataFrame:
    layout = task.layout
    return summarise(read_segment(task.folder, task.segment, layout.time, layout.inputs, task.start, task.end), layout)


def summarise_here(tasks: Iterable[Task]) -> Iterator[pl.DataFrame]:
    return in_parallel(summarise_segment, tasks)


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
        size += int(part.estimated_size())
        if size >= SLICE_BYTES or segment is segments[-1]:
            parts = [combine(parts, layout)]
            size = int(parts[0].estimated_size())
            # Unordered rows shrink a lot when combined, and then there is room for more.
            if size >= SLICE_BYTES // 2 or segment is segments[-1]:
                yield gathered, parts.pop()
                gathered, size = [], 0
