"""The runs of load views, their states and their log."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from lifecycle_pipeline.model.instants import to_datetime
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.log import Level

ViewState = Literal["STOPPED", "STARTING", "STARTED", "STOPPING", "ERROR"]
RunKind = Literal["load", "rebuild", "rollback"]
DONE = "Done"
KEPT_RUNS = 1000
# Tells a Dagster run which STARTING run it is to carry out.
RESERVED_RUN_TAG = "lifecycle/load_run"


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
    read: int  # accepted rows that it looked at
    loaded: int  # those of them that passed the view's `where`
    written: int  # history rows that it added or changed, over all scopes

    @property
    def is_complete(self) -> bool:
        return self.task == DONE

    def __str__(self) -> str:
        counts = f" Read {counted(self.read, 'row')}, loaded {self.loaded:,} and wrote {self.written:,}."
        return f"Run {self.run} of '{self.view}': {self.task.rstrip('.')}.{counts * (self.kind != 'rollback')}"


@dataclass(frozen=True)
class LogLine:
    run: int
    at: datetime
    level: Level
    message: str


def runs_where(store: Store, condition: str, *parameters: Any, limit: int = -1) -> list[LoadRun]:
    """Newest first."""
    found = store.rows(f"SELECT * FROM load_runs WHERE {condition} ORDER BY run DESC LIMIT {limit}", *parameters)
    return [_run(dict(row)) for row in found]


def _run(row: dict[str, Any]) -> LoadRun:
    row |= {name: to_datetime(row[name]) for name in ("at", "ended") if row[name] is not None}
    row["parameters"] = json.loads(row["parameters"])
    return LoadRun(**row)


def run_numbered(store: Store, run: int) -> LoadRun:
    return runs_where(store, "run = ?", run)[0]


def life_sign(store: Store, view: str) -> Lock:
    """Shared by the processes that have a run of this view under way."""
    return Lock(store, "store", f"load-{view}")


def runs_under_way(store: Store) -> list[LoadRun]:
    """Those whose process is gone end here, in error."""
    for run in runs_where(store, "ended IS NULL"):
        if life_sign(store, run.view).is_free():
            end_dead_run(store, run.run)
    return runs_where(store, "ended IS NULL")


def end_dead_run(store: Store, run: int) -> None:
    end_run(store, run, "ERROR", "Its process is gone. The next run loads what it did not")


def end_run(store: Store, run: int, state: ViewState, outcome: str) -> None:
    """Unless it has ended already."""
    with store.transaction():
        ending = "UPDATE load_runs SET state = ?, task = ?, ended = ? WHERE run = ? AND ended IS NULL RETURNING run"
        if store.value(ending, state, outcome, store.now(), run):
            log_run(store, run, f"{outcome.rstrip('.')}.", "ERROR" if state == "ERROR" else "INFO")


def forget_old_runs(store: Store, view: str) -> None:
    """With their logs. A run that can still be taken back stays."""
    newest_forgotten = "SELECT run FROM load_runs WHERE view = ?1 ORDER BY run DESC LIMIT 1 OFFSET ?2"
    reversible = (
        "SELECT run FROM loads JOIN datasets ON id = dataset WHERE view = ?1 AND final_commit <= reversible_until"
    )
    old = f"view = ?1 AND run <= ({newest_forgotten}) AND run NOT IN ({reversible})"
    store.execute(f"DELETE FROM loads WHERE {old}", view, KEPT_RUNS)
    store.execute(f"DELETE FROM load_runs WHERE {old} AND ended IS NOT NULL", view, KEPT_RUNS)


def log_run(store: Store, run: int, message: str, level: Level = "INFO") -> None:
    store.execute("INSERT INTO load_log VALUES (?, ?, ?, ?)", run, store.now(), level, message)


def log_of(store: Store, view: str, limit: int) -> list[LogLine]:
    """The latest lines, oldest first."""
    found = store.rows(
        "SELECT run, load_log.at, level, message FROM load_log JOIN load_runs USING (run) "
        "WHERE view = ? ORDER BY load_log.rowid DESC LIMIT ?",
        *(view, limit),
    )
    return [LogLine(run, to_datetime(at), level, message) for run, at, level, message in reversed(found)]
