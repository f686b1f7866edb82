"""Where buckets start in a time zone, one instant at a time."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from functools import cache

from lifecycle_pipeline.model.instants import MICROSECOND, to_datetime, to_instant, zone_named
from lifecycle_pipeline.model.periods import DAY, HOUR, Age, Grain

_SECOND = 1_000_000
_FIRST_MONDAY = 4 * DAY
_SCAN = 256 * DAY


def offset_at(zone: str, instant: int) -> int:
    return (to_datetime(instant).astimezone(zone_named(zone)).utcoffset() or timedelta()) // MICROSECOND


def clock_changes(zone: str, earliest: int, latest: int) -> list[int]:
    """The instants in (earliest, latest] from which the zone has a new offset."""
    if isinstance(zone_named(zone), timezone):
        return []
    scans = range(earliest // _SCAN, latest // _SCAN + 1)
    return [change for scan in scans for change in _scan_for_changes(zone, scan) if earliest < change <= latest]


@cache
def _scan_for_changes(zone: str, scan: int) -> list[int]:
    # zoneinfo does not list its transitions. No zone has had two within a day.
    changes = []
    for day in range(scan * _SCAN, (scan + 1) * _SCAN, DAY):
        before = offset_at(zone, day)
        if offset_at(zone, day + DAY) != before:
            seconds = range(day, day + DAY + 1, _SECOND)
            changes.append(seconds[bisect_left(seconds, True, key=lambda second: offset_at(zone, second) != before)])
    return changes


def first_instant_at(zone: str, wall: int) -> int:
    """When the local clock first reads `wall` or later, also where it skips or repeats that reading."""
    instant = wall - DAY
    for change in clock_changes(zone, wall - DAY, wall + DAY):
        if wall - offset_at(zone, instant) < change:
            break
        instant = change
    return max(instant, wall - offset_at(zone, instant))


def _add_months(wall: int, months: int) -> int:
    """The same day of the month, or the last where the month is shorter."""
    moment = to_datetime(wall)
    year, month = divmod(moment.year * 12 + moment.month - 1 + months, 12)
    last_day = (datetime(year + (month + 1) // 12, (month + 1) % 12 + 1, 1, tzinfo=UTC) - timedelta(days=1)).day
    return to_instant(moment.replace(year=year, month=month + 1, day=min(moment.day, last_day)))


def before(instant: int, age: Age, zone: str = "UTC") -> int:
    """`instant` minus the age. Days and longer go by the local calendar."""
    if age.unit in ("minute", "hour"):
        return instant - age.length
    wall = instant + offset_at(zone, instant)
    return first_instant_at(zone, _add_months(wall, -age.months) if age.months else wall - age.length)


@dataclass(frozen=True)
class Calendar:
    """The buckets of one grain in one zone."""

    grain: Grain
    zone: str

    def start(self, instant: int) -> int:
        """The start of the bucket that holds `instant`."""
        return self._bounds(instant)[0]

    def end(self, instant: int) -> int:
        return self._bounds(instant)[1]

    def ceiling(self, instant: int) -> int:
        start, end = self._bounds(instant)
        return start if start == instant else end

    def starts(self, earliest: int, latest: int) -> Iterator[int]:
        start = self.start(earliest)
        while start <= latest:
            yield start
            start = self.end(start)

    def _bounds(self, instant: int) -> tuple[int, int]:
        wall = instant + offset_at(self.zone, instant)
        if self.grain.length <= HOUR:
            # A clock change always starts a bucket, so autumn's repeated hour is two.
            start = instant - wall % self.grain.length
            end = start + self.grain.length
            for change in clock_changes(self.zone, start, end):
                start, end = (change, end) if change <= instant else (start, change)
            return start, end
        wall = self._round_down(wall)
        # Where the clock was set back across an edge, the later bucket has already begun.
        while (end := first_instant_at(self.zone, self._following(wall))) <= instant:
            wall = self._following(wall)
        return first_instant_at(self.zone, wall), end

    def _round_down(self, wall: int) -> int:
        if months := self.grain.months:
            moment = to_datetime(wall)
            return to_instant(datetime(moment.year, moment.month - (moment.month - 1) % months, 1, tzinfo=UTC))
        return wall - (wall - _FIRST_MONDAY) % self.grain.length

    def _following(self, wall: int) -> int:
        return _add_months(wall, self.grain.months) if self.grain.months else wall + self.grain.length
