"""One run's work on one dataset. It is one commit, so every scope has a row or none has."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from lifecycle_pipeline.actions.ageing.tidy import tidy_locked
from lifecycle_pipeline.actions.crash_recovery import working_on
from lifecycle_pipeline.actions.load_views.cascade import finer_than
from lifecycle_pipeline.actions.load_views.draining import drain, drainable
from lifecycle_pipeline.actions.load_views.recomputable import can_feed, recomputable_since
from lifecycle_pipeline.actions.load_views.row_filter import view_filter
from lifecycle_pipeline.actions.load_views.runs import Running
from lifecycle_pipeline.actions.load_views.staging import Staging, Targets
from lifecycle_pipeline.actions.summarising import Summariser
from lifecycle_pipeline.actions.tables import DefinitionChangedError, conform_now, merge_into, writing
from lifecycle_pipeline.model.areas import Area, within, without
from lifecycle_pipeline.model.calendar import Calendar, before
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.model.load_request import LoadRequest
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store.catalog import load_dataset
from lifecycle_pipeline.store.commit import Commit, committing
from lifecycle_pipeline.store.database import LIVE, as_of, between, open_for_reading, table_sql
from lifecycle_pipeline.store.histories import (
    EVERYTHING,
    Pending,
    Progress,
    first_batch,
    progress_of,
    segments_at,
    set_pending,
    still_possible,
    whole_segments,
)
from lifecycle_pipeline.store.ledger import Segment, inventory, live_segments, stored_tables
from lifecycle_pipeline.store.log import log_entry


@dataclass(frozen=True)
class Order:
    request: LoadRequest
    rebuild: bool = False
    summariser: Summariser | None = None


@dataclass(frozen=True)
class Loaded:
    dataset: str
    read: int = 0
    loaded: int = 0
    written: int = 0
    drained: int = 0

    def __str__(self) -> str:
        counts = f"read {counted(self.read, 'row')}, loaded {self.loaded:,} and wrote {self.written:,} history rows"
        drained = f" Drained {counted(self.drained, 'row')} from collected." if self.drained else ""
        return f"'{self.dataset}': {counts if self.read or self.written else 'no rows to load'}.{drained}"


def load(run: Running, name: str, order: Order) -> Loaded:
    store = run.store
    run.task(f"Waiting for other work on '{name}'")
    with working_on(store, name, f"the load view '{run.view}'"):
        while True:
            dataset = load_dataset(store, name)
            if run.view not in dataset.views:
                return Loaded(name)
            if set(stored_tables(store, dataset).values()) != set(dataset.tables):
                conform_now(store, name)
                continue
            try:
                with ExitStack() as files:
                    key_filter = view_filter(dataset, run.view, order.request.parameters)
                    staging = Staging(store, dataset, key_filter, order.summariser, run.check, files)
                    outcome = _Load(run, dataset, order, staging).carry_out()
            except DefinitionChangedError:
                # Only a new field can arrive meanwhile. Its values must not be left out.
                continue
            run.log(str(outcome))
            _tidy(run, dataset)
            return outcome


def _tidy(run: Running, dataset: Dataset) -> None:
    try:
        tidy_locked(run.store, dataset)
    except LifecycleError as error:
        run.log(f"'{dataset.name}' is loaded, but could not be cleaned up: {error.problem}", "WARNING")


@dataclass
class _Load:
    run: Running
    dataset: Dataset
    order: Order
    staging: Staging
    earlier: dict[str, Pending] = field(default_factory=dict)
    pending: dict[str, Pending] = field(default_factory=dict)
    seeded_from: list[int] = field(default_factory=list)  # commits whose tiers a rollback would need again

    def __post_init__(self) -> None:
        store, dataset = self.run.store, self.dataset
        self.store, self.progress = store, progress_of(store, dataset)
        self.tables = list(dataset.histories[self.run.view].values())
        # Batches that arrive from here on wait for the next run.
        self.present = Area(last_batch=store.value("SELECT max(id) FROM batches WHERE dataset = ?", dataset.id) or 0)
        self.kept_from = {table: self._kept_from(table) for table in self.tables}
        self.recomputed_from = dict.fromkeys(self.tables, LATEST)
        for table in self.tables if self.order.rebuild else ():
            self.recomputed_from[table] = recomputable_since(store, dataset, table, self.staging.key_filter)

    def carry_out(self) -> Loaded:
        self.run.task(f"Reading '{self.dataset.name}'")
        for progress, tables in self._by_progress().items():
            self._stage_pending(progress, tables)
        if self.order.rebuild:
            self._stage_all_tiers()
        after = {name: each.pending for name, each in self.progress.items()} | self.pending
        draining = drainable(self.store, self.dataset, after.values())
        moved_on = any(self.progress[name].pending != pending for name, pending in self.pending.items())
        if not (self.staging or moved_on or draining or any(self._leaving())):
            return Loaded(self.dataset.name)
        self.run.task(f"Writing the history of '{self.dataset.name}'")
        with (
            writing(self.store, self.dataset, f"the load view '{self.run.view}'") as database,
            committing(database, "load") as commit,
        ):
            outcome = self._write(commit, draining)
            commit.record(*log_entry(self.store, self.dataset.id, f"Load view '{self.run.view}', {outcome}"))
        return outcome

    def _kept_from(self, table: Table) -> int:
        ages = {str(scope): age for scope, age in self.dataset.views[self.run.view].keep.items()}
        if (age := ages.get(table.grain.unit)) is None:
            return EARLIEST
        zone = table.layout.zone
        return Calendar(table.grain, zone).start(max(EARLIEST, before(self.store.now(), age, zone)))

    def _targets(self, tables: Sequence[Table]) -> Targets:
        return {table: (self.kept_from[table], self.recomputed_from[table]) for table in tables}

    def _by_progress(self) -> dict[Progress, list[Table]]:
        """Tables that need the same rows share one reading. Only a scope that was added later can differ."""
        groups: dict[Progress, list[Table]] = defaultdict(list)
        for table in self.tables:
            progress = self.progress[table.name]
            self.earlier[table.name] = progress.pending
            if progress.pending is None and (finer := self._whole_history_for(table)):
                self.staging.add_history(finer, LIVE, self._targets([table]))
                progress = self.progress[finer.name]
            groups[progress if progress.pending is None else Progress(0, progress.pending)].append(table)
        return groups

    def _whole_history_for(self, new: Table) -> Table | None:
        """It knows rows that the tiers have since lost."""
        whole = (each for each in finer_than(new, self.tables) if self.kept_from[each] == EARLIEST)
        return next((each for each in whole if self.progress[each.name].pending is not None), None)

    def _stage_pending(self, progress: Progress, tables: Sequence[Table]) -> None:
        targets, asked = (
            self._targets(tables),
            within([self.order.request.area(self.dataset.definition.timezone)], self.present),
        )
        pending = list(progress.pending or EVERYTHING)
        if progress.pending is None:
            segments, aged = self._stage_seed(progress.created, targets)
            # Rows that have aged cannot be told by batch any more, so they and their batches come whatever the range.
            asked = [aged, *without(asked, aged)] if not aged.is_empty else asked
        else:
            segments = whole_segments(self.store, self.dataset, "last_batch >= ?", first_batch(progress.pending))
        taken = [part for area in asked for part in within(pending, area)]
        needed = Area(end=max(end for _, end in targets.values()))
        self.staging.add_segments(segments, within(taken, needed), targets)
        for area in asked:
            pending = without(pending, area)
        self.pending |= dict.fromkeys((t.name for t in tables), still_possible(self.store, self.dataset, pending))

    def _stage_seed(self, created: int, targets: Targets) -> tuple[list[Segment], Area]:
        """Stages the children as they were when the tables were created.

        Returns the segments of that moment, and the batches that had lost rows by then.
        """
        store, dataset = self.store, self.dataset
        final = store.value("SELECT final_commit FROM datasets WHERE id = ?", dataset.id)
        moment = max(created, final)
        segments = segments_at(store, dataset, moment)
        aged = max((each.last_batch for each in segments if each.live_rows < each.rows), default=0)
        with open_for_reading(store, dataset) as database:
            holding = [
                child
                for child in dataset.children
                if database.row(f"SELECT EXISTS (FROM {table_sql(child)} WHERE {as_of(moment)})")[0]
            ]
        for child, fed in self._feeding(holding, targets):
            self.staging.add_tier(child, as_of(moment), fed)
            if lacking := [table.grain.unit for table in targets if table not in fed]:
                self.run.log(f"'{dataset.name}': the rows of {child.name} can no longer supply {', '.join(lacking)}.")
        self.seeded_from.append(moment)
        return segments, Area(last_batch=aged)

    def _feeding(self, children: Sequence[Table], targets: Targets) -> Iterator[tuple[Table, Targets]]:
        key_filter = self.staging.key_filter
        return (
            (child, {t: span for t, span in targets.items() if can_feed(child, t, key_filter)}) for child in children
        )

    def _stage_all_tiers(self) -> None:
        targets = {table: (max(self.kept_from[table], self.recomputed_from[table]), LATEST) for table in self.tables}
        start = min(start for start, _ in targets.values())
        for child, fed in self._feeding(self.dataset.children, targets):
            self.staging.add_tier(child, f"{LIVE} AND {between(self.dataset.time, start)}", fed)
        segments = live_segments(self.store, self.dataset, start)
        self.staging.add_segments(segments, within([self.present], Area(start=start)), targets)

    def _leaving(self) -> Iterator[tuple[Table, str]]:
        """The stored rows that `keep` removes, and those that a rebuild replaces."""
        held = inventory(self.store, self.dataset)
        for table in self.tables:
            for start, end in ((EARLIEST, self.kept_from[table]), (self.recomputed_from[table], LATEST)):
                if held.get(table.name, Holding()).overlaps(start, end):
                    yield table, between(self.dataset.time, start, end)

    def _write(self, commit: Commit, draining: Sequence[Segment]) -> Loaded:
        staging, run, written = self.staging, self.run, 0
        for table, condition in self._leaving():
            commit.retire(table, condition)
        for table, states in staging:
            merge_into(commit, table, states)
            written += states.height
        drain(commit, draining)
        for name, pending in self.pending.items():
            set_pending(commit, name, pending)
        commit.record(
            "INSERT INTO loads VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(self.dataset.id, run.id, run.view, commit.id, min([commit.id - 1, *self.seeded_from])),
            max(1, min(map(first_batch, self.earlier.values()))),
            json.dumps(self.earlier),
        )
        commit.record(
            "UPDATE load_runs SET read = read + ?, loaded = loaded + ?, written = written + ? WHERE run = ?",
            *(staging.read, staging.loaded, written, run.id),
        )
        drained = sum(segment.live_rows for segment in draining)
        return Loaded(self.dataset.name, staging.read, staging.loaded, written, drained)
