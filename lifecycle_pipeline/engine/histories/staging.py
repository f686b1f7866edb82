"""The states that a load will write, gathered before its commit so that data.duckdb stays free meanwhile."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import polars as pl

from lifecycle_pipeline.engine.histories.cascade import base_layout, cascade
from lifecycle_pipeline.engine.merging import Raw, Source, Stored
from lifecycle_pipeline.engine.summarising import (
    Summariser,
    Summary,
    in_slices,
    summarise_here,
)
from lifecycle_pipeline.engine.time_ranges import tasks_for
from lifecycle_pipeline.model.batch_ranges import BatchTimeRange, Ranges, intersect
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.layout import ROWS, Layout, Table
from lifecycle_pipeline.rollup.steps.neighbours import nearest, values_in
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.shelf import Shelf, Shelved
from lifecycle_pipeline.store.tables.row_filter import RowFilter
from lifecycle_pipeline.store.tables.rows import Rows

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
    row_filter: RowFilter | None
    summariser: Summariser | None
    check: Callable[[], None]  # raises if the run is to stop
    shelf: Shelf
    read: int = 0
    loaded: int = 0
    too_early: set[Table] = field(default_factory=set)  # were offered rows from before their range
    # The last values of those rows, where steps need them.
    left_out: dict[Table, list[pl.DataFrame]] = field(default_factory=dict)
    sources: dict[Table, list[Source]] = field(default_factory=lambda: defaultdict(list))
    _staged: list[tuple[Table, Shelved]] = field(default_factory=list)

    def add_segments(self, segments: Sequence[Segment], ranges: Ranges, targets: Targets) -> None:
        layout = base_layout(list(targets), self.row_filter)
        summaries = map(self._checked, summarise_ranges(segments, ranges, layout, self.summariser))
        self._add_accepted((states for _, states in in_slices(summaries, layout)), layout, targets)
        for table, (start, end) in targets.items():
            self.sources[table].append(Raw(segments, intersect(ranges, BatchTimeRange(start=start, end=end))))

    def add_stored(self, stored: Stored, targets: Targets, *, has_passed: bool = False) -> None:
        parts, layout = stored.snapshot.states(stored.table, Rows(stored.start)), stored.table.layout
        if has_passed:
            for states in parts:
                self._add(states, layout, targets)
        else:
            self._add_accepted(parts, layout, targets)
        for table, (start, end) in targets.items():
            self.sources[table].append(stored._replace(start=max(start, stored.start), end=end))

    def _add_accepted(self, parts: Iterator[pl.DataFrame], layout: Layout, targets: Targets) -> None:
        """States that have yet to pass the filter. Their layout must supply the targets."""
        for states in parts if targets else ():
            passing = self.row_filter.matching(states) if self.row_filter else states
            self.read += int(states[ROWS].sum())
            self.loaded += int(passing[ROWS].sum())
            self._add(passing, layout, targets)

    def _add(self, states: pl.DataFrame, layout: Layout, targets: Targets) -> None:
        for table, scoped in cascade(self._checked(states), layout, list(targets)):
            start, end = targets[table]
            if (early := scoped.filter(instants(layout.time) < start)).height:
                self.too_early.add(table)
                if table.layout.has_steps:
                    values = [values_in(early, table.layout, "last", {}), *self.left_out.get(table, ())]
                    self.left_out[table] = [nearest(values, table.layout, "last")]
            if (taken := scoped.filter(instants(layout.time).is_between(start, end, closed="left"))).height:
                self._staged.append((table, self.shelf.put(taken)))

    def __bool__(self) -> bool:
        return bool(self._staged)

    def __iter__(self) -> Iterator[tuple[Table, pl.DataFrame]]:
        while self._staged:
            table, states = self._staged.pop(0)
            yield table, self._checked(self.shelf.take(states))

    def _checked(self, piece: Piece) -> Piece:
        self.check()
        return piece
