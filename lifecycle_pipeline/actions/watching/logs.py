"""Reading the log of what was done, and by whom."""

from contextlib import suppress
from datetime import datetime
from typing import get_args

from lifecycle_pipeline.actions.watching.ages import age_given
from lifecycle_pipeline.actions.watching.status import selected
from lifecycle_pipeline.model.calendar import before
from lifecycle_pipeline.model.errors import InputError, suggest
from lifecycle_pipeline.model.instants import parse_instant
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.log import Level, LogEntry, Wanted
from lifecycle_pipeline.store.home import Store

_LEVELS: tuple[Level, ...] = get_args(Level)


def logs(
    store: Store,
    dataset: str | None = None,
    *,
    tag: str | None = None,
    since: datetime | str = "24 hours",
    level: str = "INFO",
    rule: int | str | None = None,
    limit: int | None = None,
) -> list[LogEntry]:
    """Oldest first. `since` is an age or a time, `level` the mildest one wanted, and `limit` keeps the newest."""
    wanted = wanted_entries(store, dataset, tag=tag, since=since, level=level, rule=rule)
    return catalog.log.newest(store, wanted, -1 if limit is None else min(limit, 2**62))[::-1]


def wanted_entries(
    store: Store,
    dataset: str | None,
    *,
    since: datetime | str,
    level: str,
    rule: int | str | None,
    tag: str | None = None,
    zone: str = "UTC",
) -> Wanted:
    """`zone` is that of a time without an offset."""
    mildest = {"WARN": "WARNING"}.get(level.upper(), level.upper())
    if mildest not in _LEVELS:
        raise InputError(f"'{level}' is not a level.", suggest(level, _LEVELS))
    if rule is not None and dataset is None:
        raise InputError("A rule's log belongs to one dataset.", "Name the dataset.")
    datasets = None if dataset is None and tag is None else selected(store, dataset, tag)
    number = datasets[0].rule_number(rule) if datasets and rule is not None else None
    return Wanted(_start(store, since, zone), _LEVELS[_LEVELS.index(mildest) :], datasets, number)


def _start(store: Store, since: datetime | str, zone: str) -> int:
    with suppress(InputError):
        return parse_instant(since, zone)
    return before(store.now(), age_given(since, "Give an age such as '7 days', or a time."), zone)
