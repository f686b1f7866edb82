"""Bringing stored rows to new types or a new time field. One value that would not survive refuses the change."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from lifecycle_pipeline.actions.defining.change_rules import loses_carried_values, reinterpreted, retyped
from lifecycle_pipeline.model.advice import Advice
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.resolved import CARRIED, Dataset
from lifecycle_pipeline.model.table_changes import destination
from lifecycle_pipeline.reading.conversion import Conversion
from lifecycle_pipeline.reading.frames import FrameReader, as_text
from lifecycle_pipeline.reading.numbers import significant_digits
from lifecycle_pipeline.rollup.operations import state_schema
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.kept_rows import read_kept
from lifecycle_pipeline.store.segments.files import BATCH
from lifecycle_pipeline.store.segments.rewrite import Rewritten, rewrite
from lifecycle_pipeline.store.session import Changing, reading
from lifecycle_pipeline.store.tables.rows import Rows

_FLOAT_DIGITS = 15
_ADVICE = "Keep the field as it is, or add a new one."


class Retyping:
    """A widening only checks, as readers cast what they read. Any other change writes collected again.

    Making one is the slow part, and changes nothing that counts.
    """

    def __init__(self, store: Store, old: Dataset, new: Dataset, *, dry_run: bool = False) -> None:
        self._store, self._old, self._new, self.name = store, old, new, old.name
        self._rewrites = bool(reinterpreted(old, new))
        self._writes = self._rewrites and not dry_run
        self._checked: set[str] = set()
        self._rewritten: list[Rewritten] = []
        self._spans: list[pl.DataFrame] = []  # of each batch's rows in each segment
        held = catalog.histories.first_held_batch(store, old)
        if not self._rewrites:
            self._check_tables()
            self._check_kept_files()
        elif any(segment.last_batch >= held for segment in catalog.segments.with_retired_rows(store, old)):
            problem = f"'{old.name}' keeps deleted rows for the load view {', '.join(old.views)}."
            raise RefusedError(problem, "Run the view first.")
        self._convert_new_segments()

    def drop_empty_tables(self, session: Changing) -> None:
        """They hold only retired rows, which the new definition could not read."""
        if self._writes:
            with session.commit("reshape", as_stored=True) as commit:
                for name in catalog.tables.stored(self._store, self._old):
                    if name != CARRIED or loses_carried_values(self._old, self._new):
                        commit.drop(name)
                commit.make_final()
                commit.ends_snapshots()

    def save(self) -> None:
        """Inside the transaction that saves the definition, so that no batch slips in between."""
        store, dataset = self._store, self._old
        self._convert_new_segments()
        if self._writes:
            catalog.segments.remove(
                store, (each for each in catalog.segments.listed(store, dataset) if not each.live_rows)
            )
        for each in self._rewritten:
            each.save(store)
        for batch, earliest, latest in (
            pl.concat(self._spans).group_by(BATCH).agg(pl.min("first"), pl.max("last")).rows() if self._spans else ()
        ):
            catalog.batches.set_span(store, batch, earliest, latest)
            catalog.field_sets.widen(store, batch, earliest, latest)

    def _convert_new_segments(self) -> None:
        segments = (catalog.segments.live if self._rewrites else catalog.segments.listed)(self._store, self._old)
        waiting = [[segment] for segment in segments if segment.file not in self._checked]
        for count, each in enumerate(rewrite(self._store, self.name, waiting, self._converted, self._new), start=1):
            self._rewritten.append(each)
            if count % 20 == 0:
                self._store.notify(f"Converted {count:,} of {len(waiting):,} segments of '{self.name}'.")
        self._checked |= {segment.file for segment in segments}

    def _converted(self, rows: pl.DataFrame, segment: Segment) -> pl.DataFrame | None:
        old, new = self._old, self._new
        if new.time.id not in rows.columns:
            raise self._refusal(f"they have no '{new.time.name}'")
        rows = rows.filter(instants(old.time) >= segment.live_from) if self._rewrites else rows
        rows = rows.with_columns(self._read_again(rows))
        if not self._writes:
            return None
        self._spans.append(rows.group_by(BATCH).agg(first=instants(new.time).min(), last=instants(new.time).max()))
        return rows

    def _read_again(self, rows: pl.DataFrame) -> Iterator[pl.Series]:
        """As collecting would read them, so that `format` and the input's zone mean the same here."""
        changed = {now.name: now for _, now in retyped(self._old, self._new)}
        columns = changed | {self._new.time.name: self._new.time}
        delivered = pl.DataFrame([rows[column.id].alias(name) for name, column in columns.items()])
        try:
            pieces = list(Conversion(_reading_only(self._new, columns), FrameReader(delivered)))
        except InputError as error:
            raise self._refusal(error.problem.rstrip("."), error.next_steps) from None
        for piece in pieces:
            if piece.rejected.height:
                raise self._refusal(piece.rejected["reason"][0])
        converted = pl.concat(piece.rows for piece in pieces)
        for column in changed.values():
            self._check_survives(rows[column.id], converted[column.id], column)
            yield converted[column.id]

    def _check_kept_files(self) -> None:
        with reading(self._store, self.name) as snapshot:
            for file in snapshot.kept_files:
                list(self._read_again(read_kept(self._old, file)))

    def _check_tables(self) -> None:
        changed = {now.id: now for _, now in retyped(self._old, self._new)}
        with reading(self._store, self.name) as snapshot, snapshot.database() as database:
            for table in catalog.tables.stored(self._store, self._old).values():
                target, was = destination(table, self._new), state_schema(table.layout)
                now = state_schema(target.layout) if target else {}
                names = [name for name, dtype in was.items() if now.get(name, dtype) != dtype]
                for rows in database.slices(table, Rows(versions="all")) if names else ():
                    for values in database.read(table, rows, names).iter_columns():
                        converted = values.cast(now[values.name], strict=False)
                        self._check_survives(values, converted, changed[values.name.partition("_")[0]])

    def _check_survives(self, before: pl.Series, after: pl.Series, column: Column) -> None:
        altered = before.is_not_null() & after.is_null()
        if before.dtype == pl.String and after.dtype.is_numeric():
            altered |= before.str.contains(r"^\s*[-+]?0[0-9]")
            if after.dtype.is_float():
                digits = significant_digits(before).str.len_bytes()
                altered |= (digits > _FLOAT_DIGITS) & (before != as_text(after))
        elif after.dtype.is_float() and before.dtype.is_numeric():
            # A fraction survives if its shortest spelling as a float is its own.
            back = after.cast(pl.String) if getattr(before.dtype, "scale", 0) else after.cast(pl.Int128, strict=False)
            altered |= back.cast(before.dtype, strict=False).ne_missing(before)
        if altered.any():
            value = as_text(before.filter(altered))[0][:60]
            raise self._refusal(f"{column.name}: '{value}' would not stay the same as {column.type}")

    def _refusal(self, reason: str, advice: Advice = _ADVICE) -> RefusedError:
        return RefusedError(f"The stored rows of '{self._old.name}' would not survive this change: {reason}.", advice)


def _reading_only(dataset: Dataset, columns: dict[str, Column]) -> Dataset:
    """Without the keys that pick cells from a file, or that would turn stored values away."""
    definition, unbound = dataset.definition, dict.fromkeys(("source", "min", "max", "allowed", "expression"))
    fields = {name: definition.fields[name].model_copy(update=unbound) for name in columns}
    options = definition.input.model_copy(update={"missing": (), "skip": ()})
    plain = {"fields": fields, "input": options, "layout": "horizontal", "structure": None}
    return replace(dataset, definition=definition.model_copy(update=plain))
