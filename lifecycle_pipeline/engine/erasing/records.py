"""Letting erased rows be collected again, and no others: a summary that keeps its total still counts them."""

import polars as pl

from lifecycle_pipeline.engine.erasing.selection import Selection
from lifecycle_pipeline.engine.row_marks import marks_of
from lifecycle_pipeline.model.dtypes import dtype_of, instants
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.store import aged_records, catalog
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.tables.rows import Rows


class ErasedRecords:
    def __init__(self, selection: Selection) -> None:
        self._selection, self._dataset = selection, selection.dataset
        # The rows of a drained dataset are in its histories alone.
        tables = self._dataset.children or self._dataset.tables
        self._tables = [
            table for table in tables if selection.snapshot.holding(table).rows and selection.reaches(table)
        ]
        self._start = max([selection.start, EARLIEST, *map(selection.blind_until, tables)])
        self._known = [
            field
            for field in self._dataset.identity
            if all(
                table.layout.has_keys([field]) and field.id not in selection.lost_keys[table] for table in self._tables
            )
        ]
        self._gone = [pl.DataFrame(schema={field.id: dtype_of(field) for field in self._known})]
        self._still_counted: list[pl.DataFrame] = []

    def add(self, erased: pl.DataFrame, segment: Segment) -> None:
        if self._dataset.definition.keys:
            self._gone.append(erased.select(self._gone[0].columns).unique())
            aged = erased.filter(instants(self._dataset.time) < min(self._start, segment.live_from))
            self._still_counted.append(aged.select(field.id for field in (*self._dataset.identity, self._dataset.time)))

    def settle(self) -> None:
        """Before the commit."""
        selection, known = self._selection, self._gone[0].columns
        for rows in self._still_counted:
            aged_records.remember(selection.snapshot.store, self._dataset, rows)
        staying, columns = self._gone[:1], list(dict.fromkeys([*known, *(key.id for key in selection.keys)]))
        for table in self._tables if known and selection.where else ():
            with selection.snapshot.database() as database:
                chosen = database.read(table, selection.rows_of(table), columns, distinct=True)
                others = database.read(table, Rows(self._start, selection.end), columns, distinct=True)
            self._gone.append(chosen[known])
            staying.append(others.join(chosen, columns, "anti", nulls_equal=True)[known])
        if known:
            self._gone = [pl.concat(self._gone).unique().join(pl.concat(staying), known, "anti", nulls_equal=True)]

    def forget(self, commit: Commit, values: pl.DataFrame) -> None:
        """`values` are the erased ones of the filter's fields."""
        selection, dataset = self._selection, self._dataset
        if dataset.layout("all").has_keys(selection.keys):
            marks = marks_of(values, [0] * values.height, values.columns)
            catalog.row_marks.forget(commit.ledger, dataset, self._start, selection.end, values.columns, marks)
        if dataset.definition.keys and (self._known or not selection.where):
            identities = self._gone[0] if selection.where else None
            aged_records.note_erased(commit.ledger, dataset, self._start, selection.end, identities)
