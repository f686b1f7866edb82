"""Seeing and stopping load views."""

import time
from dataclasses import dataclass
from datetime import datetime

from lifecycle_pipeline.model.errors import NotFoundError, suggest
from lifecycle_pipeline.model.load_view import LoadView
from lifecycle_pipeline.model.schedules import next_runs
from lifecycle_pipeline.store.catalog import read_definitions
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.load_runs import (
    LoadRun,
    LogLine,
    ViewState,
    end_run,
    log_of,
    log_run,
    run_numbered,
    runs_under_way,
    runs_where,
)

_POLL_SECONDS = 0.1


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
