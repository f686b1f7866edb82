"""Times in a dataset's own zone, for people to read."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timezone

import polars as pl

from lifecycle_pipeline.model.calendar import clock_changes, offset_at
from lifecycle_pipeline.model.instants import EARLIEST, LATEST, MICROSECOND, to_datetime, zone_named
from lifecycle_pipeline.model.periods import DAY

# Polars has no fixed offset but whole hours, and cannot even read a Parquet file with one. These zones keep theirs all
# year, and have since 2009 or longer.
_ZONE_AT_OFFSET = {
    "-09:30": "Pacific/Marquesas",
    "+04:30": "Asia/Kabul",
    "+05:30": "Asia/Kolkata",
    "+05:45": "Asia/Kathmandu",
    "+06:30": "Asia/Yangon",
    "+08:45": "Australia/Eucla",
    "+09:30": "Australia/Darwin",
}


def labelled(frame: pl.DataFrame, zone: str) -> pl.DataFrame:
    """The same instants, as datetimes of that zone. They stay in UTC where Polars has none like it."""
    if isinstance(zone_named(zone), timezone) and (offset := offset_at(zone, 0)):
        zone = _offset_text(offset)  # Polars knows +02:00, and neither +2 nor UTC+2
    with suppress(pl.exceptions.ComputeError):
        return _with_times(frame, lambda times: times.dt.convert_time_zone(_ZONE_AT_OFFSET.get(zone, zone)))
    return frame


def spelled(frame: pl.DataFrame, zone: str) -> pl.DataFrame:
    """As text with an offset, such as 2024-03-01T00:00:00+01:00. Offsets are zoneinfo's, as those of buckets are."""
    return frame if zone == "UTC" else _with_times(frame, lambda times: _spelled(times, zone))


def _with_times(frame: pl.DataFrame, change: Callable[[pl.Series], pl.Series]) -> pl.DataFrame:
    # Most methods of a series look it up by its name, and read ^...$ as a pattern.
    return pl.DataFrame(
        {each.name: change(each.rename("v")) if getattr(each.dtype, "time_zone", None) else each for each in frame}
    )


def _spelled(times: pl.Series, zone: str) -> pl.Series:
    instants = times.dt.epoch("us")
    bounded = instants.clip(EARLIEST, LATEST).fill_null(0)
    days = (bounded // DAY * DAY).unique()
    starts = sorted({start for day in days for start in (day, *clock_changes(zone, day, day + DAY))})
    offsets = [offset_at(zone, start) for start in starts]
    stretch = pl.Series(starts, dtype=pl.Int64).search_sorted(bounded, "right") - 1
    clock = (instants + pl.Series(offsets, dtype=pl.Int64).gather(stretch)).cast(pl.Datetime("us"))
    endings = pl.Series(map(_offset_text, offsets), dtype=pl.String)
    return clock.dt.to_string("%Y-%m-%dT%H:%M:%S%.f") + endings.gather(stretch)


def _offset_text(offset: int) -> str:
    return to_datetime(0).astimezone(timezone(offset * MICROSECOND)).isoformat()[len("1970-01-01T00:00:00") :]
