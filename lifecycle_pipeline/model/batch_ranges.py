"""Sets of accepted rows, told by their batch and their time: neither changes, whatever becomes of their segment."""

from collections.abc import Iterable
from typing import NamedTuple

from lifecycle_pipeline.model.instants import EARLIEST, LATEST

NO_LAST_BATCH = 2**62


class BatchTimeRange(NamedTuple):
    first_batch: int = 1
    last_batch: int = NO_LAST_BATCH
    start: int = EARLIEST
    end: int = LATEST  # exclusive

    @property
    def is_empty(self) -> bool:
        return self.first_batch > self.last_batch or self.start >= self.end


Ranges = tuple[BatchTimeRange, ...]
ALL_ROWS: Ranges = (BatchTimeRange(),)
NO_ROWS = BatchTimeRange(last_batch=0, end=EARLIEST)


def intersect(ranges: Iterable[BatchTimeRange], *limits: BatchTimeRange) -> Ranges:
    """The parts that lie within one of the limits."""
    shared = (
        BatchTimeRange(
            max(first, limit.first_batch), min(last, limit.last_batch), max(start, limit.start), min(end, limit.end)
        )
        for first, last, start, end in ranges
        for limit in limits
    )
    return tuple(part for part in shared if not part.is_empty)


def subtract(ranges: Ranges, *holes: BatchTimeRange) -> Ranges:
    """Ranges that do not overlap give ranges that do not overlap."""
    for hole in holes:
        around = (
            BatchTimeRange(last_batch=hole.first_batch - 1),
            BatchTimeRange(first_batch=hole.last_batch + 1),
            BatchTimeRange(hole.first_batch, hole.last_batch, end=hole.start),
            BatchTimeRange(hole.first_batch, hole.last_batch, start=hole.end),
        )
        ranges = tuple(
            part for each in ranges for part in (intersect(around, each) if intersect([each], hole) else [each])
        )
    return ranges


def covering(*ranges: BatchTimeRange) -> BatchTimeRange:
    """From the first batch and the earliest time on, as far as any of them reaches."""
    return BatchTimeRange(last_batch=max(each.last_batch for each in ranges), end=max(each.end for each in ranges))
