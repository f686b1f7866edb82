"""Starting a load without waiting for it: as a Dagster run where Dagster is up, and otherwise in this process."""

import logging
import threading
import time
from contextlib import ExitStack

from lifecycle_pipeline.actions.load_views.control import ask_to_stop
from lifecycle_pipeline.actions.load_views.in_dagster import (
    LOCATION,
    RESERVED_RUN_TAG,
    NoAnswerError,
    ask,
    cancel,
    in_dagster,
    job_name,
)
from lifecycle_pipeline.actions.load_views.running import carry_out, reserved
from lifecycle_pipeline.model.errors import LifecycleError, RefusedError
from lifecycle_pipeline.model.load_request import LoadRequest
from lifecycle_pipeline.store.catalog import load_runs
from lifecycle_pipeline.store.catalog.definitions import view_named
from lifecycle_pipeline.store.catalog.load_runs import LoadRun
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.servers import running_dagster

_LAUNCH = """mutation ($run: ExecutionParams!) {
    launchRun(executionParams: $run) { __typename ... on LaunchRunSuccess { run { runId } } }
}"""
_STATUS = "query ($id: ID!) { runOrError(runId: $id) { __typename ... on Run { status } } }"
_ENDED = ("SUCCESS", "FAILURE", None)
_STOP_SECONDS = 10
# A Dagster run that has not begun by then is stuck in its queue, or has no daemon.
_PATIENCE_SECONDS = 180


def start_load(store: Store, view: str, request: LoadRequest) -> LoadRun:
    """Refused while any view runs, or is queued in Dagster."""
    view_named(store, view)
    if queued := in_dagster(store).unrecorded:
        problem = f"The load view '{queued[0].view}' is queued in Dagster, and only one runs at a time."
        raise RefusedError(problem, "Start again when it has ended.")
    reservation = ExitStack()
    run = load_runs.numbered(store, reservation.enter_context(reserved(store, view, request, alone=True)))
    _Watcher(store, run, request, reservation).start()
    return run


def stop_loads() -> None:
    """Before the server ends, so that a load of its own ends in good order."""
    for thread in threading.enumerate():
        if isinstance(thread, _Watcher):
            thread.stop()


class _Watcher(threading.Thread):
    def __init__(self, store: Store, run: LoadRun, request: LoadRequest, reservation: ExitStack) -> None:
        super().__init__(target=_see_through, args=(store, run, request, reservation), daemon=True)
        self._store, self._run = store, run.run

    def stop(self) -> None:
        ask_to_stop(self._store, self._run)
        self.join(_STOP_SECONDS)


def _see_through(store: Store, run: LoadRun, request: LoadRequest, reservation: ExitStack) -> None:
    with reservation:
        if (dagster := running_dagster(store)) and dagster.address:
            try:
                _hand_to_dagster(store, dagster.address, run, request)
            except NoAnswerError as error:
                load_runs.log(store, run.run, f"Dagster did not take the run: {error}", "WARNING")
        # Only one process can move a run on from STARTING, so a Dagster run that comes late does nothing.
        if load_runs.numbered(store, run.run).state == "STARTING":
            try:
                carry_out(store, run.view, request, run=run.run)
            except LifecycleError as error:
                logging.getLogger(__name__).error("The load view '%s' failed: %s", run.view, error)


def _hand_to_dagster(store: Store, url: str, run: LoadRun, request: LoadRequest) -> None:
    """Returns when the load has begun or was stopped, or when Dagster will not begin it."""
    selector = {"repositoryLocationName": LOCATION, "repositoryName": "__repository__"}
    tags = {RESERVED_RUN_TAG: str(run.run), "lifecycle/who": store.who}
    launch = {
        "selector": selector | {"jobName": job_name(run.view)},
        "runConfigData": {key: value for key, value in vars(request).items() if value},
        "executionMetadata": {"tags": [{"key": key, "value": value} for key, value in tags.items()]},
    }
    if "run" not in (answer := ask(store, _LAUNCH, run=launch)["launchRun"]):
        raise NoAnswerError(answer["__typename"])
    launched, deadline = answer["run"]["runId"], time.monotonic() + _PATIENCE_SECONDS
    load_runs.log(store, run.run, f"Launched in Dagster: {url}/runs/{launched}")
    while load_runs.numbered(store, run.run).state == "STARTING":
        found = ask(store, _STATUS, id=launched)["runOrError"]
        if found["__typename"] == "RunNotFoundError":
            ask_to_stop(store, run.run, by="its deletion in Dagster")
        elif (status := found.get("status")) in ("CANCELING", "CANCELED"):
            ask_to_stop(store, run.run, by="a cancellation in Dagster")
        elif status in _ENDED:
            return
        elif status == "QUEUED" and time.monotonic() > deadline:
            load_runs.log(store, run.run, "It is still in Dagster's queue, so the API's own process loads it.")
            cancel(store, launched)
            return
        time.sleep(1)
    # A stop that came while the run was being launched found nothing to cancel.
    if any(each.run_id == launched for each in in_dagster(store).queued) and load_runs.numbered(store, run.run).ended:
        cancel(store, launched)
