"""All that the pages show of a dataset, read from the store in one place. Pages are made of nothing else."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import get_args

import dagster as dg

from lifecycle_pipeline.actions.collecting.source_control import SourceStatus, status_of_source
from lifecycle_pipeline.actions.load_views.control import ViewStatus, describe_schedules, status_given
from lifecycle_pipeline.actions.load_views.in_dagster import InDagster, queued_loads
from lifecycle_pipeline.actions.watching.checks import Verdict, verdicts
from lifecycle_pipeline.actions.watching.status import DatasetStatus
from lifecycle_pipeline.engine.sources import sources_of
from lifecycle_pipeline.model.calendar import before
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.stops import Stop
from lifecycle_pipeline.orchestration.sensing import UNFINISHED
from lifecycle_pipeline.orchestration.site import here
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.load_runs import LoadRun
from lifecycle_pipeline.store.catalog.loads import Counts
from lifecycle_pipeline.store.catalog.log import Level, LogEntry, Wanted
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.places import Stock, stocks

_LOG_ENTRIES = 4


@dataclass(frozen=True)
class SourceFacts:
    status: SourceStatus
    stop: Stop | None
    refused: dict[str, str]  # the reason, by file


@dataclass(frozen=True)
class History:
    """A load view's table in one dataset."""

    status: ViewStatus
    schedules: list[str]
    scopes: dict[str, Holding]
    run: LoadRun | None  # the view's latest
    counts: Counts | None  # this dataset's part in that run. None where release 0.1.0 did not record it
    can_roll_back: bool


@dataclass(frozen=True)
class Facts:
    status: DatasetStatus
    checks: dict[str, Verdict]
    sources: list[SourceFacts]
    histories: dict[str, History]
    stocks: list[Stock]
    log: list[LogEntry]  # newest first
    last_arrival: int | None
    last_batch: int
    last_commit: int
    undo_until: int | None
    erasures: int

    @property
    def name(self) -> str:
        return self.status.dataset.name

    @property
    def failing(self) -> list[str]:
        """The names of the checks, rules and histories that are in trouble."""
        checks = [name for name, (passed, _) in self.checks.items() if not passed]
        loads = [f"history_{view}" for view, each in self.histories.items() if each.status.state == "ERROR"]
        return [*(tier.name for tier in self.status.tiers if tier.error), *checks, *loads]

    def timeless(self) -> "Facts":
        """Equal to an earlier one unless something has changed. Findings are left out: one quotes the free space."""
        checks: dict[str, Verdict] = {name: (passed, "") for name, (passed, _) in self.checks.items()}
        return replace(self, status=replace(self.status, at=0), checks=checks)


def queue_and_schedules(instance: dg.DagsterInstance) -> InDagster:
    """What the command and HTTP ask the web server for."""
    queued = [
        each
        for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED))
        for each in queued_loads(
            run.run_id,
            run.parent_run_id,
            here().plain_name(run.job_name),
            map(here().plain_path, run.asset_selection or ()),
            run.tags,
        )
    ]
    # An ephemeral instance stores no schedules.
    states = instance.all_instigator_state() if instance.schedule_storage else ()
    return InDagster(
        tuple(queued), frozenset(here().plain_name(each.instigator_name) for each in states if not each.is_running)
    )


class FactReader:
    """For one moment: a load view's state is read once for all of its datasets."""

    def __init__(self, store: Store, instance: dg.DagsterInstance) -> None:
        self._store, dagster = store, queue_and_schedules(instance)
        self._views = {
            view: (status_given(store, view, 1, dagster), describe_schedules(store, view, dagster))
            for view in catalog.definitions.views(store)
        }

    def of(self, found: DatasetStatus) -> Facts:
        store, dataset = self._store, found.dataset
        with store.transaction(read_only=True):
            window = found.at - before(found.at, dataset.definition.undo_window)
            undo_until = max(catalog.commits.undoable_moves(store, dataset).values(), default=-window) + window
            return Facts(
                status=found,
                checks=verdicts(store, found),
                sources=list(self._sources(dataset)),
                histories=self._histories(found),
                stocks=stocks(store, dataset),
                log=catalog.log.newest(store, Wanted(0, get_args(Level), [dataset], None), _LOG_ENTRIES),
                last_arrival=catalog.batches.last_arrival(store, dataset),
                last_batch=next((each.batch for each in catalog.batches.newest(store, dataset, 1)), 0),
                last_commit=catalog.datasets.state(store, dataset).last_commit,
                undo_until=undo_until if undo_until > found.at else None,
                erasures=catalog.commits.erasures(store, dataset),
            )

    def _sources(self, dataset: Dataset) -> Iterator[SourceFacts]:
        store = self._store
        for source in sources_of(store, dataset):
            status = status_of_source(store, dataset, source)
            is_caught_up = catalog.source_states.read(store, dataset, source.label).backlog == 0
            yield SourceFacts(
                # Each poll of a source that has nothing new moves this time, which is no change.
                replace(status, caught_up=None) if is_caught_up else status,
                catalog.positions.stop_of(store, dataset, source.key),
                catalog.positions.refusals(store, dataset, source.key),
            )

    def _histories(self, found: DatasetStatus) -> dict[str, History]:
        store, dataset, histories = self._store, found.dataset, {}
        held: Mapping[str, Holding] = catalog.tables.inventory(store, dataset) if dataset.views else {}
        for view in sorted(dataset.views.keys() & self._views.keys()):
            status, schedules = self._views[view]
            run = next(iter(status.runs), None)
            scopes = {scope: held.get(table.name, Holding()) for scope, table in dataset.histories[view].items()}
            counts = catalog.loads.counts(store, dataset, run.run) if run else None
            can_roll_back = view in catalog.loads.reversible(store, dataset)
            histories[view] = History(status, schedules, scopes, run, counts, can_roll_back)
        return histories
