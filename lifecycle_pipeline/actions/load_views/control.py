"""Seeing and stopping load views."""

import time
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from lifecycle_pipeline.actions.load_views.in_dagster import InDagster, NoAnswerError, cancel, in_dagster, schedule_name
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.load_request import LoadRequest
from lifecycle_pipeline.model.load_view import LoadView
from lifecycle_pipeline.model.schedules import next_runs, sentence
from lifecycle_pipeline.store.catalog import load_runs
from lifecycle_pipeline.store.catalog.definitions import view_named
from lifecycle_pipeline.store.catalog.load_runs import LoadRun, LogLine, ViewState
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.load_turns import runs_under_way, starting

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
    return status_given(store, view, runs, in_dagster(store))


def status_given(store: Store, view: str, runs: int, dagster: InDagster) -> ViewStatus:
    """For a caller that has asked Dagster already."""
    definition = view_named(store, view)
    under_way = [run for run in runs_under_way(store) if run.view == view]
    latest = load_runs.latest(store, view, runs)
    current = min(under_way, key=lambda run: run.state == "STARTING") if under_way else next(iter(latest), None)
    is_off = schedule_name(view) in dagster.schedules_off
    coming = [] if is_off else next_runs(definition.schedules, definition.timezone, store.clock())
    if not under_way and any(each.view == view for each in dagster.unrecorded):
        return ViewStatus(view, definition, "STARTING", "Queued in Dagster", coming, latest)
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
    # Dagster first: a run that begins meanwhile enters the store, and then looks whether it was cancelled.
    stopped = _cancel_queued(store, view)
    for under_way in runs_under_way(store):
        if under_way.view == view:
            ask_to_stop(store, under_way.run)
            stopped.append(under_way.run)
    while wait and any(run.run in stopped for run in runs_under_way(store)):
        time.sleep(_POLL_SECONDS)
    return [load_runs.numbered(store, run) for run in stopped]


def _cancel_queued(store: Store, view: str) -> list[int]:
    """Returns the runs that record those of which the store did not know."""
    recorded = []
    for queued in (each for each in in_dagster(store).queued if each.view == view):
        try:
            cancel(store, queued.run_id)
        except NoAnswerError as error:
            raise RefusedError(f"Dagster did not cancel its run of '{view}': {error}.", "Stop it again.") from None
        if queued.reserved is None:
            with starting(store, view, "load", str(LoadRequest()), {}) as run:
                load_runs.end(store, run, "STOPPED", f"Stopped by {store.who} while it was queued in Dagster")
            recorded.append(run)
    return recorded


def ask_to_stop(store: Store, run: int, by: str = "") -> None:
    by = by or store.who
    with store.transaction():
        if (asked := load_runs.numbered(store, run)).state == "STARTING":
            load_runs.end(store, run, "STOPPED", f"Stopped by {by} before it began")
        elif not asked.ended:
            load_runs.update(store, run, state="STOPPING")
            load_runs.log(store, run, f"It was asked to stop by {by}.")


def describe_schedules(store: Store, view: str, dagster: InDagster | None = None) -> list[str]:
    """Each as a sentence, with its next runs."""
    definition = view_named(store, view)
    is_off = schedule_name(view) in (dagster or in_dagster(store)).schedules_off
    zone, lines = definition.timezone, []
    for schedule in definition.schedules:
        runs = next_runs([schedule], zone, store.clock())
        coming = ", ".join(f"{run.astimezone(ZoneInfo(zone)):%a %Y-%m-%d %H:%M}" for run in runs)
        when = "It is switched off in Dagster" if is_off else f"Next: {coming}"
        lines.append(f"'{schedule}': {sentence(schedule, zone)}. {when}.")
    return lines or [f"'{view}' has no schedule."]
