"""When a load view runs: a daily time such as 05:00, or a cron rule."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator

_FORMS = "write a daily time such as '05:00', or a cron rule of five parts such as '0 */6 * * 1-5'"
# What every cron agrees on. Dagster reads these rules with a parser of its own.
_ITEM = r"(\*|\w+-\w+)(/\d+)?|\d+|[a-z]{3}"
_PART = re.compile(rf"({_ITEM})(,({_ITEM}))*|l", re.ASCII | re.IGNORECASE)
_CLOCK_CHANGE = timedelta(hours=2)
# Daily, weekly and monthly rules, for which Dagster has a way of its own.
_SIMPLE = re.compile(r"\d+ \d+ (\* \* [\w*,/-]+|(1?\d|2[0-8]) \* \*)")


def checked_schedule(written: str) -> str:
    """In its one spelling."""
    if daily := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(:00)?", written.strip()):
        return f"{int(daily[1]):02}:{daily[2]}"
    parts = written.split()
    if len(parts) != 5 or not all(map(_PART.fullmatch, parts)):
        raise ValueError(f"'{written}' is not a schedule: {_FORMS}")
    days = (parts[2], parts[4])
    if "*" not in days and any("*" in part for part in days):
        raise ValueError(f"'{written}' is ambiguous: with both days of the month and of the week, list them without *")
    try:
        # Without its weekdays too, as Dagster fails on a date that never comes.
        for rule in (parts, [*parts[:4], "*"]):
            next(CronSim(" ".join(rule), datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        raise ValueError(f"'{written}' is not a cron rule: {str(error).lower() or 'it would never run'}") from None
    return " ".join(parts)


Schedule = Annotated[str, AfterValidator(checked_schedule)]


def cron_rule(schedule: str) -> str:
    hour, is_daily, minute = schedule.partition(":")
    return f"{int(minute)} {int(hour)} * * *" if is_daily else schedule


def sentence(schedule: str, zone: str) -> str:
    return f"{CronSim(cron_rule(schedule), datetime.now(UTC)).explain()} ({zone})"


def next_runs(schedules: Iterable[str], zone: str, after: datetime, count: int = 3) -> list[datetime]:
    """In UTC. Schedules that coincide give one run."""
    runs = {run for each in schedules for run in _runs_after(cron_rule(each), ZoneInfo(zone), after, count)}
    return sorted(runs)[:count]


def _runs_after(rule: str, zone: ZoneInfo, after: datetime, count: int) -> list[datetime]:
    """At least `count`. It goes by the wall clock, on which a later time may have come before an earlier one."""
    runs: set[datetime] = set()
    for wall in CronSim(rule, after.astimezone(zone).replace(tzinfo=None) - _CLOCK_CHANGE):
        first = min(_passes(wall, zone))
        if sum(run < first for run in runs) >= count:
            break
        runs.update(run for run in _as_dagster_runs(rule, wall, zone) if run > after)
    return sorted(runs)


def _passes(wall: datetime, zone: ZoneInfo) -> list[datetime]:
    """The time by the offsets before and after a change of the clocks. Far from one, they are equal."""
    return [wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)]


def _as_dagster_runs(rule: str, wall: datetime, zone: ZoneInfo) -> list[datetime]:
    """Dagster runs the schedules, so its choices at a change of the clocks are the true ones."""
    earlier, later = _passes(wall, zone)
    is_hourly, is_usual_hour = rule.split()[1] == "*", wall.hour in (1, 2, 3)
    if earlier > later:  # skipped
        end_of_gap = _passes(wall.replace(minute=0), zone)[0]
        return [] if is_hourly else [end_of_gap if is_usual_hour else earlier]
    if is_hourly:
        return [earlier, later]
    return [later if is_usual_hour or not _SIMPLE.fullmatch(rule) else earlier]
