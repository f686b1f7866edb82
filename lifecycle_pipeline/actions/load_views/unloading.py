"""Taking rows back out of the history tables.

A minimum cannot be subtracted, so the groups that lose rows are computed again from whatever still knows their other
rows. A source is believed only where its count of them is exactly right.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from lifecycle_pipeline.actions.load_views.cascade import base_layout, finer_than, regrouped
from lifecycle_pipeline.actions.load_views.recomputable import can_feed
from lifecycle_pipeline.actions.load_views.row_filter import parameter_names, view_filter
from lifecycle_pipeline.actions.load_views.staging import summarise_where
from lifecycle_pipeline.actions.querying.key_filter import KeyFilter
from lifecycle_pipeline.actions.summarising import Task
from lifecycle_pipeline.model.areas import Area
from lifecycle_pipeline.model.calendar import Calendar
from lifecycle_pipeline.model.dtypes import instants, time_span
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST, to_text
from lifecycle_pipeline.model.layout import ROWS, Layout, Table
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.rollup.operations import state_schema
from lifecycle_pipeline.rollup.summaries import combine, with_results
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.database import LIVE, Database, between
from lifecycle_pipeline.store.histories import progress_of, whole_segments
from lifecycle_pipeline.store.ledger import Segment, live_segments, segment_folder, segments_where
from lifecycle_pipeline.store.matching import among
from lifecycle_pipeline.store.segments import BATCH


def unload_batch(commit: Commit, batch: int) -> None:
    """Call it before the batch's segments change. All of its rows must be in collected."""
    store, dataset = commit.database.store, commit.dataset
    segments = segments_where(store, dataset, "? BETWEEN first_batch AND last_batch", batch)
    progress = progress_of(store, dataset)
    for view, scopes in dataset.histories.items():
        tables = list(scopes.values())
        key_filter = _filter_beyond_keys(dataset, view, tables[0])
        for table in tables:
            if pending := progress[table.name].pending:
                finer = [each for each in finer_than(table, tables) if progress[each.name].pending == pending]
                _Unloading(commit, view, table, finer, key_filter, pending, batch).take_out(segments)


def _filter_beyond_keys(dataset: Dataset, view: str, table: Table) -> KeyFilter | None:
    """Where the table has the filter's keys, its own groups tell what passed. Parameters differ from run to run."""
    key_filter = None if parameter_names(dataset.views[view].where) else view_filter(dataset, view, {})
    return key_filter if key_filter and not set(key_filter.keys) <= set(table.layout.keys) else None


@dataclass(frozen=True)
class _Unloading:
    commit: Commit
    view: str
    table: Table
    finer: Sequence[Table]  # rid of the rows already
    key_filter: KeyFilter | None
    pending: Sequence[Area]
    batch: int

    def take_out(self, segments: Sequence[Segment]) -> None:
        commit, table, ids = self.commit, self.table, self.table.layout.group_ids
        gone = combine(list(self._from_segments(segments, pl.col(BATCH) == self.batch, EARLIEST, LATEST)), table.layout)
        if gone.is_empty():
            return
        stored = commit.database.read(
            table, [*ids, ROWS], f"{LIVE} AND {between(table.layout.time, *self._span(gone))}"
        )
        groups = stored.join(gone.select(*ids, gone=ROWS), ids, nulls_equal=True)
        groups = groups.select(*ids, pl.col(ROWS) - pl.col("gone"))
        if groups.is_empty():
            return
        rest = self._recomputed(groups.filter(pl.col(ROWS) != 0))
        with among(commit.database, groups[ids]) as changed:
            commit.retire(table, changed)
        commit.insert(table, with_results(rest, table.layout))

    def _span(self, groups: pl.DataFrame) -> tuple[int, int]:
        earliest, latest = time_span(groups, self.table.layout.time)
        return earliest, Calendar(self.table.grain, self.table.layout.zone).end(latest)

    def _recomputed(self, groups: pl.DataFrame) -> pl.DataFrame:
        layout, ids, found = self.table.layout, self.table.layout.group_ids, list[pl.DataFrame]()
        for parts in self._sources(*self._span(groups)) if groups.height else ():
            states = combine([part.join(groups, ids, "semi", nulls_equal=True) for part in parts], layout)
            found.append(states.join(groups, [*ids, ROWS], "semi", nulls_equal=True))
            if (groups := groups.join(found[-1], ids, "anti", nulls_equal=True)).is_empty():
                break
        if groups.height:
            raise RefusedError(
                f"The load view '{self.view}' has merged these rows with others, in the {self.table.grain.unit} from "
                f"{to_text(self._span(groups)[0])}, that no tier can supply any more.",
                f"'lifecycle load-view rollback {self.view}' takes back the run that loaded them, if it was recent.",
            )
        return combine(found, layout)

    def _sources(self, start: int, end: int) -> Iterator[Iterator[pl.DataFrame]]:
        """Cheapest first: a finer scope, the raw rows that are still on disk, and all tiers."""
        store, dataset = self.commit.database.store, self.commit.dataset
        for finer in self.finer:
            yield read_as(self.commit.database, finer, start, end, self.table)
        on_disk = whole_segments(store, dataset, "earliest < ? AND latest >= ?", end, start)
        yield self._from_segments(on_disk, pl.col(BATCH) != self.batch, start, end)
        yield self._from_tiers(start, end)

    def _from_tiers(self, start: int, end: int) -> Iterator[pl.DataFrame]:
        database, dataset = self.commit.database, self.commit.dataset
        yield from self._from_segments(
            live_segments(database.store, dataset, start, end), pl.col(BATCH) != self.batch, start, end
        )
        for child in dataset.children:
            if can_feed(child, self.table, self.key_filter):
                yield from read_as(database, child, start, end, self.table, self.key_filter)

    def _from_segments(
        self, segments: Sequence[Segment], condition: pl.Expr, start: int, end: int
    ) -> Iterator[pl.DataFrame]:
        """Only rows that have been loaded."""
        dataset, layout = self.commit.dataset, base_layout([self.table], self.key_filter)
        folder, instant = segment_folder(self.commit.database.store, dataset), instants(dataset.time)
        is_pending = pl.any_horizontal(
            pl.col(BATCH).is_between(area.first_batch, area.last_batch) & (instant >= area.start) & (instant < area.end)
            for area in self.pending
        )
        for segment in segments:
            states = summarise_where(Task(folder, segment, layout, start, end), condition & ~is_pending).states
            yield _passing(states, layout, self.table, self.key_filter)


def _passing(states: pl.DataFrame, layout: Layout, table: Table, key_filter: KeyFilter | None) -> pl.DataFrame:
    return regrouped(key_filter.matching(states) if key_filter else states, layout, table)


def read_as(
    database: Database, source: Table, start: int, end: int, table: Table, key_filter: KeyFilter | None = None
) -> Iterator[pl.DataFrame]:
    time = source.layout.time
    for piece in database.slices(source, f"{LIVE} AND {between(time, start, end)}"):
        states = database.read(source, list(state_schema(source.layout)), f"{LIVE} AND {between(time, *piece)}")
        yield _passing(states, source.layout, table, key_filter)
