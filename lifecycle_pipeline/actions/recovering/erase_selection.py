"""Which stored rows an erasure means."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import polars as pl

from lifecycle_pipeline.actions.querying.key_filter import KeyFilter
from lifecycle_pipeline.actions.recovering.cycle_history import undoable_moves
from lifecycle_pipeline.model.calendar import Calendar
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST, to_text
from lifecycle_pipeline.model.layout import Column, Table
from lifecycle_pipeline.model.periods import Grain
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.database import LIVE, Database, between, table_sql
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import lost_until


@dataclass(frozen=True)
class Selection:
    dataset: Dataset
    start: int
    end: int
    key_filter: KeyFilter | None

    @property
    def keys(self) -> list[Column]:
        return self.key_filter.keys if self.key_filter else []

    @property
    def tables(self) -> list[Table]:
        """Those that have the filter's keys."""
        return [table for table in self.dataset.tables if set(self.keys) <= set(table.layout.keys)]

    @property
    def children(self) -> list[Table]:
        return [table for table in self.tables if table in self.dataset.children]

    @property
    def in_range(self) -> pl.Expr:
        return instants(self.dataset.time).is_between(self.start, self.end, closed="left")

    @contextmanager
    def in_table(self, database: Database, table: Table) -> Iterator[str]:
        """The SQL condition for every version of the chosen rows whose bucket overlaps the range."""
        with self._passing(database, table, _bucket_at(table, self.start)[0], self.end) as condition:
            yield condition

    @contextmanager
    def _passing(self, database: Database, table: Table, start: int, end: int) -> Iterator[str]:
        within = between(self.dataset.time, start, end)
        if self.key_filter is None:
            yield within
            return
        # Where a key was lost, it is missing without having been so in the rows.
        for key, until in self.lost_keys(database.store).items():
            within += f" AND NOT ({key.id} IS NULL AND {between(self.dataset.time, end=until)})"
        with self.key_filter.in_table(database, table, within) as condition:
            yield condition

    def lost_keys(self, store: Store) -> dict[Column, int]:
        return {key: until for key in self.keys if (until := lost_until(store, self.dataset, key)) is not None}

    def check_edges(self, database: Database) -> None:
        """A summary cannot give up part of its rows."""
        cuts = [cut for edge in (self.start, self.end) if (cut := self._cut_at(database, edge))]
        if not cuts:
            return
        table, start, end = cuts[0]
        wider = self._whole(database, self.start, 0), self._whole(database, self.end, 1)
        narrower = self._whole(database, self.start, 1), self._whole(database, self.end, 0)
        advice = f"The nearest range that covers it is {_options(*wider)}"
        if narrower[0] < narrower[1]:
            advice += f", and the nearest within it {_options(*narrower)}"
        raise RefusedError(
            f"The range cuts a bucket of {table.name}, from {to_text(start)} to {to_text(end)}, "
            "whose rows cannot be told apart any more.",
            f"{advice}.",
        )

    def _whole(self, database: Database, edge: int, side: int) -> int:
        while cut := self._cut_at(database, edge):
            edge = (cut[1], cut[2])[side]
        return edge

    def _cut_at(self, database: Database, edge: int) -> tuple[Table, int, int] | None:
        """A bucket with chosen rows on both sides of the edge, that is stored or that undo could bring back."""
        moves = list(undoable_moves(database.store, self.dataset))
        for table in self.children if EARLIEST < edge < LATEST else ():
            start, end = _bucket_at(table, edge)
            if start < edge:
                with self._passing(database, table, start, end) as chosen:
                    counting = f"({LIVE} OR list_contains({moves}::INTEGER[], _died))"
                    if database.row(f"SELECT count(*) FROM {table_sql(table)} WHERE {chosen} AND {counting}")[0]:
                        return table, start, end
        return None


def _bucket_at(table: Table, instant: int) -> tuple[int, int]:
    if instant == EARLIEST:
        return instant, instant
    split = table.grain.unit == "week" and not table.layout.whole_weeks
    calendars = [Calendar(grain, table.layout.zone) for grain in (table.grain, *[Grain(1, "month")] * split)]
    return max(each.start(instant) for each in calendars), min(each.end(instant) for each in calendars)


def _options(start: int, end: int) -> str:
    return " ".join([f"--from {to_text(start)}"] * (start > EARLIEST) + [f"--to {to_text(end)}"] * (end < LATEST))
