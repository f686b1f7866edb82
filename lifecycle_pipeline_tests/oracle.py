"""The right answers, from raw rows by the plainest means. Shares no code with the product."""

import calendar
import math
import statistics
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

MINUTE = timedelta(minutes=1)


@cache
def _label(moment, grain, zone, split_weeks):
    """Equal for two instants exactly if they share a bucket."""
    count, unit = int(grain.split()[0]), grain.split()[1].removesuffix("s")
    local = moment.astimezone(ZoneInfo(zone))
    if unit == "minute" or (unit, count) == ("hour", 1):
        return local.date(), local.hour, local.minute // (count if unit == "minute" else 60), local.utcoffset()
    return {
        "hour": (local.date(), local.hour // count),
        "day": local.date(),
        "week": (local.isocalendar()[:2], local.month if split_weeks else 0),
        "month": (local.year, local.month),
        "quarter": (local.year, (local.month - 1) // 3),
        "year": local.year,
    }[unit]


@cache
def _bucket_of_minute(moment, grain, zone, split_weeks):
    label = _label(moment, grain, zone, split_weeks)
    for step in (timedelta(days=8), timedelta(hours=4), 15 * MINUTE, MINUTE):
        while _label(moment - step, grain, zone, split_weeks) == label:
            moment -= step
    return moment


def bucket(moment, grain, zone="UTC", split_weeks=True):
    """Walks back in time for as long as the local clock shows the same period."""
    if not isinstance(moment, datetime):
        return bucket(datetime(moment.year, moment.month, moment.day, tzinfo=UTC), grain, "UTC", split_weeks).date()
    return _bucket_of_minute(moment.astimezone(UTC).replace(second=0, microsecond=0), grain, zone, split_weeks)


def earlier(moment, age, zone="UTC"):
    """By the clock for minutes and hours, and else by the local calendar: a month back from 31 March is 29 February."""
    count, unit = int(age.split()[0]), age.split()[1].removesuffix("s")
    if unit in ("minute", "hour"):
        return moment - timedelta(**{f"{unit}s": count})
    local = moment.astimezone(ZoneInfo(zone)).replace(fold=0)
    if unit in ("day", "week"):
        return (local - timedelta(**{f"{unit}s": count})).astimezone(UTC)
    year, month = divmod(local.year * 12 + local.month - 1 - count * (12 if unit == "year" else 1), 12)
    return local.replace(year, month + 1, min(local.day, calendar.monthrange(year, month + 1)[1])).astimezone(UTC)


def result(operation, rows, field, time="t", weight=None):
    rows = [row for row in rows if row.get(field) is not None]
    values = [row[field] for row in rows]
    if operation in ("COUNT", "DISTINCT"):
        return len(values if operation == "COUNT" else set(values))
    if not values:
        return None
    if operation in ("MIN", "MAX"):
        return min(values) if operation == "MIN" else max(values)
    if operation in ("FIRST", "LAST"):
        return (min if operation == "FIRST" else max)((row[time], row[field]) for row in rows)[1]
    if operation == "SUM":
        return math.fsum(values) if isinstance(values[0], float) else sum(values)
    if operation == "AVG":
        return float(sum(map(Fraction, values)) / len(values))
    if operation in ("VARIANCE", "STDDEV"):
        variance = float(statistics.variance(map(Fraction, values))) if len(values) > 1 else None
        return math.sqrt(variance) if variance and operation == "STDDEV" else variance
    if operation == "WAVG":
        pairs = [(Fraction(row[field]), Fraction(row[weight])) for row in rows if row.get(weight) is not None]
        total = sum(w for _, w in pairs)
        return float(sum(value * w for value, w in pairs) / total) if total else None
    share = Fraction(1, 2) if operation == "MEDIAN" else Fraction(operation[1:].replace("_", ".")) / 100
    return Near(sorted(values)[math.floor(share * (len(values) - 1))])


class Near(float):
    """A percentile: right to within 1%."""


def aggregate(rows, grain, results, keys=(), zone="UTC", time="t", weight=None, split_weeks=True):
    """`results` maps a column's name to (field, operation). Gives rows by (bucket, *keys)."""
    groups = defaultdict(list)
    for row in rows:
        groups[bucket(row[time], grain, zone, split_weeks), *(row.get(key) for key in keys)].append(row)
    return {
        group: {name: result(operation, members, field, time, weight) for name, (field, operation) in results.items()}
        | {"_rows": len(members)}
        for group, members in groups.items()
    }


STEP_OPERATIONS = ("INCREASE", "RATE", "INTEGRAL", "TAVG")
MICROSECOND = timedelta(microseconds=1)


def following(moment, grain, zone="UTC", split_weeks=True):
    """The start of the next bucket."""
    own, moment = _label(start := bucket(moment, grain, zone, split_weeks), grain, zone, split_weeks), start
    for step in (timedelta(days=8), timedelta(hours=4), 15 * MINUTE, MINUTE):
        while _label(moment + step, grain, zone, split_weeks) == own:
            moment += step
    return moment + MINUTE


def _parts(start, end, grain, zone, split_weeks):
    """A stretch of time, cut at the edges of its buckets. Without a grain there is one."""
    while True:
        until = min(end, following(start, grain, zone, split_weeks)) if grain else end
        yield grain and bucket(start, grain, zone, split_weeks), start, until
        if (start := until) == end:
            return


def walk(
    rows,
    field,
    grain,
    series=(),
    keys=None,
    zone="UTC",
    *,
    split_weeks=True,
    max_gap=timedelta(days=31),
    reset_below=Fraction(9, 10),
    linear=False,
    since=None,
    until=None,
):
    """The four results of a field's steps, by (bucket, *keys). Only the time from `since` up to `until` counts."""
    values, groups = defaultdict(list), defaultdict(list)
    for row in rows:
        if row.get(field) is not None:
            values[tuple(row.get(key) for key in series)].append((row["t"], Fraction(row[field])))
    for own, points in values.items():
        group = own if keys is None else tuple(own[series.index(key)] for key in keys)
        for (start, before), (end, after) in pairwise(sorted(points)):
            first, last, length = max(start, since or start), min(end, until or end), (end - start) // MICROSECOND
            if end - start > max_gap or first > last or (length and first == last) or first == until:
                continue
            rise = after if after < before and after < before * reset_below else after - before
            slope = (after - before) / length if linear and length else 0
            for label, a, b in _parts(first, last, grain, zone, split_weeks):
                time, passed = (b - a) // MICROSECOND, (a - start) // MICROSECOND
                area = (before + slope * (passed + Fraction(time, 2))) * time / 10**6
                groups[label, *group].append((own, a, b, rise * Fraction(time, length) if length else rise, area))
    results = {}
    for group, parts in groups.items():
        rise, area = sum(part[3] for part in parts), sum(part[4] for part in parts)
        covering = [part for part in parts if part[1] < part[2]]
        seconds = reach = sum((b - a for _, a, b, *_ in covering), timedelta()).total_seconds()
        if len({part[0] for part in covering}) > 1:
            reach = (max(part[2] for part in covering) - min(part[1] for part in covering)).total_seconds()
        rate, mean = (float(rise) / reach, float(area) / seconds) if seconds else (None, None)
        results[group] = dict(zip(STEP_OPERATIONS, (float(rise), rate, float(area), mean), strict=True))
    return results


def with_steps(expected, walked, field, operations=STEP_OPERATIONS, crossed=True):
    """What `aggregate` gave, with what `walk` gave. `crossed` adds the buckets that no row falls in."""
    groups = expected | ({group: {"_rows": 0} for group in walked.keys() - expected} if crossed else {})
    return {
        group: row | {f"{field}_{each}": walked.get(group, {}).get(each) for each in operations}
        for group, row in groups.items()
    }


def same(found, expected):
    if found is None or expected is None or isinstance(expected, int | Decimal | str | date):
        return found == expected
    return math.isclose(found, expected, rel_tol=0.01 if isinstance(expected, Near) else 1e-9, abs_tol=1e-11)


def assert_rows(frame, expected, keys=(), time="t"):
    """The frame has exactly the expected groups, each once, with the expected values."""
    found = {(row[time], *(row[key] for key in keys)): row for row in frame.to_dicts()}
    assert len(found) == frame.height, "a group appears twice"
    assert found.keys() == expected.keys(), (found.keys() - expected.keys(), expected.keys() - found.keys())
    for group, values in expected.items():
        for name, value in values.items():
            assert same(found[group][name], value), (group, name, found[group][name], value)
