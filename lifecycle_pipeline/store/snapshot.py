"""All tiers of a dataset at one commit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from lifecycle_pipeline.model.errors import OutdatedError
from lifecycle_pipeline.model.history_state import HistoryState
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.kept_files import KeptFile
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.home import Store

if TYPE_CHECKING:
    import polars as pl

    from lifecycle_pipeline.store.tables.database import Database
    from lifecycle_pipeline.store.tables.rows import Rows

_CELLS_AT_ONCE = 20_000_000


@dataclass(frozen=True)
class Snapshot:
    store: Store
    dataset: Dataset
    commit: int
    taken_at: int  # the last commit then; it may show an earlier one
    held: Mapping[str, Holding]
    listed_segments: list[Segment]  # those with only retired rows too
    histories: Mapping[str, HistoryState]
    kept_files: Sequence[KeptFile]
    opened: Database | None = None

    @cached_property
    def segments(self) -> list[Segment]:
        return [segment for segment in self.listed_segments if segment.live_rows]

    def holding(self, table: Table) -> Holding:
        return self.held.get(table.name, Holding())

    def through(self, database: Database) -> Snapshot:
        """For use while the file is open already, as during a commit, whose changes it does not see."""
        return replace(self, opened=database)

    @contextmanager
    def database(self, *, own_settings: bool = False) -> Iterator[Database]:
        """Commits wait while this is open, so keep it short."""
        from lifecycle_pipeline.store.tables.database import open_for_reading

        if self.opened:
            with self.opened.connection.cursor() as connection:
                yield replace(self.opened, connection=connection, as_of=self.commit)
            return
        with open_for_reading(self.store, self.dataset, own_settings=own_settings) as database:
            state = catalog.datasets.state(self.store, self.dataset)
            if state.last_rewrite > self.taken_at or state.purged_commit > self.commit:
                raise OutdatedError(f"The stored rows of '{self.dataset.name}' were rewritten meanwhile.", "Ask again.")
            database.as_of = self.commit if self.commit < state.last_commit else None
            yield database

    def count(self, table: Table, rows: Rows) -> Holding:
        if rows.versions == "live" and not self.holding(table).overlaps(rows.start, rows.end):
            return Holding()
        with self.database() as database:
            return database.count(table, rows)

    def states(self, table: Table, rows: Rows, columns: Sequence[str] = ()) -> Iterator[pl.DataFrame]:
        """In slices of bounded size. Commits may go on between them."""
        with self.database() as database:
            is_small = self.holding(table).rows * len(columns) in range(1, _CELLS_AT_ONCE)
            slices = [rows] if is_small else database.slices(table, rows)
        for each in slices:
            with self.database() as database:
                states = database.read(table, each, columns)
            yield states

    def at_creation_of(self, history: HistoryState) -> Snapshot:
        """The tiers as they were when the history table was made."""
        return self.at(max(history.created, catalog.datasets.state(self.store, self.dataset).final_commit))

    def at(self, commit: int) -> Snapshot:
        """The tiers as of a commit that is not before the final one. Only a changing session may ask."""
        from lifecycle_pipeline.store.tables.rows import Rows

        segments = catalog.segments.as_of(self.store, self.dataset, self.listed_segments, commit)
        then = replace(self, commit=commit, listed_segments=segments)
        tables = [table for table in self.dataset.tier_tables if table.name in self.held]
        with then.database() as database:
            return replace(then, held={table.name: database.count(table, Rows()) for table in tables})


def take_snapshot(store: Store, name: str, *, as_stored: bool = False, with_all_tables: bool = False) -> Snapshot:
    while True:
        with store.transaction(read_only=True):
            dataset = catalog.definitions.load_dataset(store, name)
            stored, wanted = set(catalog.tables.stored(store, dataset).values()), set(dataset.tables)
            if as_stored or (stored == wanted if with_all_tables else stored <= wanted):
                commit, held = (
                    catalog.datasets.state(store, dataset).last_commit,
                    catalog.tables.inventory(store, dataset),
                )
                segments, histories = catalog.segments.listed(store, dataset), catalog.histories.states(store, dataset)
                kept = catalog.kept_files.listed(store, dataset) if dataset.definition.keep_raw else []
                return Snapshot(store, dataset, commit, commit, held, segments, histories, kept)
        from lifecycle_pipeline.store.tables.database import open_for_writing
        from lifecycle_pipeline.store.tables.migrate import migrate_tables

        with open_for_writing(store, dataset) as database:
            database.dataset = catalog.definitions.load_dataset(store, name)
            migrate_tables(database)
