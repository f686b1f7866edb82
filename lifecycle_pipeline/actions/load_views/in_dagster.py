"""What only Dagster knows of load views: the loads in its queue, and the schedules that are switched off there."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlsplit

from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.servers import running_dagster

LOCATION = "lifecycle"
# Tells a Dagster run which STARTING run of the store it is to carry out.
RESERVED_RUN_TAG = "lifecycle/load_run"
# Holds the Dagster run's own id once the store knows of its load. A run that is executed again inherits another id.
BEGUN_TAG = "lifecycle/load_begun"

_JOB, _HISTORY = "load_view_", "history_"
_ANSWER_SECONDS = 30
_STATE = """{
    runsOrError(filter: {statuses: [QUEUED, NOT_STARTED, STARTING, STARTED]}) {
        ... on Runs { results { runId parentRunId jobName assetSelection { path } tags { key value } } }
    }
    repositoriesOrError { ... on RepositoryConnection { nodes { schedules { name scheduleState { status } } } } }
}"""
_CANCEL = """mutation ($id: String!) {
    terminateRun(runId: $id, terminatePolicy: MARK_AS_CANCELED_IMMEDIATELY) { __typename }
}"""


class NoAnswerError(Exception):
    """Dagster is not running, or did not give the answer that was asked for."""


@dataclass(frozen=True)
class QueuedLoad:
    """A Dagster run that has not begun to load."""

    run_id: str
    view: str
    reserved: int | None  # its run in the store, if HTTP started it


@dataclass(frozen=True)
class InDagster:
    queued: tuple[QueuedLoad, ...] = ()
    schedules_off: frozenset[str] = frozenset()  # by `schedule_name`

    @property
    def unrecorded(self) -> list[QueuedLoad]:
        """The queued loads that have no run in the store yet."""
        return [each for each in self.queued if each.reserved is None]


def job_name(view: str) -> str:
    return f"{_JOB}{view}"


def schedule_name(view: str) -> str:
    return f"{job_name(view)}_schedule"


def reserved_run(tags: Mapping[str, str], parent: str | None) -> int | None:
    """A run that is executed again inherits its tags, but not the run that was reserved for it."""
    return int(tags[RESERVED_RUN_TAG]) if RESERVED_RUN_TAG in tags and not parent else None


def queued_loads(
    run_id: str, parent: str | None, job: str, assets: Iterable[Sequence[str]], tags: Mapping[str, str]
) -> list[QueuedLoad]:
    """Of one unfinished Dagster run: a view's job, or a choice of history assets alone."""
    tables = {path[-1] if len(path) == 2 else "" for path in assets}
    if job.startswith(_JOB):
        tables = {_HISTORY + job.removeprefix(_JOB)}
    if tags.get(BEGUN_TAG) == run_id or not all(each.startswith(_HISTORY) for each in tables):
        return []
    return [QueuedLoad(run_id, each.removeprefix(_HISTORY), reserved_run(tags, parent)) for each in sorted(tables)]


def in_dagster(store: Store) -> InDagster:
    """Nothing, unless 'lifecycle up' serves the store and answers."""
    try:
        answer = ask(store, _STATE)
    except NoAnswerError:
        return InDagster()
    queued = []
    for run in answer["runsOrError"].get("results", ()):
        assets, tags = (
            [key["path"] for key in run["assetSelection"] or ()],
            {t["key"]: t["value"] for t in run["tags"]},
        )
        queued += queued_loads(run["runId"], run["parentRunId"], run["jobName"], assets, tags)
    schedules = (each for node in answer["repositoriesOrError"].get("nodes", ()) for each in node["schedules"])
    off = frozenset(each["name"] for each in schedules if each["scheduleState"]["status"] == "STOPPED")
    return InDagster(tuple(queued), off)


def cancel(store: Store, run_id: str) -> None:
    ask(store, _CANCEL, id=run_id)


def ask(store: Store, query: str, **variables: object) -> Any:
    """A GraphQL request to the Dagster that serves this store."""
    if not ((dagster := running_dagster(store)) and dagster.address):
        raise NoAnswerError("it is not running")
    body = json.dumps({"query": query, "variables": variables})
    try:
        with closing(HTTPConnection(urlsplit(dagster.address).netloc, timeout=_ANSWER_SECONDS)) as connection:
            connection.request("POST", "/graphql", body, {"Content-Type": "application/json"})
            answer = json.load(connection.getresponse())
    except (OSError, HTTPException, ValueError) as error:
        raise NoAnswerError(error) from None
    if not answer.get("data"):
        raise NoAnswerError(answer.get("errors"))
    return answer["data"]
