"""What one rule does to the rows before its cutoff. Each slice is one commit, so an interruption keeps those done."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lifecycle_pipeline.engine.keeping.copies import keeping
from lifecycle_pipeline.engine.merging import Raw, Source, Stored
from lifecycle_pipeline.engine.steps.carrying import carry_past
from lifecycle_pipeline.engine.steps.late_rows import merge_in_order
from lifecycle_pipeline.engine.summarising import Summariser, in_slices, summarise_here
from lifecycle_pipeline.engine.time_ranges import tasks_for
from lifecycle_pipeline.model.batch_ranges import BatchTimeRange
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.layout import ROWS, Table
from lifecycle_pipeline.model.plan import Step
from lifecycle_pipeline.rollup.summaries import adapt, combine, empty, merge
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.deletions import Removal
from lifecycle_pipeline.store.catalog.segments import Live, Segment
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.segments.files import read_segment, remainder
from lifecycle_pipeline.store.session import Changing
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.rows import Rows


@dataclass(frozen=True)
class Moved:
    rows_in: int  # left the source
    rows_out: int  # were added to the child, or merged with rows of it
    raw_rows: int  # the accepted rows that they stand for


@dataclass(frozen=True)
class Move:
    session: Changing
    step: Step
    cycle: int
    summariser: Summariser | None = None

    def slices(self) -> Iterator[Moved]:
        if self.step.number > 1:
            return self._delete_child() if self.step.rule.delete else self._aggregate_child()
        due = catalog.segments.live(self.session.store, self.session.dataset, end=self.step.cutoff)
        return self._delete_collected(due) if self.step.rule.delete else self._aggregate_collected(due)

    def _aggregate_collected(self, due: list[Segment]) -> Iterator[Moved]:
        child = self.session.dataset.children[0]
        current, tasks = {each.id: each for each in due}, tasks_for(due, child.layout, end=self.step.cutoff)
        for done, states in in_slices((self.summariser or summarise_here)(tasks), child.layout):
            ends = {current[each.id]: task.end for task in done for each in task.segments}
            summarised, staying = list(ends), self._remainders(ends)
            leaving = Raw(summarised, (BatchTimeRange(end=max(ends.values())),))
            with keeping(self.session, ends) as copies, self._commit(leaving) as commit:
                copies.record(commit)
                commit.merge(child, states)
                rows = sum(map(commit.retire_in_segment, summarised, staying))
            current |= {each.id: each.with_live(live) for each, live in zip(summarised, staying, strict=True)}
            moved = Moved(rows, states.height, rows)
            del states
            yield moved

    def _delete_collected(self, due: list[Segment]) -> Iterator[Moved]:
        time, cutoff = self.session.dataset.time, self.step.cutoff
        # Each is read, as damage must come to light and not be counted as deleted.
        latest = in_parallel(
            lambda each: read_segment(each, time, [], end=cutoff).frame.select(instants(time).max()).collect().item(),
            due,
        )
        until = max(latest, default=EARLIEST) + 1
        staying = self._remainders(ends := dict.fromkeys(due, cutoff))
        with keeping(self.session, ends) as copies, self._commit(Raw(due)) as commit:
            copies.record(commit)
            self._count_deleted(commit, rows := sum(map(commit.retire_in_segment, due, staying)), until)
        yield Moved(rows, 0, rows)

    def _remainders(self, ends: dict[Segment, int]) -> list[Live]:
        """From the ledger and the time column alone, so that the commit can check the states against them."""
        return list(in_parallel(lambda each: remainder(each, self.session.dataset.time, ends[each]), ends))

    def _aggregate_child(self) -> Iterator[Moved]:
        source, child = self.session.dataset.children[self.step.number - 2 : self.step.number]
        slices = None
        while slices is None or slices:
            with self._commit(source) as commit:
                slices = slices or commit.database.slices(source, Rows(end=self.step.cutoff))
                moved = _pass_on(commit, source, child, slices) if slices else Moved(0, 0, 0)
            yield moved

    def _delete_child(self) -> Iterator[Moved]:
        source, due = self.session.dataset.children[-1], Rows(end=self.step.cutoff)
        with self._commit(source) as commit:
            held = commit.database.count(source, due)
            until = commit.database.newest_row(source, due) + 1
            commit.retire(source, due)
            self._count_deleted(commit, held.raw_rows, until)
        yield Moved(held.rows, 0, held.raw_rows)

    def _count_deleted(self, commit: Commit, rows: int, until: int) -> None:
        commit.count_deleted(rows, f"rule {self.step.number}: {self.step.rule}", Removal("rule", until))

    @contextmanager
    def _commit(self, leaving: Raw | Table) -> Iterator[Commit]:
        """One that takes rows from there. It sees to the steps that lead to them and from them."""
        session, step = self.session, self.step
        before = session.snapshot(with_all_tables=True) if session.dataset.carried else None
        takes_rows_before, warning = step.cutoff if isinstance(leaving, Raw) else EARLIEST, ""
        with session.commit("move", cycle=self.cycle, takes_rows_before=takes_rows_before) as commit:
            yield commit
            if before and (warning := self._follow_steps(commit, before.through(commit.database), leaving)):
                catalog.log.add(commit.ledger, session.dataset.id, warning, "WARNING", step.number)
        if warning:
            session.store.notify(warning)

    def _follow_steps(self, commit: Commit, before: Snapshot, leaving: Raw | Table) -> str:
        dataset, step = self.session.dataset, self.step
        source: Source = leaving if isinstance(leaving, Raw) else Stored(before, leaving, end=step.cutoff)
        if step.rule.delete:
            carry_past(commit, before, [source], step.cutoff, dataset.columns.values())
            return ""
        fields = dataset.definition.fields
        dropped = [dataset.columns[name] for name, field in fields.items() if field.drop_at_rule == step.number]
        carry_past(commit, before, [source], step.cutoff, dropped)
        child = dataset.children[step.number - 1]
        return merge_in_order(commit, child, [Stored(before, child), source])


def _pass_on(commit: Commit, source: Table, child: Table, slices: list[Rows]) -> Moved:
    """Takes the first slice from the list, and the rest of the child's bucket that it ends in."""
    start, end = slices[0].start, child.bucket_at(slices[0].end - 1)[1]
    rows_in, states = 0, empty(child.layout)
    while slices and slices[0].start < end:
        rows = slices.pop(0)
        slices[:0] = [rows.between(end, rows.end)] * (rows.end > end)
        read = commit.database.read(source, rows.between(rows.start, min(rows.end, end)))
        rows_in += read.height
        states = combine([states, merge(adapt(read, source.layout, child.layout), child.layout)], child.layout)
    commit.merge(child, states)
    commit.retire(source, Rows(start, end))
    return Moved(rows_in, states.height, int(states[ROWS].sum()))
