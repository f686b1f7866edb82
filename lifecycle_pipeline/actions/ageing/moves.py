"""What one rule does to the rows before its cutoff. Each slice is one commit, so an interruption keeps those done."""

from collections.abc import Iterator
from dataclasses import dataclass

from lifecycle_pipeline.actions.summarising import Summariser, Task, in_slices, summarise_here
from lifecycle_pipeline.actions.tables import merge_into, writing
from lifecycle_pipeline.model.layout import ROWS, Table
from lifecycle_pipeline.model.plan import Step
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.rollup.operations import state_schema
from lifecycle_pipeline.rollup.summaries import adapt, merge
from lifecycle_pipeline.store.commit import Commit, committing
from lifecycle_pipeline.store.database import LIVE, between, table_sql
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import Segment, live_segments, segment_folder
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.segments import checked_content, remainder


@dataclass(frozen=True)
class Moved:
    rows_in: int  # left the source
    rows_out: int  # were added to the child, or merged with rows of it
    raw_rows: int  # the accepted rows that they stand for


@dataclass(frozen=True)
class Move:
    store: Store
    dataset: Dataset
    step: Step
    cycle: int
    summariser: Summariser | None = None

    def slices(self) -> Iterator[Moved]:
        if self.step.number == 1:
            return self._delete_collected() if self.step.rule.delete else self._aggregate_collected()
        return self._delete_child() if self.step.rule.delete else self._aggregate_child()

    @property
    def _activity(self) -> str:
        return f"rule {self.step.number}"

    def _aggregate_collected(self) -> Iterator[Moved]:
        store, dataset, child = self.store, self.dataset, self.dataset.children[0]
        segments = live_segments(store, dataset, end=self.step.cutoff)
        tasks = (Task(segment_folder(store, dataset), each, child.layout, end=self.step.cutoff) for each in segments)
        for summarised, states in in_slices((self.summariser or summarise_here)(tasks), child.layout):
            staying = self._remainders(summarised)
            with (
                writing(store, dataset, self._activity) as database,
                committing(database, "move", self.cycle) as commit,
            ):
                merge_into(commit, child, states)
                rows = _retire(commit, staying)
            moved = Moved(rows, states.height, rows)
            del states
            yield moved

    def _delete_collected(self) -> Iterator[Moved]:
        store, dataset = self.store, self.dataset
        segments = live_segments(store, dataset, end=self.step.cutoff)
        for segment in segments:
            # Damage must come to light, not be counted as deleted.
            checked_content(segment_folder(store, dataset), segment)
        staying = self._remainders(segments)
        with writing(store, dataset, self._activity) as database, committing(database, "move", self.cycle) as commit:
            rows = _retire(commit, staying)
            commit.count_deleted(rows, f"rule {self.step.number}: {self.step.rule}", self.step.cutoff)
        yield Moved(rows, 0, rows)

    def _remainders(self, segments: list[Segment]) -> dict[Segment, tuple[int, int]]:
        """From the ledger and the time column alone, so that the commit can check the states against them."""
        folder, time, cutoff = segment_folder(self.store, self.dataset), self.dataset.time, self.step.cutoff
        return dict(
            zip(segments, in_parallel(lambda each: remainder(folder, each, time, cutoff), segments), strict=True)
        )

    def _aggregate_child(self) -> Iterator[Moved]:
        source, child = self.dataset.children[self.step.number - 2 : self.step.number]
        time, slices = self.dataset.time, None
        while slices is None or slices:
            with writing(self.store, self.dataset, self._activity) as database:
                slices = slices or database.slices(source, f"{LIVE} AND {between(time, end=self.step.cutoff)}")
                if not slices:
                    return
                with committing(database, "move", self.cycle) as commit:
                    moved = _pass_on(commit, source, child, between(time, *slices.pop(0)))
            yield moved

    def _delete_child(self) -> Iterator[Moved]:
        source, due = self.dataset.children[-1], between(self.dataset.time, end=self.step.cutoff)
        with (
            writing(self.store, self.dataset, self._activity) as database,
            committing(database, "move", self.cycle) as commit,
        ):
            rows, raw_rows = database.row(
                f"SELECT count(*), coalesce(sum({ROWS}), 0) FROM {table_sql(source)} WHERE {LIVE} AND {due}"
            )
            commit.retire(source, due)
            commit.count_deleted(raw_rows, f"rule {self.step.number}: {self.step.rule}", self.step.cutoff)
        yield Moved(rows, 0, raw_rows)


def _pass_on(commit: Commit, source: Table, child: Table, within: str) -> Moved:
    states = commit.database.read(source, list(state_schema(source.layout)), f"{LIVE} AND {within}")
    rows_in, raw_rows = states.height, int(states[ROWS].sum())
    states = merge(adapt(states, source.layout, child.layout), child.layout)
    merge_into(commit, child, states)
    commit.retire(source, within)
    return Moved(rows_in, states.height, raw_rows)


def _retire(commit: Commit, staying: dict[Segment, tuple[int, int]]) -> int:
    for segment, (live_from, live_rows) in staying.items():
        commit.cut(segment, live_from, live_rows)
    return sum(segment.live_rows - live_rows for segment, (_, live_rows) in staying.items())
