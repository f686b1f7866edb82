"""The life of a load view's run: STARTING, STARTED once it has its turn, then STOPPED or ERROR."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from lifecycle_pipeline.model.errors import LifecycleError, NotFoundError, RefusedError, suggest
from lifecycle_pipeline.model.load_view import LoadView
from lifecycle_pipeline.model.schedules import next_runs
from lifecycle_pipeline.store.catalog import read_definitions
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.load_runs import (
    DONE,
    LoadRun,
    LogLine,
    RunKind,
    ViewState,
    end_dead_run,
    end_run,
    forget_old_runs,
    life_sign,
    log_of,
    log_run,
    run_numbered,
    runs_under_way,
    runs_where,
)
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.log import Level

_POLL_SECONDS = 0.1


class StoppedError(Exception):
    """Someone has asked the run to stop."""


@dataclass(frozen=True)
class Running:
    store: Store
    id: int
    view: str

    def check(self) -> None:
        """Called wherever the run can end with nothing half done."""
        if self.store.value("SELECT state FROM load_runs WHERE run = ?", self.id) != "STARTED":
            raise StoppedError

    def task(self, text: str) -> None:
        self.check()
        self.store.execute("UPDATE load_runs SET task = ? WHERE run = ?", text, self.id)

    def log(self, message: str, level: Level = "INFO") -> None:
        log_run(self.store, self.id, message, level)
        self.store.notify(message)


@dataclass(frozen=True)
class ViewStatus:
    view: str
    definition: LoadView
    state: ViewState
    task: str  # what it is doing, or why it is in error
    next_runs: list[datetime]
    runs: list[LoadRun]  # newest first


def view_definitions(store: Store) -> dict[str, LoadView]:
    return read_definitions(store, only_dataset="").load_views


def view_named(store: Store, name: str) -> LoadView:
    if name not in (views := view_definitions(store)):
        raise NotFoundError(f"There is no load view '{name}'.", suggest(name, views))
    return views[name]


def view_status(store: Store, view: str, runs: int = 10) -> ViewStatus:
    """Its state, and its latest runs."""
    definition = view_named(store, view)
    under_way = [run for run in runs_under_way(store) if run.view == view]
    latest = runs_where(store, "view = ?", view, limit=runs)
    current = min(under_way, key=lambda run: run.state == "STARTING") if under_way else next(iter(latest), None)
    coming = next_runs(definition.schedules, definition.timezone, store.clock())
    if current is None or current.state == "STOPPED":
        return ViewStatus(view, definition, "STOPPED", "", coming, latest)
    return ViewStatus(view, definition, current.state, current.task, coming, latest)


def view_log(store: Store, view: str, lines: int = 100) -> list[LogLine]:
    view_named(store, view)
    runs_under_way(store)
    return log_of(store, view, lines)


def stop_view(store: Store, view: str, *, wait: bool = True) -> list[LoadRun]:
    """Ends its runs, and returns them. Each dataset is then loaded wholly or not at all."""
    view_named(store, view)
    stopped = [run.run for run in runs_under_way(store) if run.view == view]
    for run in stopped:
        ask_to_stop(store, run)
    while wait and any(run.run in stopped for run in runs_under_way(store)):
        time.sleep(_POLL_SECONDS)
    return [run_numbered(store, run) for run in stopped]


def ask_to_stop(store: Store, run: int) -> None:
    with store.transaction():
        if run_numbered(store, run).state == "STARTING":
            end_run(store, run, "STOPPED", f"Stopped by {store.who} before it began")
        elif store.value("UPDATE load_runs SET state = 'STOPPING' WHERE run = ? AND ended IS NULL RETURNING 1", run):
            log_run(store, run, f"{store.who} asked it to stop.")


@contextmanager
def starting(
    store: Store, view: str, kind: RunKind, load_range: str, parameters: Mapping[str, str], *, alone: bool = False
) -> Iterator[int]:
    """A new run, which counts as alive inside the block. With `alone` it is refused while another is under way."""
    runs_under_way(store)
    with life_sign(store, view).shared():
        with store.transaction():
            if alone and (others := runs_where(store, "ended IS NULL")):
                problem = f"The load view '{others[-1].view}' is {others[-1].state}, and only one runs at a time."
                raise RefusedError(problem, "Start again when it has ended.")
            run = store.execute(
                "INSERT INTO load_runs (view, kind, range, parameters, who, at, task) VALUES (?, ?, ?, ?, ?, ?, ?)",
                *(view, kind, load_range, json.dumps(dict(parameters)), store.who, store.now(), "Waiting for its turn"),
            )
            forget_old_runs(store, view)
        yield run


@contextmanager
def taking_turn(store: Store, run: int) -> Iterator[Running | None]:
    """Waits until no other view runs, and records how the block ends. None if the run was stopped meanwhile."""
    asked = run_numbered(store, run)
    try:
        with life_sign(store, asked.view).shared(), Lock(store, "store", "load").exclusive(f"load view '{asked.view}'"):
            for dead in runs_where(store, "ended IS NULL AND state != 'STARTING'"):
                end_dead_run(store, dead.run)
            begin = "UPDATE load_runs SET state = 'STARTED' WHERE run = ? AND state = 'STARTING' RETURNING 1"
            with _recording_the_end(store, run):
                if running := Running(store, run, asked.view) if store.value(begin, run) else None:
                    given = "".join(f", {name} = {value!r}" for name, value in asked.parameters.items())
                    log_run(store, run, f"{asked.who} started a {asked.kind} of {asked.range}{given}.")
                yield running
    finally:
        end_run(store, run, "STOPPED", "Interrupted before it began")


@contextmanager
def _recording_the_end(store: Store, run: int) -> Iterator[None]:
    try:
        yield
    except StoppedError:
        end_run(store, run, "STOPPED", "Stopped")
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt | SystemExit) or "Interrupted" in type(error).__name__:
            end_run(store, run, "STOPPED", "Interrupted")
        else:
            reason = error.problem if isinstance(error, LifecycleError) else f"{type(error).__name__}: {error}"
            end_run(store, run, "ERROR", f"Failed: {reason}")
        raise
    else:
        end_run(store, run, "STOPPED", DONE)
