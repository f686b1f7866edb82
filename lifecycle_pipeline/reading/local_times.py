"""Local clock readings to instants."""

from datetime import timezone

import polars as pl

from lifecycle_pipeline.model.instants import MICROSECOND, zone_named
from lifecycle_pipeline.model.periods import DAY


def instants_of(readings: pl.Series, zone: str) -> tuple[pl.Series, pl.Series | None]:
    """The first instant at which the clock shows each reading, and the last if any differs. None where it skips."""
    if isinstance(fixed := zone_named(zone), timezone):
        offset = fixed.utcoffset(None) // MICROSECOND
        return readings - offset if offset else readings, None
    clock = readings.cast(pl.Datetime("us")).dt
    only = clock.replace_time_zone(zone, ambiguous="null", non_existent="null").to_physical()
    if only.null_count() == readings.null_count():
        return only, None
    first = clock.replace_time_zone(zone, ambiguous="earliest", non_existent="null").to_physical()
    if first.null_count() == only.null_count():
        return first, None
    return first, clock.replace_time_zone(zone, ambiguous="latest", non_existent="null").to_physical()


def lines_of_second_pass(repeated: pl.DataFrame) -> pl.Series:
    """Takes the rows of repeated hours in their order: line, reading and keys.

    Where a key has a reading twice, the first is the earlier. Where it has none twice, as in a log, the second pass
    starts where the clock goes back.
    """
    reading = pl.col("reading")
    night = [*(name for name in repeated.columns if name not in ("line", "reading")), reading // DAY]
    went_back = (reading.diff() < 0).fill_null(False).cum_max()
    later = pl.when(reading.is_duplicated().any()).then(~reading.is_first_distinct()).otherwise(went_back)
    return repeated.filter(later.over(night))["line"]
