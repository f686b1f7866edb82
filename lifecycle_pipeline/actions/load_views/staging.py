"""The states that a load will write, gathered before its commit so that data.duckdb stays free meanwhile."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import IO, TypeVar

import polars as pl

from lifecycle_pipeline.actions.load_views.cascade import base_layout, cascade
from lifecycle_pipeline.actions.querying.key_filter import KeyFilter
from lifecycle_pipeline.actions.summarising import SLICE_BYTES, Summariser, Summary, Task, in_slices, summarise_here
from lifecycle_pipeline.model.areas import Area, within
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.layout import ROWS, Layout, Table
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.rollup.operations import state_schema
from lifecycle_pipeline.rollup.summaries import summarise
from lifecycle_pipeline.store.database import between, open_for_reading
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import Segment, segment_folder
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.segments import BATCH, read_segment

# Tables of one view, finest first, each with the range of its buckets that it takes.
Targets = Mapping[Table, tuple[int, int]]
Piece = TypeVar("Piece")


def summarise_where(task: Task, condition: pl.Expr) -> Summary:
    """The task, for the rows that meet a condition over the time and `_batch`."""
    rows = read_segment(task.folder, task.segment, task.layout.time, task.layout.inputs, task.start, task.end)
    return Summary([task.segment], summarise(replace(rows, frame=rows.frame.filter(condition)), task.layout))


@dataclass
class Staging:
    store: Store
    dataset: Dataset
    key_filter: KeyFilter | None
    summariser: Summariser | None
    check: Callable[[], None]  # raises if the run is to stop
    files: ExitStack
    read: int = 0
    loaded: int = 0
    _staged: list[tuple[Table, pl.DataFrame | IO[bytes]]] = field(default_factory=list)
    _bytes: int = 0

    def add_segments(self, segments: Sequence[Segment], areas: Sequence[Area], targets: Targets) -> None:
        """Their live rows that lie in the areas."""
        folder, layout = segment_folder(self.store, self.dataset), base_layout(list(targets), self.key_filter)
        whole: list[Task] = []
        mixed: list[tuple[Task, pl.Expr]] = []
        for segment in sorted(segments, key=lambda each: each.live_from):
            held = Area(segment.first_batch, segment.last_batch, segment.live_from, segment.latest + 1)
            for first, last, start, end in within(areas, held) if segment.live_rows else ():
                task = Task(folder, segment, layout, start, end)
                if (first, last) == (segment.first_batch, segment.last_batch):
                    whole.append(task)
                else:
                    mixed.append((task, pl.col(BATCH).is_between(first, last)))
        summaries = chain(
            (self.summariser or summarise_here)(whole) if whole else (),
            in_parallel(lambda each: summarise_where(*each), mixed),
        )
        for _, states in in_slices(map(self._checked, summaries), layout):
            self._add(self._passing(states), layout, targets)

    def add_tier(self, child: Table, condition: str, targets: Targets) -> None:
        """The child must supply the targets, and have the filter's keys."""
        for states in self._slices(child, condition) if targets else ():
            self._add(self._passing(states), child.layout, targets)

    def add_history(self, finer: Table, condition: str, targets: Targets) -> None:
        for states in self._slices(finer, condition):
            self._add(states, finer.layout, targets)

    def __bool__(self) -> bool:
        return bool(self._staged)

    def __iter__(self) -> Iterator[tuple[Table, pl.DataFrame]]:
        while self._staged:
            table, states = self._staged.pop(0)
            yield table, self._checked(states if isinstance(states, pl.DataFrame) else pl.read_ipc(states.read()))

    def _slices(self, table: Table, condition: str) -> Iterator[pl.DataFrame]:
        with open_for_reading(self.store, self.dataset) as database:
            slices = database.slices(table, condition)
        for start, end in slices:
            with open_for_reading(self.store, self.dataset) as database:
                rows = f"{condition} AND {between(self.dataset.time, start, end)}"
                states = database.read(table, list(state_schema(table.layout)), rows)
            yield self._checked(states)

    def _checked(self, piece: Piece) -> Piece:
        self.check()
        return piece

    def _passing(self, states: pl.DataFrame) -> pl.DataFrame:
        passing = self.key_filter.matching(states) if self.key_filter else states
        self.read += int(states[ROWS].sum())
        self.loaded += int(passing[ROWS].sum())
        return passing

    def _add(self, states: pl.DataFrame, layout: Layout, targets: Targets) -> None:
        for table, scoped in cascade(states, layout, list(targets)):
            taken = scoped.filter(instants(layout.time).is_between(*targets[table], closed="left"))
            if not taken.is_empty():
                self._bytes += int(taken.estimated_size())
                self._staged.append((table, taken if self._bytes < SLICE_BYTES else self._on_disk(taken)))

    def _on_disk(self, states: pl.DataFrame) -> IO[bytes]:
        # It has no name, so a kill leaves nothing behind. The system's own folder for such files may be in memory.
        file = self.files.enter_context(tempfile.TemporaryFile(dir=self.store.folder_of(self.dataset.name)))  # noqa: SIM115
        states.write_ipc(file, compression="lz4")
        file.seek(0)
        return file
