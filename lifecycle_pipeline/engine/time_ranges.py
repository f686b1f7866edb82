"""Cutting the work on many segments into ranges of time, each of which is grouped once and whole."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod

import numpy as np
import polars as pl

from lifecycle_pipeline.model.batch_ranges import ALL_ROWS, BatchTimeRange, Ranges, intersect
from lifecycle_pipeline.model.calendar import Calendar
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.layout import Layout
from lifecycle_pipeline.model.periods import Grain
from lifecycle_pipeline.rollup.operations import state_schema
from lifecycle_pipeline.store.catalog.segments import Segment

_CELLS = 7_500_000
_MOST_ROWS = 700_000
# A bucket with many series would shrink little in parts, so it may be so many times larger.
_WHOLE_BUCKET = 7
_SEGMENTS_IN_A_BUNDLE = 500


@dataclass(frozen=True)
class Task:
    """The rows of these segments from `start` up to `end`. Any machine that sees their folder can summarise them."""

    segments: tuple[Segment, ...]
    layout: Layout
    start: int
    end: int
    rows: int  # an estimate
    chosen: Ranges = ALL_ROWS

    @property
    def is_large(self) -> bool:
        return self.rows > 2 * _rows_in_a_task(self.layout)


def held_in(segment: Segment) -> BatchTimeRange:
    return BatchTimeRange(segment.first_batch, segment.last_batch, segment.live_from, segment.latest + 1)


def tasks_for(
    segments: Sequence[Segment], layout: Layout, start: int = EARLIEST, end: int = LATEST, chosen: Ranges = ALL_ROWS
) -> list[Task]:
    """In order of their starts. A segment's rows come in order of time."""
    chosen, spans = intersect(chosen, BatchTimeRange(start=start, end=end)), dict[Segment, tuple[int, int]]()
    for segment in segments:
        if segment.live_rows and (parts := intersect(chosen, held_in(segment))):
            spans[segment] = min(each.start for each in parts), max(each.end for each in parts)
    if not (spans := dict(sorted(spans.items(), key=lambda item: item[1]))):
        return []
    rows, series = _rows_in_a_task(layout), _series(list(spans), layout)
    density = _Density(spans)
    buckets = (density.end - density.start) // layout.grain.length + 1 if isinstance(layout.grain, Grain) else 1
    # Bundles may overlap in time, and steps are merged only in its order.
    if layout.grain != "raw" and not layout.has_steps and series * buckets * 16 <= rows:
        return [
            Task(
                group,
                layout,
                spans[group[0]][0],
                max(spans[each][1] for each in group),
                sum(each.live_rows for each in group),
                chosen,
            )
            for group in _bundles(list(spans), rows)
        ]
    edges = list(
        _edges(
            density,
            sorted({first for first, _ in spans.values()}),
            layout,
            rows,
            rows * (_WHOLE_BUCKET if series * 16 > rows else 1),
        )
    )
    members: list[list[Segment]] = [[] for _ in edges[1:]]
    for segment, (first, last) in spans.items():
        for each in members[bisect_right(edges, first) - 1 : bisect_right(edges, last - 1)]:
            each.append(segment)
    return [
        Task(tuple(own), layout, first, last, round(density.before(last) - density.before(first)), chosen)
        for own, (first, last) in zip(members, pairwise(edges), strict=True)
        if own
    ]


def _rows_in_a_task(layout: Layout) -> int:
    """By memory. Sketches grow with their rows, and take the room of several numbers. Raw states do not shrink."""
    schema = state_schema(layout)
    width = len(layout.inputs) + 3 * sum(isinstance(dtype, pl.List) for dtype in schema.values())
    return max(1, min(_MOST_ROWS, _CELLS // (len(schema) if layout.grain == "raw" else width)))


def _series(segments: list[Segment], layout: Layout) -> float:
    """At most so many in a segment, as far as its index tells."""
    indexes = [each.index for each in segments[:: len(segments) // 8 + 1]]
    return max(prod(len(index.get(key.id) or ()) or float("inf") for key in layout.keys) for index in indexes)


def _bundles(segments: list[Segment], most_rows: int) -> Iterator[tuple[Segment, ...]]:
    """Where there are few groups in all, segments' states are cheaper to merge than their rows are to sort out."""
    bundle, rows = list[Segment](), 0
    for segment in segments:
        if bundle and (rows + segment.live_rows > most_rows or len(bundle) == _SEGMENTS_IN_A_BUNDLE):
            yield tuple(bundle)
            bundle, rows = [], 0
        bundle.append(segment)
        rows += segment.live_rows
    yield tuple(bundle)


class _Density:
    """How many rows lie before a time, if each segment's are spread evenly."""

    def __init__(self, spans: dict[Segment, tuple[int, int]]) -> None:
        ends = np.array(list(spans.values()))
        slopes = np.array([each.live_rows / (each.latest + 1 - each.live_from) for each in spans])
        self.start, self.end = int(ends.min()), int(ends.max())
        self._times, at = np.unique(ends - self.start, return_inverse=True)
        changes = np.bincount(at.ravel(), np.stack([slopes, -slopes], axis=1).ravel())
        self._rows = np.append(0, np.cumsum(np.maximum(0, changes.cumsum()[:-1]) * np.diff(self._times)))

    def before(self, instant: int) -> float:
        return float(np.interp(instant - self.start, self._times, self._rows))

    def time_after(self, instant: int, rows: int) -> int:
        wanted = self.before(instant) + rows
        return (
            self.end
            if wanted >= self._rows[-1]
            else max(instant + 1, self.start + int(np.interp(wanted, self._rows, self._times)))
        )


def _edges(density: _Density, firsts: list[int], layout: Layout, rows: int, most_rows: int) -> Iterator[int]:
    """Between buckets and, where that leaves a range at least half full, between segments too."""
    calendar = Calendar(layout.grain, layout.zone) if isinstance(layout.grain, Grain) else None
    yield (edge := density.start)
    while (full := density.time_after(edge, rows)) < density.end:
        first, least = firsts[bisect_right(firsts, full) - 1], density.time_after(edge, rows // 2)
        if not calendar:
            following = first if first >= least else full
        elif calendar.start(full) > edge:
            following = calendar.start(first if calendar.start(first) >= least else full)
        elif min(calendar.end(edge), density.end) <= density.time_after(edge, most_rows):
            following = calendar.end(edge)
        else:
            following = first if first >= least else full
        if following >= density.end:
            break
        yield (edge := following)
    yield density.end
