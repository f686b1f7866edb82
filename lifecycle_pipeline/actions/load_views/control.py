"""Seeing and stopping load views."""

import time
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from lifecycle_pipeline.model.load_view import LoadView
from lifecycle_pipeline.model.schedules import next_runs, sentence
from lifecycle_pipeline.store.catalog import load_runs
from lifecycle_pipeline.store.catalog.definitions import view_named
from lifecycle_pipeline.store.catalog.load_runs import LoadRun, LogLine, ViewState
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.load_turns import runs_under_way

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class ViewStatus:
    view: str
    definition: LoadView
    state: ViewState
    task: str  # what it is doing, or why it is in error
    next_runs: list[datetime]
    runs: list[LoadRun]  # newest first


def view_status(store: Store, view: str, runs: int = 10) -> ViewStatus:
    """Its state, and its latest runs."""
    definition = view_named(store, view)
    under_way = [run for run in runs_under_way(store) if run.view == view]
    latest = load_runs.latest(store, view, runs)
    current = min(under_way, key=lambda run: run.state == "STARTING") if under_way else next(iter(latest), None)
    coming = next_runs(definition.schedules, definition.timezone, store.clock())
    if current is None or current.state == "STOPPED":
        return ViewStatus(view, definition, "STOPPED", "", coming, latest)
    return ViewStatus(view, definition, current.state, current.task, coming, latest)


def view_log(store: Store, view: str, lines: int = 100) -> list[LogLine]:
    view_named(store, view)
    runs_under_way(store)
    return load_runs.log_of(store, view, lines)


def stop_view(store: Store, view: str, *, wait: bool = True) -> list[LoadRun]:
    """Ends its runs, and returns them. Each dataset is then loaded wholly or not at all."""
    view_named(store, view)
    stopped = [run.run for run in runs_under_way(store) if run.view == view]
    for run in stopped:
        ask_to_stop(store, run)
    while wait and any(run.run in stopped for run in runs_under_way(store)):
        time.sleep(_POLL_SECONDS)
    return [load_runs.numbered(store, run) for run in stopped]


def ask_to_stop(store: Store, run: int) -> None:
    with store.transaction():
        if (asked := load_runs.numbered(store, run)).state == "STARTING":
            load_runs.end(store, run, "STOPPED", f"Stopped by {store.who} before it began")
        elif not asked.ended:
            load_runs.update(store, run, state="STOPPING")
            load_runs.log(store, run, f"{store.who} asked it to stop.")


def describe_schedules(store: Store, view: str) -> list[str]:
    """Each as a sentence, with its next runs."""
    definition = view_named(store, view)
    zone, lines = definition.timezone, []
    for schedule in definition.schedules:
        runs = next_runs([schedule], zone, store.clock())
        coming = ", ".join(f"{run.astimezone(ZoneInfo(zone)):%a %Y-%m-%d %H:%M}" for run in runs)
        lines.append(f"'{schedule}': {sentence(schedule, zone)}. Next: {coming}.")
    return lines or [f"'{view}' has no schedule."]
