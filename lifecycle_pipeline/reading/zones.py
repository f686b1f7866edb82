"""A zone's rules for many times at once. They are zoneinfo's, as for buckets: those that Polars has built in lag."""

from contextlib import suppress
from functools import lru_cache

import polars as pl

from lifecycle_pipeline.model.calendar import clock_changes, offset_at
from lifecycle_pipeline.model.instants import to_datetime, zone_named
from lifecycle_pipeline.model.periods import DAY, HOUR

SEASON = 64 * DAY
# These hold unless the dataset's own zone uses the name. Others, such as CST and IST, stand for several zones.
_HOURS = {"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_HOURS |= {"EST": -5, "EDT": -4, "PST": -8, "PDT": -7}


def instants_of(readings: pl.Series, zone: str) -> tuple[pl.Series, pl.Series]:
    """The instant of each clock reading by the offset before a change, and by that after it.

    The first is the less where the clock shows the reading twice, and the greater where it skips it.
    """
    changes = _changes_around(readings, zone)
    early = {instant + max(offsets): offsets[1] for instant, offsets in changes.items()}
    late = {instant + min(offsets): offsets[1] for instant, offsets in changes.items()}
    first = readings - _looked_up(readings, early)
    return first, first if early == late else readings - _looked_up(readings, late)


def readings_of(instants: pl.Series, zone: str) -> pl.Series:
    changes = _changes_around(instants, zone)
    return instants + _looked_up(instants, {instant: after for instant, (_, after) in changes.items()})


def _changes_around(times: pl.Series, zone: str) -> dict[int, tuple[int, int]]:
    """The offsets before and after each. Every stretch that holds times starts with one that changes nothing."""
    least, most = times.min(), times.max()
    if not isinstance(least, int) or not isinstance(most, int):
        return {0: (0, 0)}
    stretches = [(least, most)]
    if most - least > 100 * SEASON:
        stretches = [(season * SEASON, (season + 1) * SEASON) for season in (times // SEASON).drop_nulls().unique()]
    instants = {start - 2 * DAY for start, _ in stretches}
    instants.update(each for start, end in stretches for each in clock_changes(zone, start - 3 * DAY, end + DAY))
    return {instant: (offset_at(zone, instant - 1), offset_at(zone, instant)) for instant in sorted(instants)}


def _looked_up(times: pl.Series, offsets_from: dict[int, int]) -> pl.Series | int:
    edges, offsets = zip(*sorted(offsets_from.items()), strict=True)
    if len(set(offsets)) == 1:
        return int(offsets[0])
    return pl.Series((offsets[0], *offsets)).gather(pl.Series(edges).search_sorted(times, "right"))


@lru_cache(maxsize=4096)
def zone_meant(name: str, zone: str, season: int) -> str | int | None:
    """What a name such as CST stands for at that time: an offset, or a zone to place the reading in."""
    if "/" in name:
        with suppress(ValueError):
            zone_named(name)
            return name
    instants = range((season - 4) * SEASON, (season + 5) * SEASON, 8 * DAY)
    named = (each for each in instants if to_datetime(each).astimezone(zone_named(zone)).tzname() == name)
    if offsets := {offset_at(zone, each) for each in named}:
        return offsets.pop() if len(offsets) == 1 else zone
    return _HOURS[name] * HOUR if name in _HOURS else None
