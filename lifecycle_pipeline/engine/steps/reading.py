"""Results that are made of steps, for which each summary needs its neighbours in time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import polars as pl

from lifecycle_pipeline.engine.merging import Merging, Source, Stored, all_tiers
from lifecycle_pipeline.model.dtypes import time_span
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.layout import Layout, Result, Table
from lifecycle_pipeline.model.resolved import is_history
from lifecycle_pipeline.rollup.operations import state_schema
from lifecycle_pipeline.rollup.steps.cutting import Cutting, Window
from lifecycle_pipeline.rollup.steps.neighbours import Cuts, Side, nearest, values_in
from lifecycle_pipeline.rollup.steps.states import step_fields
from lifecycle_pipeline.rollup.summaries import adapt, empty
from lifecycle_pipeline.store.shelf import Shelf, Shelved
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.row_filter import RowFilter
from lifecycle_pipeline.store.tables.rows import Rows

_HELD_BYTES = 100_000_000


def carried_in(snapshot: Snapshot, table: Table | None, layout: Layout) -> pl.DataFrame:
    """The table's carried rows, as states of the layout."""
    if table is None or table.name not in snapshot.held:
        return empty(layout)
    with snapshot.database() as database:
        rows = database.read(table, Rows(versions="carried"))
    return adapt(rows, table.layout, layout).select(state_schema(layout).keys())


def cuts_of(carried: pl.DataFrame, layout: Layout) -> Cuts:
    cuts = carried.select(field.first.instant.max().alias(field.column.id) for field in step_fields(layout))
    return {name: cut for name, cut in cuts.row(0, named=True).items() if cut is not None}


@dataclass(frozen=True)
class Series:
    """All values that steps may join."""

    sources: Sequence[Source]
    layout: Layout  # with all keys and the span
    carried: pl.DataFrame
    cuts: Cuts
    row_filter: RowFilter | None = None

    @classmethod
    def in_tiers(cls, snapshot: Snapshot, layout: Layout, row_filter: RowFilter | None = None) -> Self:
        carried = carried_in(snapshot, snapshot.dataset.carried, layout)
        # A cut holds for all series, also for those that carry no value over it.
        chosen = row_filter.matching(carried) if row_filter else carried
        return cls(all_tiers(snapshot), layout, chosen, cuts_of(carried, layout), row_filter)

    @classmethod
    def in_history(cls, snapshot: Snapshot, table: Table, layout: Layout) -> Self:
        carried = carried_in(snapshot, table, layout)
        return cls([Stored(snapshot, table)], layout, carried, cuts_of(carried, layout))

    def last_before(self, instant: int) -> pl.DataFrame:
        """And the carried values, whenever they were."""
        return nearest([self.carried, self.last_between(EARLIEST, instant)], self.layout, "last")

    def last_between(self, start: int, end: int) -> pl.DataFrame:
        return self._values("last", max(start, end - self.layout.longest_step), end)

    def first_from(self, instant: int) -> pl.DataFrame:
        return self._values("first", instant, min(LATEST, instant + self.layout.longest_step))

    def _values(self, side: Side, start: int, end: int) -> pl.DataFrame:
        fields = step_fields(self.layout)
        wanted = tuple(Result(field.column.id, field.column, side.upper()) for field in fields)
        within = {field.column.id: (start, end) for field in fields}

        def frames() -> Iterator[pl.DataFrame]:
            for source in self.sources if start < end else ():
                # Stored buckets stay apart, so that a value that is lost does not hide a nearer one.
                layout, first = replace(self.layout, results=wanted, grain="all"), start
                if isinstance(source, Stored):
                    stored = source.table.layout
                    layout = replace(layout, grain=stored.grain, whole_weeks=stored.whole_weeks)
                    first = source.table.bucket_at(start)[0] if start > EARLIEST else start
                    if self.row_filter and not stored.has_keys(self.row_filter.keys):
                        continue
                for states in Merging([source], layout, first, end, self.row_filter).states():
                    yield values_in(states, self.layout, side, self.cuts, within)

        return nearest(frames(), self.layout, side)

    def states(self, snapshot: Snapshot, layout: Layout, start: int, end: int) -> Iterator[pl.DataFrame]:
        """Like `Merging.states`, with the results of steps, and the buckets that steps only cross."""
        dataset = snapshot.dataset
        dropped = {dataset.columns[name] for name, field in dataset.definition.fields.items() if field.drop_at_rule}
        cutting = Cutting(self.layout, layout, start, end, self.cuts, dropped)
        with Shelf(snapshot.store.home, _HELD_BYTES) as shelf:
            for window in self._windows(shelf, start, end):
                yield from cutting.states(window)

    def _windows(self, shelf: Shelf, start: int, end: int) -> Iterator[Window]:
        """A series' next value may be weeks away, so all states are read before any is handed out."""
        layout, starts, pieces = self.layout, [start], list[Shelved]()
        for states in Merging(self.sources, layout, start, end, self.row_filter).states():
            if states.height:
                if pieces:
                    starts.append(time_span(states, layout.time)[0])
                pieces.append(shelf.put(states))
        pieces = pieces or [empty(layout)]
        afters = [shelf.put(after := self.first_from(end))]
        for piece, first in reversed(list(zip(pieces[1:], starts[1:], strict=True))):
            own = values_in(shelf.read(piece), layout, "first", self.cuts)
            afters.append(shelf.put(after := nearest([after, own], layout, "first", first)))
        before = self.last_before(start)
        for first, following in pairwise([*starts, end]):
            yield Window(states := shelf.take(pieces.pop(0)), first, following, before, shelf.take(afters.pop()))
            if pieces:
                before = nearest([before, values_in(states, layout, "last", self.cuts)], layout, "last", following)


def states_in_tiers(
    snapshot: Snapshot, layout: Layout, start: int, end: int, row_filter: RowFilter | None = None
) -> Iterator[pl.DataFrame]:
    """Ready to be finished."""
    if not layout.has_steps:
        return Merging(all_tiers(snapshot), layout, start, end, row_filter).states()
    series = replace(layout, keys=snapshot.dataset.layout("all").keys, has_span=True)
    return Series.in_tiers(snapshot, series, row_filter).states(snapshot, layout, start, end)


def states_for_table(snapshot: Snapshot, table: Table, layout: Layout) -> Iterator[pl.DataFrame]:
    """In the table's layout with fewer results. A child has none for a time that a coarser one has rows of."""
    held = snapshot.holding(table)
    if held.earliest is None:
        return iter(())
    if is_history(table.name):
        return Series.in_history(snapshot, table, layout).states(snapshot, layout, held.earliest, table.end_of(held))
    coarser = (each for each in snapshot.dataset.children if not each.grain.fits_in(table.grain))
    start = max([held.earliest, *(each.end_of(snapshot.holding(each)) for each in coarser)])
    return states_in_tiers(snapshot, layout, start, table.end_of(held)) if start < table.end_of(held) else iter(())
