"""The finest grain that a chart has room for."""

from collections.abc import Iterable
from itertools import islice

from lifecycle_pipeline.model.calendar import Calendar
from lifecycle_pipeline.model.eras import eras_of
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.periods import ALL_GRAINS, DAY, Grain
from lifecycle_pipeline.model.resolved import COLLECTED
from lifecycle_pipeline.store.snapshot import Snapshot

DEFAULT_POINTS = 1000
MOST_POINTS = 100_000
_GRAINS = [Grain(each.count, each.unit) for each in ALL_GRAINS]


def auto_grain(snapshot: Snapshot, start: int, end: int, points: int | None) -> Grain:
    points = DEFAULT_POINTS if points is None else points
    if not 1 <= points <= MOST_POINTS:
        raise InputError(f"'points' must be from 1 to {MOST_POINTS:,}.")
    if not (grain := finest_grain(snapshot, start, end, points, _GRAINS)):
        raise InputError(
            f"Even by year, the range has more buckets than {points:,}.",
            "Ask for more points, or for one total: 'all'.",
        )
    return grain


def finest_grain(snapshot: Snapshot, start: int, end: int, points: int, grains: Iterable[Grain]) -> Grain | None:
    """The first that cuts the range into at most so many buckets. Time before and after all rows does not count."""
    dataset, raw = snapshot.dataset, snapshot.held[COLLECTED]
    spans = [] if raw.earliest is None or raw.latest is None else [(raw.earliest, raw.latest + 1)]
    for child in dataset.children:
        if (held := snapshot.holding(child)).earliest is not None:
            spans.append((held.earliest, child.end_of(held)))
    start = max(start, min((first for first, _ in spans), default=end))
    end = min(end, max((last for _, last in spans), default=start))
    if start >= end:
        return Grain(1, "day")

    def buckets(grain: Grain, first: int, until: int) -> int:
        starts = Calendar(grain, dataset.definition.timezone).starts(max(first, start), min(until, end) - 1)
        return sum(1 for _ in islice(starts, points + 1))

    for grain in grains:
        if (dataset.time.type == "date" and grain.length < DAY) or (end - start) / grain.length > 1.1 * points:
            continue
        eras = eras_of(dataset, snapshot.held, grain, start, end)
        stretches = [(era.grain, era.start, era.end) for era in eras if isinstance(era.grain, Grain)]
        # Summaries of two hours cannot be merged into three, and would come as they are.
        if all(each.length >= grain.length for each, _, _ in stretches) and (
            sum(buckets(*each) for each in stretches) <= points
        ):
            return grain
    return None
