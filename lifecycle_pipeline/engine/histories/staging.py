"""The states that a load will write, gathered before its commit so that data.duckdb stays free meanwhile."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import IO, TypeVar

import polars as pl

from lifecycle_pipeline.engine.histories.cascade import base_layout, cascade
from lifecycle_pipeline.engine.summarising import (
    SLICE_BYTES,
    Summariser,
    Summary,
    in_slices,
    summarise_here,
)
from lifecycle_pipeline.engine.time_ranges import tasks_for
from lifecycle_pipeline.model.batch_ranges import Ranges
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.layout import ROWS, Layout, Table
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.tables.row_filter import RowFilter

# Tables of one view, finest first, each with the range of its buckets that it takes.
Targets = Mapping[Table, tuple[int, int]]
Piece = TypeVar("Piece")


def summarise_ranges(
    segments: Sequence[Segment], ranges: Ranges, layout: Layout, summariser: Summariser | None = None
) -> Iterator[Summary]:
    """The segments' live rows that lie in the ranges."""
    tasks = tasks_for(segments, layout, chosen=ranges)
    return (summariser or summarise_here)(tasks) if tasks else iter(())


@dataclass
class Staging:
    store: Store
    row_filter: RowFilter | None
    summariser: Summariser | None
    check: Callable[[], None]  # raises if the run is to stop
    files: ExitStack
    read: int = 0
    loaded: int = 0
    too_early: set[Table] = field(default_factory=set)  # were offered rows from before their range
    _staged: list[tuple[Table, pl.DataFrame | IO[bytes]]] = field(default_factory=list)
    _bytes: int = 0

    def add_segments(self, segments: Sequence[Segment], ranges: Ranges, targets: Targets) -> None:
        layout = base_layout(list(targets), self.row_filter)
        summaries = map(self._checked, summarise_ranges(segments, ranges, layout, self.summariser))
        self.add_accepted((states for _, states in in_slices(summaries, layout)), layout, targets)

    def add_accepted(self, parts: Iterator[pl.DataFrame], layout: Layout, targets: Targets) -> None:
        """States that have yet to pass the filter. Their layout must supply the targets."""
        for states in parts if targets else ():
            passing = self.row_filter.matching(states) if self.row_filter else states
            self.read += int(states[ROWS].sum())
            self.loaded += int(passing[ROWS].sum())
            self.add(passing, layout, targets)

    def add(self, states: pl.DataFrame, layout: Layout, targets: Targets) -> None:
        for table, scoped in cascade(self._checked(states), layout, list(targets)):
            start, end = targets[table]
            if scoped.select((instants(layout.time) < start).any()).item():
                self.too_early.add(table)
            if (taken := scoped.filter(instants(layout.time).is_between(start, end, closed="left"))).height:
                self._bytes += int(taken.estimated_size())
                self._staged.append((table, taken if self._bytes < SLICE_BYTES else self._on_disk(taken)))

    def __bool__(self) -> bool:
        return bool(self._staged)

    def __iter__(self) -> Iterator[tuple[Table, pl.DataFrame]]:
        while self._staged:
            table, states = self._staged.pop(0)
            yield table, self._checked(states if isinstance(states, pl.DataFrame) else pl.read_ipc(states.read()))

    def _checked(self, piece: Piece) -> Piece:
        self.check()
        return piece

    def _on_disk(self, states: pl.DataFrame) -> IO[bytes]:
        file = self.files.enter_context(self.store.scratch_file())
        states.write_ipc(file, compression="lz4")
        file.seek(0)
        return file
