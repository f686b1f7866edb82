"""When a load view runs: a daily time such as 05:00, or a cron rule."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator

_FORMS = "write a daily time such as '05:00', or a cron rule of five parts such as '0 */6 * * 1-5'"
# What every cron agrees on. Dagster reads these rules with a parser of its own.
_ITEM = r"(\*|\w+-\w+)(/\d+)?|\d+|[a-z]{3}"
_PART = re.compile(rf"({_ITEM})(,({_ITEM}))*|l", re.ASCII | re.IGNORECASE)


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
    start = after.astimezone(ZoneInfo(zone))
    runs = {run.astimezone(UTC) for each in schedules for run in islice(CronSim(cron_rule(each), start), count)}
    return sorted(runs)[:count]
