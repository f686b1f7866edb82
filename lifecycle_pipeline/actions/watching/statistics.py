"""A dataset's figures over a period, beside those of the period before. They come from our own catalog."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from lifecycle_pipeline.actions.watching.ages import age_given
from lifecycle_pipeline.actions.watching.outlook import outlook_of
from lifecycle_pipeline.actions.watching.status import DatasetStatus, status_of
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.keep_raw import is_kept
from lifecycle_pipeline.model.periods import HOUR, Age
from lifecycle_pipeline.model.resolved import COLLECTED, child_name
from lifecycle_pipeline.model.sizes import size_text
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.statistics import Figure, Level
from lifecycle_pipeline.store.home import Store

ALL = "all"
FIGURES = ("dataset", "tier", "measure", "unit", "value", "previous", "trend", "growth")
_MOST_POINTS = 56
_STEADY = 0.01
_LONGEST_PERIOD = Age(100, "year")

Unit = Literal["rows", "bytes", "seconds"]
# None where it was not recorded, which release 0.1.0 did not do for a child's space.
Series = tuple[float | None, ...]


@dataclass(frozen=True)
class Measure:
    tier: str
    name: str
    unit: Unit
    is_level: bool  # each point is what was held at the end of its step, not what happened during it
    series: Series
    previous_series: Series

    @property
    def value(self) -> float:
        return self._of(self.series) or 0

    @property
    def previous(self) -> float | None:
        return self._of(self.previous_series)

    def _of(self, series: Series) -> float | None:
        return series[-1] if self.is_level else _total(series)

    @property
    def growth(self) -> float | None:
        """As a fraction of the period before. None if that was 0."""
        return self.value / self.previous - 1 if self.previous else None

    @property
    def trend(self) -> str:
        if self.previous is None:
            return "unknown"
        if math.isclose(self.value, self.previous, rel_tol=_STEADY):
            return "steady"
        return "rising" if self.value > self.previous else "falling"

    def text(self, number: float | None) -> str:
        if number is None:
            return "not recorded"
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

    def parts_of(self, total: Measure) -> list[Measure]:
        """Those that add up to it, with the tiers that are gone. Kept rows are copies, so only their space counts."""
        parts = (each for each in self.measures if each.name == total.name and each.tier != ALL)
        return [each for each in parts if not (is_kept(each.tier) and each.unit == "rows")]

    @property
    def summary(self) -> str:
        return f"Space saved: {self.saving}. {self.outlook}"

    def records(self) -> list[dict[str, object]]:
        """For export, with the columns in FIGURES."""
        rows: list[tuple[object, ...]] = [
            *((e.tier, e.name, e.unit, e.value, e.previous, e.trend, e.growth) for e in self.measures),
            (ALL, "space saved", "bytes", self.saved_bytes, None, None, None),
            (ALL, "daily inflow", "rows", round(self.rows_per_day), None, None, None),
            (ALL, "level-off size", "bytes", self.level_off_bytes, None, None, None),
        ]
        return [dict(zip(FIGURES, (self.dataset, *row), strict=True)) for row in rows]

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
        measures = tuple(history.measures())
    outlook = outlook_of(store, found)
    return Statistics(
        *(dataset, history.end - hours * HOUR, history.end, history.step, measures),
        *(outlook.saved_bytes, outlook.saving, outlook.rows_per_day, outlook.level_off_bytes, str(outlook)),
    )


def _hours_in(period: str) -> int:
    advice = "Give a period from '1 hour' to '100 years'."
    age = age_given(period, advice)
    if not HOUR <= age.length <= _LONGEST_PERIOD.length:
        raise InputError(f"There are no statistics for a period of {age}.", advice)
    # A month counts as 30 days, so that it divides into even steps.
    return age.months // 12 * 365 * 24 + age.months % 12 * 30 * 24 or math.ceil(age.length / HOUR)


def _total(numbers: Iterable[float | None]) -> float | None:
    numbers = list(numbers)
    return None if None in numbers else sum(filter(None, numbers))


@dataclass(frozen=True)
class _History:
    store: Store
    found: DatasetStatus
    end: int
    step: int
    points: int  # in one period

    @property
    def _start(self) -> int:
        return self.end - 2 * self.points * self.step

    @cached_property
    def _levels(self) -> list[dict[str, Level]]:
        """At the end of each step of both periods."""
        ends = range(self._start + self.step, self.end, self.step)
        now = {tier.name: Level(tier.held.rows, tier.held.bytes) for tier in self.found.tiers}
        now |= {each.name: Level(each.held.rows, each.held.bytes) for each in self.found.kept}
        return [*(catalog.statistics.levels_before(self.store, self.found.dataset, end) for end in ends), now]

    def measures(self) -> Iterator[Measure]:
        dataset, both_periods = self.found.dataset, (self._start, self.step, 2 * self.points)
        figures: tuple[Figure, ...] = ("accepted", "moved", "seconds")
        collected, moved, seconds = (catalog.statistics.sums(self.store, dataset, f, *both_periods) for f in figures)
        # The totals include the tiers and rules that have been removed since.
        yield from self._held(ALL)
        yield self._measure(ALL, "rows collected", "rows", collected[dataset.id])
        if dataset.rules or moved:
            yield self._measure(ALL, "rows moved", "rows", self._added(moved.values()))
            yield self._measure(ALL, "run time", "seconds", self._added(seconds.values()))
        for number, tier in enumerate(self.found.tiers):
            if not (tier.rule and tier.rule.delete):
                yield from self._held(tier.name)
            if tier.name == COLLECTED:
                yield self._measure(tier.name, "rows collected", "rows", collected[dataset.id])
            elif tier.name == child_name(number):
                yield self._measure(tier.name, "rows moved", "rows", moved[number])
                yield self._measure(tier.name, "run time", "seconds", seconds[number])
        for kept in self.found.kept:
            yield from self._held(kept.name)

    def _added(self, of_rules: Collection[list[float]]) -> list[float]:
        return [sum(each[step] for each in of_rules) for step in range(2 * self.points)]

    def _held(self, tier: str) -> Iterator[Measure]:
        steps = [[level for name, level in each.items() if tier in (ALL, name)] for each in self._levels]
        # Kept rows are copies: they add to the space of all tiers, and not to their rows.
        rows = (
            sum(own.rows for name, own in each.items() if tier == name or (tier == ALL and not is_kept(name)))
            for each in self._levels
        )
        sizes = (_total(each.bytes for each in own) for own in steps)
        yield self._measure(tier, "rows held", "rows", rows, is_level=True)
        yield self._measure(tier, "space used", "bytes", sizes, is_level=True)

    def _measure(
        self, tier: str, name: str, unit: Unit, both_periods: Iterable[float | None], is_level: bool = False
    ) -> Measure:
        both = tuple(both_periods)
        return Measure(tier, name, unit, is_level, both[self.points :], both[: self.points])
