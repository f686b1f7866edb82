"""Turning many segments into states, in slices of bounded size."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import polars as pl
import polars.selectors as cs

from lifecycle_pipeline.engine.range_rows import rows_of
from lifecycle_pipeline.engine.time_ranges import Task
from lifecycle_pipeline.model.layout import Layout
from lifecycle_pipeline.model.raw_rows import RawRows
from lifecycle_pipeline.rollup.buckets import bucket_of
from lifecycle_pipeline.rollup.summaries import combine, empty, summarise
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.tables.row_filter import RowFilter

SLICE_BYTES = 160_000_000


class Summary(NamedTuple):
    tasks: list[Task]
    states: pl.DataFrame


Summariser = Callable[[Sequence[Task]], Iterator[Summary]]


def summarise_here(tasks: Sequence[Task], row_filter: RowFilter | None = None) -> Iterator[Summary]:
    """One for each task, in their order."""
    return in_parallel(_summary, rows_of(tasks, row_filter), lambda each: each[0].is_large)


def _summary(work: tuple[Task, RawRows | None]) -> Summary:
    task, rows = work
    return Summary([task], summarise(rows, task.layout) if rows else empty(task.layout))


def _room(states: pl.DataFrame) -> int:
    """While they are inserted, lists take several times their size."""
    return int(states.estimated_size() + 2 * states.select(cs.list()).estimated_size())


def _may_end_at(instant: int, layout: Layout) -> bool:
    """Once part of a bucket has been merged with later rows, the steps of its other part could not be."""
    return not layout.has_steps or bucket_of(instant, layout) == instant


def in_slices(summaries: Iterable[Summary], layout: Layout) -> Iterator[Summary]:
    """Gathers summaries until they fill a slice. Later slices may hold more rows for the same buckets."""
    gathered: list[Task] = []
    parts: list[pl.DataFrame] = []
    size = 0

    def take() -> Summary:
        # Nothing here holds on to the parts while the slice is committed.
        summary = Summary(gathered.copy(), combine(parts, layout))
        gathered.clear()
        parts.clear()
        return summary

    for tasks, states in summaries:
        gathered += tasks
        parts.append(states)
        size += (latest := _room(states))
        del states
        # The next part is likely to be as large as this one.
        if size + latest >= SLICE_BYTES:
            parts[:] = [combine(parts, layout)]
            # Parts of the same buckets shrink a lot when combined, and then there is room for more.
            if (size := _room(parts[0])) >= SLICE_BYTES // 2 and _may_end_at(tasks[-1].end, layout):
                size = 0
                yield take()
    if gathered:
        yield take()
