"""The runs of load views, and in `load_log` their log."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from lifecycle_pipeline.model.instants import to_datetime
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store.catalog import loads
from lifecycle_pipeline.store.catalog.log import Level
from lifecycle_pipeline.store.catalog.writer import Writer, insert
from lifecycle_pipeline.store.home import Store

ViewState = Literal["STOPPED", "STARTING", "STARTED", "STOPPING", "ERROR"]
RunKind = Literal["load", "rebuild", "rollback"]
KEPT_RUNS = 1000


@dataclass(frozen=True)
class LoadRun:
    run: int
    view: str
    kind: RunKind
    range: str
    parameters: dict[str, str]
    who: str
    at: datetime
    ended: datetime | None
    state: ViewState
    task: str  # afterwards, how it ended
    is_complete: bool  # it did all of its work, and has not been taken back
    read: int  # accepted rows that it looked at
    loaded: int  # those of them that passed the view's `where`
    written: int  # history rows that it added or changed, over all scopes

    def __str__(self) -> str:
        counts = f" Read {counted(self.read, 'row')}, loaded {self.loaded:,} and wrote {self.written:,}."
        return f"Run {self.run} of '{self.view}': {self.task.rstrip('.')}.{counts * (self.kind != 'rollback')}"


@dataclass(frozen=True)
class LogLine:
    run: int
    at: datetime
    level: Level
    message: str


def _where(store: Store, condition: str, *parameters: Any, limit: int = -1) -> list[LoadRun]:
    """Newest first."""
    found = store.rows(f"SELECT * FROM load_runs WHERE {condition} ORDER BY run DESC LIMIT {limit}", *parameters)
    return [_run(dict(row)) for row in found]


def _run(row: dict[str, Any]) -> LoadRun:
    row |= {name: to_datetime(row[name]) for name in ("at", "ended") if row[name] is not None}
    row |= {"parameters": json.loads(row["parameters"]), "is_complete": bool(row["is_complete"])}
    return LoadRun(**row)


def numbered(store: Store, run: int) -> LoadRun:
    return _where(store, "run = ?", run)[0]


def latest(store: Store, view: str, limit: int, *, only_complete: bool = False) -> list[LoadRun]:
    return _where(store, "view = ? AND is_complete >= ?", view, only_complete, limit=limit)


def latest_loading(store: Store, view: str) -> int:
    return int(store.value("SELECT max(run) FROM load_runs WHERE view = ? AND kind != 'rollback'", view))


def unended(store: Store) -> list[LoadRun]:
    return _where(store, "ended IS NULL")


def add(store: Store, view: str, kind: RunKind, load_range: str, parameters: Mapping[str, str]) -> int:
    """Older runs than the kept ones go, with their logs, unless they can still be taken back."""
    asked = {"view": view, "kind": kind, "range": load_range, "parameters": json.dumps(dict(parameters))}
    run = insert(store, "load_runs", who=store.who, at=store.now(), task="Waiting for its turn", **asked)
    newest_forgotten = "SELECT run FROM load_runs WHERE view = ?1 ORDER BY run DESC LIMIT 1 OFFSET ?2"
    old = f"view = ?1 AND run <= ({newest_forgotten}) AND run NOT IN (SELECT run FROM reversible_loads)"
    store.execute(f"DELETE FROM load_runs WHERE {old} AND ended IS NOT NULL", view, KEPT_RUNS)
    loads.remove_orphaned(store)
    return run


def update(writer: Writer, run: int, **values: str | int) -> None:
    changes = ", ".join(f"{name} = ?" for name in values)
    writer.execute(f"UPDATE load_runs SET {changes} WHERE run = ?", *values.values(), run)


def count(writer: Writer, run: int, read: int, loaded: int, written: int) -> None:
    """Of the one dataset whose load has just been added."""
    loads.count_newest(writer, run, loads.Counts(read, loaded, written))
    changes = "read = read + ?, loaded = loaded + ?, written = written + ?"
    writer.execute(f"UPDATE load_runs SET {changes} WHERE run = ?", read, loaded, written, run)


def end(store: Store, run: int, state: ViewState, outcome: str, *, is_complete: bool = False) -> None:
    """Unless it has ended already."""
    with store.transaction():
        if _where(store, "run = ? AND ended IS NULL", run):
            update(store, run, state=state, task=outcome, ended=store.now(), is_complete=is_complete)
            log(store, run, f"{outcome.rstrip('.')}.", "ERROR" if state == "ERROR" else "INFO")


def log(store: Store, run: int, message: str, level: Level = "INFO") -> None:
    insert(store, "load_log", run=run, at=store.now(), level=level, message=message)


def log_of(store: Store, view: str, limit: int) -> list[LogLine]:
    """The latest lines, oldest first."""
    found = store.rows(
        "SELECT run, load_log.at, level, message FROM load_log JOIN load_runs USING (run) "
        "WHERE view = ? ORDER BY load_log.rowid DESC LIMIT ?",
        *(view, limit),
    )
    return [LogLine(run, to_datetime(at), level, message) for run, at, level, message in reversed(found)]
