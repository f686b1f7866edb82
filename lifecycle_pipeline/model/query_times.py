"""The ends of a query's range, which may also be written as dashboards write them: now-7d, or epoch milliseconds."""

import re
from datetime import date

from lifecycle_pipeline.model.calendar import Calendar, before
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST, parse_range, to_datetime
from lifecycle_pipeline.model.periods import Age, Grain, Period

Time = date | str | int | None

_RELATIVE = re.compile(r"now(?:\s*([+-])\s*([0-9]{1,9})\s*([a-z]+))?(?:/([a-z]+))?", re.IGNORECASE)
# Grafana's, where only the letter's case tells these two apart.
_LETTERS = {"m": "minute", "M": "month"}
_DATE_AND_MINUTE = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])([01][0-9]|2[0-3])[0-5][0-9]")
_SECONDS = ("s", "second", "seconds")
_ADVICE = "Write it as now, now-15m, now-7d or now-1M/M. The units are s, m, h, d, w, M and y."


def query_range(start: Time, end: Time, zone: str, now: int) -> tuple[int, int]:
    return parse_range(_absolute(start, zone, now, is_end=False), _absolute(end, zone, now, is_end=True), zone)


def pinned(time: str, zone: str, now: int, *, is_end: bool) -> str:
    """Spelled so that it means the same later."""
    return str(_absolute(time, zone, now, is_end=is_end))


def _absolute(time: Time, zone: str, now: int, *, is_end: bool) -> date | str | None:
    if time is None or isinstance(time, date):
        return time
    text = str(time).strip()
    if _DATE_AND_MINUTE.fullmatch(text):
        advice = "Write it as 2024-01-31T12:00."
        raise InputError(f"'{text}' could be a date with a time, or milliseconds since 1970.", advice)
    if re.fullmatch(r"0|-?[0-9]{11,13}", text):
        return to_datetime(int(text) * 1000)
    if re.fullmatch(r"[0-9]{9,10}|[0-9]{14,}", text):
        raise InputError(f"'{text}' is not a time.", "A number counts milliseconds since 1970, such as 1704067200000.")
    if not text.lower().startswith("now"):
        return text
    try:
        instant = _relative(text, zone, now, is_end)
    except (ValueError, OverflowError):
        raise InputError(f"'{text}' is not a time.", _ADVICE) from None
    if not EARLIEST <= instant <= LATEST:
        raise InputError(f"'{text}' is out of range.", "Give a time between the years 1100 and 3000.")
    return to_datetime(instant)


def _relative(text: str, zone: str, now: int, is_end: bool) -> int:
    if not (match := _RELATIVE.fullmatch(text)):
        raise ValueError(text)
    sign, digits, unit, whole = match.groups()
    if sign:
        back = int(digits) * (1 if sign == "-" else -1)
        now = now - back * 1_000_000 if unit.lower() in _SECONDS else before(now, Age(back, _unit(unit)), zone)
    if not whole:
        return now
    calendar = Calendar(Grain(1, _unit(whole)), zone)
    return calendar.end(now) if is_end else calendar.start(now)


def _unit(word: str) -> str:
    return _LETTERS.get(word) or Period.parse(word).unit
