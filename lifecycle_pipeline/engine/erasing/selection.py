"""Which stored rows an erasure means."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.dtypes import with_all_columns
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST, to_text
from lifecycle_pipeline.model.layout import Column, Table
from lifecycle_pipeline.model.resolved import Dataset, shown_name
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.row_filter import RowFilter
from lifecycle_pipeline.store.tables.rows import Rows


def erasable_fields(dataset: Dataset) -> list[Column]:
    """The keys, and the fields whose values no summary holds: a value cannot be taken out of one."""
    summarised = {
        result.column
        for table in dataset.tables
        for result in table.layout.results
        if result.operation not in ("COUNT", "DISTINCT")
    }
    keys = dataset.layout("all").keys
    return [each for each in dataset.columns.values() if each in keys or each not in {*summarised, dataset.time}]


@dataclass(frozen=True)
class Selection:
    snapshot: Snapshot
    start: int
    end: int
    where: RowFilter | None

    @property
    def dataset(self) -> Dataset:
        return self.snapshot.dataset

    @property
    def keys(self) -> list[Column]:
        return self.where.keys if self.where else []

    @property
    def raw_rows(self) -> Rows:
        return Rows(self.start, self.end, self.where)

    def reaches(self, table: Table) -> bool:
        return table.layout.has_keys(self.keys)

    def rows_of(self, table: Table, versions: Literal["live", "undoable", "all"] = "live") -> Rows:
        """The chosen rows whose bucket overlaps the range."""
        start = table.bucket_at(self.start)[0] if self.start > EARLIEST else EARLIEST
        return Rows(start, self.end, self.where, self.lost_keys[table], versions=versions, carried_from=self.start)

    @cached_property
    def lost_keys(self) -> dict[Table, dict[str, int]]:
        """The scopes of a view count as one, as each may be computed again from another."""
        lost = dict.fromkeys(self.dataset.children, catalog.lost_keys.until(self.snapshot.store, self.dataset))
        lost |= {table: {} for table in filter(None, [self.dataset.carried])}
        for scopes in self.dataset.histories.values():
            ranges = (
                each for table in scopes.values() for each in self.snapshot.histories[table.name].lost_keys.items()
            )
            latest = dict(sorted((key, rows.end) for key, rows in ranges))
            lost |= dict.fromkeys(scopes.values(), latest)
        return lost

    def blind_until(self, table: Table) -> int:
        """Before this time the table may hold chosen rows that it cannot tell from others."""
        held = table.end_of(self.snapshot.holding(table))
        if not self.reaches(table):
            return held
        return min(held, max([EARLIEST, *(self.lost_keys[table].get(key.id, EARLIEST) for key in self.keys)]))

    def check_not_in_part(self, table: Table) -> None:
        """Of a table that lacks some of the filter's fields: those that it has must not choose rows by themselves."""
        known = [key for key in self.keys if table.layout.has_keys([key])]
        if not (self.where and known):
            return
        with self.snapshot.database() as database:
            held = database.read(
                table, replace(self.rows_of(table, "all"), where=None), [key.id for key in known], distinct=True
            )
        if self.where.matching(with_all_columns(held, self.keys)).height:
            has, lacks = (
                ", ".join(f"'{key.name}'" for key in self.keys if (key in known) == side) for side in (True, False)
            )
            raise RefusedError(
                f"The filter may choose summaries of {shown_name(table)} by {has} alone, and these lack {lacks}.",
                f"Erase by {has} first, and then by {lacks}.",
            )

    def check_edges(self) -> None:
        """A summary cannot give up part of its rows."""
        if not (cuts := [cut for edge in (self.start, self.end) if (cut := self._cut_at(edge))]):
            return
        table, start, end = cuts[0]
        wider, narrower = ((self._whole(self.start, side), self._whole(self.end, 1 - side)) for side in (0, 1))
        within = (", and the nearest within it ", range_options(*narrower)) if narrower[0] < narrower[1] else ()
        raise RefusedError(
            f"The range cuts a bucket of {table.name}, from {to_text(start)} to {to_text(end)}, "
            "whose rows cannot be told apart any more.",
            ("The nearest range that covers it is ", range_options(*wider), *within, "."),
        )

    def _whole(self, edge: int, side: int) -> int:
        while cut := self._cut_at(edge):
            edge = (cut[1], cut[2])[side]
        return edge

    def _cut_at(self, edge: int) -> tuple[Table, int, int] | None:
        """A bucket with chosen rows on both sides of the edge, that is stored or that undo could bring back."""
        for table in filter(self.reaches, self.dataset.children) if EARLIEST < edge < LATEST else ():
            start, end = table.bucket_at(edge)
            if start < edge and self.snapshot.count(table, self.rows_of(table, "undoable").between(start, end)).rows:
                return table, start, end
        return None


def range_options(start: int, end: int) -> Action:
    return Action(
        **{name: to_text(edge) for name, edge in (("start", start), ("end", end)) if EARLIEST < edge < LATEST}
    )
