"""Reading the log of what was done, and by whom."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from lifecycle_pipeline.actions.watching.ages import age_given
from lifecycle_pipeline.actions.watching.status import selected
from lifecycle_pipeline.model.calendar import before
from lifecycle_pipeline.model.errors import InputError, suggest
from lifecycle_pipeline.model.instants import parse_instant, to_text
from lifecycle_pipeline.store.catalog import load_dataset, rule_number
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.log import Level

_LEVELS: tuple[Level, ...] = get_args(Level)


@dataclass(frozen=True)
class LogEntry:
    at: int
    level: Level
    dataset: str | None
    rule: int | None
    who: str
    message: str

    def __str__(self) -> str:
        return f"{to_text(self.at)} {self.level} {self.dataset or '-'} ({self.who}): {self.message}"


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
    wanted = {"WARN": "WARNING"}.get(level.upper(), level.upper())
    if wanted not in _LEVELS:
        raise InputError(f"'{level}' is not a level.", suggest(level, _LEVELS))
    levels = _LEVELS[_LEVELS.index(wanted) :]
    conditions = [f"at >= {_start(store, since)}", f"level IN ({', '.join('?' * len(levels))})"]
    if dataset is not None or tag is not None:
        conditions.append(f"dataset IN ({', '.join(str(each.id) for each in selected(store, dataset, tag))})")
    if rule is not None:
        if dataset is None:
            raise InputError("A rule's log belongs to one dataset.", "Name the dataset.")
        conditions.append(f"rule = {rule_number(load_dataset(store, dataset), rule)}")
    newest_first = store.rows(
        "SELECT at, level, name, rule, who, message FROM log LEFT JOIN datasets ON datasets.id = dataset "
        f"WHERE {' AND '.join(conditions)} ORDER BY at DESC, log.id DESC LIMIT ?",
        *(*levels, -1 if limit is None else min(limit, 2**62)),
    )
    return [LogEntry(*row) for row in reversed(newest_first)]


def _start(store: Store, since: datetime | str) -> int:
    with suppress(InputError):
        return parse_instant(since)
    return before(store.now(), age_given(since, "Give an age such as '7 days', or a time."))
