"""Instants are whole microseconds since 1970 UTC inside the product, and aware datetimes at its edges."""

import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from difflib import get_close_matches
from functools import cache
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import AfterValidator

from lifecycle_pipeline.model.errors import InputError

MICROSECOND = timedelta(microseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_instant(moment: datetime) -> int:
    return (moment - _EPOCH) // MICROSECOND


def to_datetime(instant: int) -> datetime:
    return _EPOCH + instant * MICROSECOND


def to_text(instant: int) -> str:
    return to_datetime(instant).isoformat(timespec="seconds").replace("+00:00", "Z")


# Rows outside are rejected: such times are placeholders (0001-01-01, 9999-12-31), and calendars overflow near them.
EARLIEST = to_instant(datetime(1100, 1, 1, tzinfo=UTC))
LATEST = to_instant(datetime(3000, 1, 1, tzinfo=UTC))


@cache
def zone_named(name: str) -> tzinfo:
    if name.upper() in ("UTC", "Z"):
        return UTC
    if offset := re.fullmatch(r"(?:UTC)?([+-])([01]?[0-9])(?::?([0-5][0-9]))?", name):
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(size if offset[1] == "+" else -size)
    try:
        # The host's own zone differs from machine to machine, and buckets must not.
        if name != "localtime":
            return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        pass
    cities = {zone.rpartition("/")[2].casefold(): zone for zone in sorted(available_timezones()) if "/" in zone}
    nearest = get_close_matches(name.rpartition("/")[2].casefold(), cities, n=1, cutoff=0.75)
    hint = f" Did you mean '{cities[nearest[0]]}'?" if nearest else ""
    raise ValueError(f"'{name}' is not a time zone such as 'Europe/Paris', or an offset such as '+02:00'.{hint}")


def _check_zone(name: str) -> str:
    return "UTC" if zone_named(name) is UTC else name


ZoneName = Annotated[str, AfterValidator(_check_zone)]


def parse_instant(value: date | str, zone: str = "UTC") -> int:
    """A time given as an argument. Without an offset it is read in `zone`. A year or a month stands for its start."""
    text = str(value).strip()
    if re.fullmatch(r"[0-9]{4}(-[0-9]{2})?", text):
        text = f"{text}-01-01"[:10]
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"'{value}' is not a time.", "Write it as 2024-01-31 or 2024-01-31T12:00:00Z.") from None
    instant = to_instant(moment if moment.tzinfo else moment.replace(tzinfo=zone_named(zone)))
    if not EARLIEST <= instant <= LATEST:
        raise InputError(f"'{value}' is out of range.", "Give a time between the years 1100 and 3000.")
    return instant


def parse_range(start: date | str | None, end: date | str | None, zone: str) -> tuple[int, int]:
    first = EARLIEST if start is None else parse_instant(start, zone)
    last = LATEST if end is None else parse_instant(end, zone)
    if first >= last:
        advice = "Swap its start and its end." if first > last else "Its end is exclusive, so make that later."
        raise InputError(
            f"The range from {to_text(first)} to {to_text(last)} is {'reversed' if first > last else 'empty'}.", advice
        )
    return first, last
