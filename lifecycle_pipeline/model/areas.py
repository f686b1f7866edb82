"""Sets of accepted rows, told by their batch and their time: neither changes, whatever becomes of their segment."""

from collections.abc import Iterable
from typing import NamedTuple

from lifecycle_pipeline.model.instants import EARLIEST, LATEST

NO_LAST_BATCH = 2**62


class Area(NamedTuple):
    first_batch: int = 1
    last_batch: int = NO_LAST_BATCH
    start: int = EARLIEST
    end: int = LATEST  # exclusive

    @property
    def is_empty(self) -> bool:
        return self.first_batch > self.last_batch or self.start >= self.end


def within(areas: Iterable[Area], limit: Area) -> list[Area]:
    shared = (
        Area(max(first, limit.first_batch), min(last, limit.last_batch), max(start, limit.start), min(end, limit.end))
        for first, last, start, end in areas
    )
    return [area for area in shared if not area.is_empty]


def without(areas: Iterable[Area], hole: Area) -> list[Area]:
    """Areas that do not overlap give areas that do not overlap."""
    around = (
        Area(last_batch=hole.first_batch - 1),
        Area(first_batch=hole.last_batch + 1),
        Area(hole.first_batch, hole.last_batch, end=hole.start),
        Area(hole.first_batch, hole.last_batch, start=hole.end),
    )
    return [part for area in areas for part in (within(around, area) if within([area], hole) else [area])]
