"""The stretches of a history, each with the finest grain that is left of it."""

from collections.abc import Mapping
from dataclasses import dataclass

from lifecycle_pipeline.model.calendar import Calendar
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import Resolution
from lifecycle_pipeline.model.periods import Grain
from lifecycle_pipeline.model.resolved import Dataset


@dataclass(frozen=True)
class Era:
    start: int
    end: int
    grain: Resolution


def eras_of(
    dataset: Dataset, held: Mapping[str, Holding], wanted: Resolution, start: int = EARLIEST, end: int = LATEST
) -> list[Era]:
    """Oldest first, covering whole every bucket that overlaps the range.

    A child that cannot supply the wanted grain sets the grain up to the end of its last bucket, for late rows too.
    """
    zone, whole = dataset.definition.timezone, []
    reached = EARLIEST
    for child in reversed(dataset.children):
        latest = held.get(child.name, Holding()).latest
        if latest is None or (isinstance(wanted, Grain) and child.grain.fits_in(wanted)):
            continue
        if (until := Calendar(child.grain, zone).end(latest)) > reached:
            whole.append(Era(reached, until, child.grain))
            reached = until
    whole.append(Era(reached, LATEST, wanted))
    return [_within(era, zone, start, end) for era in whole if start < era.end and era.start < end]


def _within(era: Era, zone: str, start: int, end: int) -> Era:
    if isinstance(era.grain, Grain):
        calendar = Calendar(era.grain, zone)
        start, end = calendar.start(start), calendar.ceiling(end)
    return Era(max(era.start, start), min(era.end, end), era.grain)
