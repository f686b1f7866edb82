"""One run's work on one dataset. It is one commit, so every scope has a row or none has."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lifecycle_pipeline.engine.clean_up import clean_up
from lifecycle_pipeline.engine.histories.cascade import finer_than
from lifecycle_pipeline.engine.histories.recomputable import can_feed, recomputable_since
from lifecycle_pipeline.engine.histories.refreshing import refresh_view
from lifecycle_pipeline.engine.histories.staging import Staging, Targets
from lifecycle_pipeline.engine.histories.view_filter import row_filter_of, view_filter
from lifecycle_pipeline.engine.keeping.copies import keeping
from lifecycle_pipeline.engine.merging import Raw, Stored
from lifecycle_pipeline.engine.steps.histories import carry_from_tiers, carry_on
from lifecycle_pipeline.engine.steps.late_rows import merge_in_order
from lifecycle_pipeline.engine.steps.reading import Series
from lifecycle_pipeline.engine.summarising import SLICE_BYTES, Summariser
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.batch_ranges import ALL_ROWS, NO_LAST_BATCH, BatchTimeRange, Ranges, intersect, subtract
from lifecycle_pipeline.model.calendar import before
from lifecycle_pipeline.model.errors import LifecycleError, RefusedError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST, to_text
from lifecycle_pipeline.model.layout import ROWS, Column, Table
from lifecycle_pipeline.model.load_request import LoadRequest
from lifecycle_pipeline.model.load_view import LoadView
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.deletions import Removal
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.load_turns import Running
from lifecycle_pipeline.store.session import Changing, changing
from lifecycle_pipeline.store.shelf import Shelf
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.rows import Rows


@dataclass(frozen=True)
class Order:
    request: LoadRequest
    # For a rebuild: the view as its plan showed it.
    rebuild: LoadView | None = None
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


def load(run: Running, name: str, order: Order) -> None:
    def attempt() -> Loaded:
        refresh_view(run, session)
        with Shelf(run.store.home, SLICE_BYTES) as shelf:
            return _Load(run, session, order, shelf).carry_out()

    run.task(f"Waiting for other work on '{name}'")
    with changing(run.store, name, f"the load view '{run.view}'") as session:
        if order.rebuild and order.rebuild != session.dataset.views.get(run.view):
            raise RefusedError(f"The load view '{run.view}' changed while the rebuild waited.", "Rebuild it again.")
        if run.view in session.dataset.views:
            run.log(str(session.until_current(attempt)))
            try:
                clean_up(session)
            except LifecycleError as error:
                run.log(f"'{name}' is loaded, but could not be cleaned up: {error.problem}", "WARNING")


class _Load:
    def __init__(self, run: Running, session: Changing, order: Order, shelf: Shelf) -> None:
        self.run, self.session, self.order, self.store = run, session, order, run.store
        newest = catalog.batches.last_id(self.store, session.dataset)
        self.snapshot = session.snapshot(with_all_tables=True)
        # Later batches wait for the next run. A segment's last one may have been retracted.
        self.present = BatchTimeRange(last_batch=max([newest, *(each.last_batch for each in self.snapshot.segments)]))
        self.dataset = dataset = self.snapshot.dataset
        self.filter = view_filter(dataset, run.view, order.request.parameters)
        self.staging = Staging(row_filter_of(dataset, self.filter), order.summariser, run.check, shelf)
        self.tables = list(dataset.histories[run.view].values())
        self.earlier = {table: self.snapshot.histories[table.name] for table in self.tables}
        self.states = {table: state.filtering_by(self.filter) for table, state in self.earlier.items()}
        self.reversible_until, self.warnings = self.snapshot.commit, list[str]()
        self.first_tiers: dict[Table, Snapshot] = {}  # of the tables that are loaded for the first time
        self.copied_from: dict[Table, Table] = {}
        self.recomputed_from = dict.fromkeys(self.tables, LATEST)
        for table in self.tables if order.rebuild else ():
            with self.snapshot.database() as database:
                self.recomputed_from[table] = recomputable_since(
                    self.snapshot, database, table, self.staging.row_filter
                )

    def carry_out(self) -> Loaded:
        self.run.task(f"Reading '{self.dataset.name}'")
        for tables in self._by_pending_rows():
            self._stage_pending(tables)
        self.left_out = dict(self.staging.left_out)
        if self.order.rebuild:
            self._stage_all_tiers()
        draining, moved_on = (
            self._drainable(),
            any(self.states[t].pending != self.earlier[t].pending for t in self.tables),
        )
        if not (self.staging or moved_on or draining or self.order.rebuild or any(self._leaving())):
            return Loaded(self.dataset.name)
        self.run.task(f"Writing the history of '{self.dataset.name}'")
        with (
            keeping(self.session, dict.fromkeys(draining, LATEST)) as copies,
            self.session.commit("load", takes_rows_before=LATEST if draining else EARLIEST) as commit,
        ):
            copies.record(commit)
            outcome = self._write(commit, draining)
        for warning in self.warnings:
            self.run.log(warning, "WARNING")
        return outcome

    def _kept_from(self, table: Table) -> int:
        ages = {str(scope): age for scope, age in self.dataset.views[self.run.view].keep.items()}
        whole_from = min(self.states[table].whole_from, self.recomputed_from[table])
        if (age := ages.get(table.grain.unit)) is None:
            return whole_from
        return max(whole_from, table.calendar.start(max(EARLIEST, before(self.store.now(), age, table.layout.zone))))

    def _targets(self, tables: Sequence[Table]) -> Targets:
        return {table: (self._kept_from(table), self.recomputed_from[table]) for table in tables}

    def _by_pending_rows(self) -> list[list[Table]]:
        """Tables that need the same rows share one reading. Only a scope that was added later can differ."""
        groups: dict[Ranges | int, list[Table]] = defaultdict(list)
        for table in self.tables:
            if self.states[table].pending is None and (finer := self._whole_history_for(table)):
                self.states[table] = replace(self.states[finer], created=self.states[table].created)
                self.staging.add_stored(Stored(self.snapshot, finer), self._targets([table]), has_passed=True)
                self.copied_from[table] = finer
            groups[self.states[table].pending or self.states[table].created].append(table)
        return list(groups.values())

    def _whole_history_for(self, new: Table) -> Table | None:
        """It knows rows that the tiers have since lost."""
        whole = (each for each in finer_than(new, self.tables) if self.earlier[each].whole_from == EARLIEST)
        return next((each for each in whole if self.earlier[each].pending is not None), None)

    def _stage_pending(self, tables: Sequence[Table]) -> None:
        asked = intersect([self.order.request.rows(self.dataset.definition.timezone)], self.present)
        if pending := self.states[tables[0]].pending:
            segments = [segment.whole for segment in self.snapshot.listed_segments]
        else:
            pending, (segments, aged) = ALL_ROWS, self._stage_aged_rows(tables)
            # Rows that have aged cannot be told by batch any more, so they and their batches come whatever the range.
            asked = asked if aged.is_empty else (aged, *subtract(asked, aged))
        needed = BatchTimeRange(end=max(self.recomputed_from[table] for table in tables))
        self.staging.add_segments(segments, intersect(intersect(pending, *asked), needed), self._targets(tables))
        # A range in which no batch has rows, or ever will, would hold segments for nothing.
        pending = tuple(
            each
            for each in subtract(pending, *asked)
            if each.last_batch == NO_LAST_BATCH or catalog.batches.may_have_rows(self.store, self.dataset, each)
        )
        self.states |= {table: replace(self.states[table], pending=pending) for table in tables}

    def _stage_aged_rows(self, tables: Sequence[Table]) -> tuple[list[Segment], BatchTimeRange]:
        """Stages the children as they were when the tables were created.

        Returns the segments of that moment, and the batches that had lost rows by then.
        """
        then = self.snapshot.at_creation_of(self.states[tables[0]])
        aged = BatchTimeRange(
            last_batch=max((each.last_batch for each in then.listed_segments if each.live_rows < each.rows), default=0)
        )
        for table in tables:
            self._note_what_is_lost(table, then, aged)
            self.first_tiers[table] = then
        self._stage_children(then, EARLIEST, self._targets(tables))
        # A rollback would need these tiers again.
        self.reversible_until = min(self.reversible_until, then.commit)
        return then.segments, aged

    def _note_what_is_lost(self, table: Table, then: Snapshot, aged: BatchTimeRange) -> None:
        row_filter, children = self.staging.row_filter, self.dataset.children
        lost = catalog.lost_keys.until(self.store, self.dataset)

        def lacked_until(key: Column) -> int:
            lacking = (child.end_of(then.holding(child)) for child in children if not child.layout.has_keys([key]))
            return max([lost.get(key.id, EARLIEST), *lacking])

        ends = [child.end_of(then.holding(child)) for child in children if not can_feed(child, table, row_filter)]
        deleted_until = catalog.deletions.until(self.store, self.dataset, ("rule", "drain", "archive"), then.commit)
        # A bucket that has lost rows is left out, unless no other scope would then keep the rest of them.
        others = (
            each for at, each in enumerate(self.tables) if at < self.tables.index(table) or self.earlier[each].pending
        )
        ends.append(
            deleted_until if any(self.states[each].whole_from <= deleted_until for each in others) else EARLIEST
        )
        whole_from = table.ceiling(max([*ends, *map(lacked_until, row_filter.keys if row_filter else ())]))
        state = self.states[table].losing({key.id: aged._replace(end=lacked_until(key)) for key in table.layout.keys})
        # Undo may yet bring back deleted rows, which it never gets.
        state = state.doubting(aged._replace(end=catalog.deletions.until(self.store, self.dataset)))
        self.states[table] = replace(state, whole_from=whole_from)
        if whole_from > EARLIEST:
            self.run.log(
                f"'{self.dataset.name}': the tiers can no longer supply each {table.grain.unit} whole before "
                f"{to_text(whole_from)}, so its history by {table.grain.unit} starts there."
            )

    def _stage_children(self, snapshot: Snapshot, start: int, targets: Targets) -> None:
        for child in reversed(self.dataset.children):
            fed = {table: span for table, span in targets.items() if can_feed(child, table, self.staging.row_filter)}
            self.staging.add_stored(Stored(snapshot, child, start), fed)

    def _stage_all_tiers(self) -> None:
        targets = {table: (max(self._kept_from(table), self.recomputed_from[table]), LATEST) for table in self.tables}
        start = min(start for start, _ in targets.values())
        self._stage_children(self.snapshot, start, targets)
        self.staging.add_segments(
            self.snapshot.segments, intersect([self.present], BatchTimeRange(start=start)), targets
        )
        for table, start in self.recomputed_from.items():
            self.states[table] = self.states[table].rebuilt_from(start)

    def _drainable(self) -> list[Segment]:
        """Those of an orphan that all of its load views will have."""
        if self.dataset.rules or not any(view.drain for view in self.dataset.views.values()):
            return []
        states = {**self.snapshot.histories, **{table.name: state for table, state in self.states.items()}}
        first_pending = min(state.first_pending_batch for state in states.values())
        return [segment for segment in self.snapshot.segments if segment.last_batch < first_pending]

    def _leaving(self) -> Iterator[tuple[Table, Rows]]:
        """The stored rows that `keep` removes, and those that a rebuild replaces."""
        for table in self.tables:
            kept_from = self._kept_from(table)
            for rows in (Rows(end=kept_from), Rows(max(kept_from, self.recomputed_from[table]))):
                if self.snapshot.holding(table).overlaps(rows.start, rows.end):
                    yield table, rows

    def _write(self, commit: Commit, draining: Sequence[Segment]) -> Loaded:
        staging, run, dataset, written = self.staging, self.run, self.dataset, 0
        cut_off = set(self.tables) if self.order.rebuild else staging.too_early
        for table, rows in self._leaving():
            commit.count_loaded(table, -commit.database.count(table, rows).raw_rows)
            commit.retire(table, rows)
            cut_off.add(table)
        for table, states in staging:
            commit.count_loaded(table, int(states[ROWS].sum()))
            commit.merge(table, states)
            written += states.height
        if drained := commit.retire_segments(draining):
            removal = Removal("drain", max(each.latest for each in draining) + 1)
            commit.count_deleted(drained, "drained by a load view", removal)
        for table, state in self.states.items():
            commit.histories[table.name] = (
                replace(state, whole_from=self._kept_from(table)) if table in cut_off else state
            )
            if table.layout.has_steps:
                self._follow_steps(commit, table, is_cut_off=table in cut_off)
        earlier = {table.name: state for table, state in self.earlier.items()}
        catalog.loads.add(commit.ledger, dataset, run.id, run.view, commit.id, self.reversible_until, earlier)
        catalog.load_runs.count(commit.ledger, run.id, staging.read, staging.loaded, written)
        outcome = Loaded(dataset.name, staging.read, staging.loaded, written, drained)
        catalog.log.add(commit.ledger, dataset.id, f"Load view '{run.view}', {outcome}", is_routine=True)
        return outcome

    def _follow_steps(self, commit: Commit, table: Table, *, is_cut_off: bool) -> None:
        staging, earlier = self.staging, self.earlier[table]
        sources = [
            each if isinstance(each, Raw) else each._replace(snapshot=each.snapshot.through(commit.database))
            for each in (Stored(self.snapshot, table, end=self.recomputed_from[table]), *staging.sources[table])
        ]
        if warning := merge_in_order(commit, table, sources, staging.row_filter):
            cure = (Action("rebuild_view", view=self.run.view), " restores them where the tiers can.")
            self.warnings.append(f"{warning} {self.store.spelled(cure)}")
        whole_from, finer = commit.histories[table.name].whole_from, self.copied_from.get(table)
        if not finer and (earlier.pending is None or whole_from < earlier.whole_from):
            carry_from_tiers(commit, self.first_tiers.get(table, self.snapshot), table, staging.row_filter)
        elif finer or is_cut_off:
            # A rebuild reads no row from before `whole_from`, though the history may never have had it.
            tiers = Series.in_tiers(self.snapshot.through(commit.database), table.layout, staging.row_filter)
            unread = tiers.last_between(self.recomputed_from[table], whole_from)
            carry_on(commit, self.snapshot, finer or table, table, [*self.left_out.get(table, ()), unread])
