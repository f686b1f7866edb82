"""A dataset's figures over a period, beside those of the period before. They come from our own catalog."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from lifecycle_pipeline.actions.watching.ages import age_given
from lifecycle_pipeline.actions.watching.outlook import outlook_of
from lifecycle_pipeline.actions.watching.status import DatasetStatus, status_of
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.periods import HOUR, Age
from lifecycle_pipeline.model.resolved import COLLECTED, child_name
from lifecycle_pipeline.model.sizes import size_text
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.statistics import Figure
from lifecycle_pipeline.store.home import Store

ALL = "all"
_MOST_POINTS = 56
_STEADY = 0.01
_LONGEST_PERIOD = Age(100, "year")

Unit = Literal["rows", "bytes", "seconds"]


@dataclass(frozen=True)
class Measure:
    tier: str
    name: str
    unit: Unit
    is_level: bool  # each point is what was held at the end of its step, not what happened during it
    series: tuple[float, ...]
    previous_series: tuple[float, ...]

    @property
    def value(self) -> float:
        return self.series[-1] if self.is_level else sum(self.series)

    @property
    def previous(self) -> float:
        return self.previous_series[-1] if self.is_level else sum(self.previous_series)

    @property
    def growth(self) -> float | None:
        """As a fraction of the period before. None if that was 0."""
        return self.value / self.previous - 1 if self.previous else None

    @property
    def trend(self) -> str:
        if math.isclose(self.value, self.previous, rel_tol=_STEADY):
            return "steady"
        return "rising" if self.value > self.previous else "falling"

    def text(self, number: float) -> str:
        return {"rows": f"{number:,.0f}", "bytes": size_text(number), "seconds": f"{number:,.2f} s"}[self.unit]

    def __str__(self) -> str:
        return f"{self.tier}, {self.name}: {self.text(self.value)}, after {self.text(self.previous)} ({self.trend})"


@dataclass(frozen=True)
class Statistics:
    dataset: str
    start: int
    end: int
    step: int
    measures: tuple[Measure, ...]
    saved_bytes: int
    saving: str
    rows_per_day: float
    level_off_bytes: int | None
    outlook: str

    def of(self, tier: str) -> list[Measure]:
        return [measure for measure in self.measures if measure.tier == tier]

    @property
    def summary(self) -> str:
        return f"Space saved: {self.saving}. {self.outlook}"

    def __str__(self) -> str:
        heading = f"'{self.dataset}' from {to_text(self.start)} to {to_text(self.end)}:"
        return "\n  ".join([heading, *map(str, self.measures), self.summary])


def stats(store: Store, dataset: str, *, period: str = "1 week") -> Statistics:
    """For the dataset (the tier 'all') and each tier. Periods are whole hours, and end with the current one."""
    hours = _hours_in(period)
    found = status_of(store, dataset)
    step = next(each for each in range(math.ceil(hours / _MOST_POINTS), hours + 1) if hours % each == 0)
    history = _History(store, found, (found.at // HOUR + 1) * HOUR, step * HOUR, hours // step)
    with store.transaction(read_only=True):
        of_tiers = list(history.measures())
    outlook = outlook_of(store, found)
    return Statistics(
        *(dataset, history.end - hours * HOUR, history.end, history.step, (*_totals(of_tiers), *of_tiers)),
        *(outlook.saved_bytes, outlook.saving, outlook.rows_per_day, outlook.level_off_bytes, str(outlook)),
    )


def _hours_in(period: str) -> int:
    advice = "Give a period from '1 hour' to '100 years'."
    age = age_given(period, advice)
    if not HOUR <= age.length <= _LONGEST_PERIOD.length:
        raise InputError(f"There are no statistics for a period of {age}.", advice)
    # A month counts as 30 days, so that it divides into even steps.
    return age.months // 12 * 365 * 24 + age.months % 12 * 30 * 24 or math.ceil(age.length / HOUR)


def _totals(measures: list[Measure]) -> Iterator[Measure]:
    by_name: dict[str, list[Measure]] = defaultdict(list)
    for measure in measures:
        by_name[measure.name].append(measure)
    for name, alike in by_name.items():
        series = map(sum, zip(*(each.series for each in alike), strict=True))
        previous = map(sum, zip(*(each.previous_series for each in alike), strict=True))
        yield Measure(ALL, name, alike[0].unit, alike[0].is_level, tuple(series), tuple(previous))


@dataclass(frozen=True)
class _History:
    store: Store
    found: DatasetStatus
    end: int
    step: int
    points: int  # in one period

    def measures(self) -> Iterator[Measure]:
        store, dataset = self.store, self.found.dataset
        held = catalog.tables.inventory(store, dataset)
        cells = catalog.tables.cells(store, dataset)
        per_cell = sum(each.bytes for name, each in held.items() if name != COLLECTED) / (cells or 1)
        figures: tuple[Figure, ...] = ("rows gained", "size gained", "accepted", "moved", "seconds")
        both_periods = self.end - 2 * self.points * self.step, self.step, 2 * self.points
        rows_gained, size_gained, collected, moved, seconds = (
            catalog.statistics.sums(store, dataset, each, *both_periods) for each in figures
        )
        for number, tier in enumerate(self.found.tiers):
            name, now = tier.name, held.get(tier.name, tier.held)
            if not (tier.rule and tier.rule.delete):
                sizes = [size * (1 if name == COLLECTED else per_cell) for size in size_gained[name]]
                rows = _levels(now.rows, rows_gained[name])
                # Counting back in fractions of bytes must not leave a remainder where there were no rows.
                space = [size if count else 0 for count, size in zip(rows, _levels(now.bytes, sizes), strict=True)]
                yield self._measure(name, "rows held", "rows", rows, is_level=True)
                yield self._measure(name, "space used", "bytes", space, is_level=True)
            if name == COLLECTED:
                yield self._measure(name, "rows collected", "rows", collected[dataset.id])
            elif name == child_name(number):
                yield self._measure(name, "rows moved", "rows", moved[number])
                yield self._measure(name, "run time", "seconds", seconds[number])

    def _measure(self, tier: str, name: str, unit: Unit, both: list[float], is_level: bool = False) -> Measure:
        return Measure(tier, name, unit, is_level, tuple(both[self.points :]), tuple(both[: self.points]))


def _levels(now: int, gains: list[float]) -> list[float]:
    """Counted back from the present, so that the last point is what `status` shows."""
    backwards = accumulate(reversed(gains[1:]), lambda level, gain: level - gain, initial=float(now))
    return [max(0, round(level)) for level in reversed(list(backwards))]
