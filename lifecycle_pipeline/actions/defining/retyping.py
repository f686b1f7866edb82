"""Bringing stored rows to new types or a new time field. One value that would not survive refuses the change."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import polars as pl

from lifecycle_pipeline.actions.ageing.tidy import first_held_batch
from lifecycle_pipeline.actions.defining.change_rules import destination, reinterpreted, retyped
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.conversion import Conversion
from lifecycle_pipeline.reading.frames import FrameReader, as_text
from lifecycle_pipeline.rollup.operations import state_schema
from lifecycle_pipeline.store.commit import committing
from lifecycle_pipeline.store.database import between, open_for_reading, open_for_writing
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import (
    Segment,
    SegmentFile,
    replace_file,
    segment_folder,
    segments_where,
    stored_tables,
)
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.row_marks import Mark, marks_of, save_marks
from lifecycle_pipeline.store.segments import BATCH, plain_rows, write_segment

_FLOAT_DIGITS = 15
_ADVICE = "Keep the field as it is, or add a new one."


@dataclass(frozen=True)
class _Rewritten:
    segment: Segment
    file: SegmentFile
    ends: list[tuple[int, Mark]]  # each batch's earliest and latest row


class Retyping:
    """A widening only checks, as readers cast what they read. Any other change writes collected again."""

    def __init__(self, store: Store, old: Dataset, new: Dataset, *, dry_run: bool = False) -> None:
        self._store, self._old, self._new = store, old, new
        self._folder = segment_folder(store, old)
        self._rewrites = bool(reinterpreted(old, new))
        self._writes = self._rewrites and not dry_run
        self._done: dict[str, _Rewritten | None] = {}

    def prepare(self) -> None:
        """The slow part. It changes nothing that counts."""
        store, old = self._store, self._old
        if self._rewrites:
            unloaded = segments_where(store, old, "live_rows < rows")
            if any(segment.last_batch >= first_held_batch(store, old) for segment in unloaded):
                problem = f"'{old.name}' keeps deleted rows for the load view {', '.join(old.views)}."
                raise RefusedError(problem, "Run the view first.")
        else:
            self._check_tables()
        self._convert_new_segments()

    def drop_empty_tables(self) -> None:
        """They hold only retired rows, which the new definition could not read."""
        store, old = self._store, self._old
        if self._writes:
            with (
                open_for_writing(store, old, "a change of types") as database,
                committing(database, "reshape") as commit,
            ):
                for name in stored_tables(store, old):
                    commit.drop(name)
                commit.make_final(commit.id)
                commit.rewrites_history()

    def save(self) -> None:
        """Inside the transaction that saves the definition, so that no batch slips in between."""
        store, dataset = self._store, self._old
        self._convert_new_segments()
        if self._writes:
            store.execute("DELETE FROM segments WHERE dataset = ? AND live_rows = 0", dataset.id)
        if not (rewritten := [each for each in self._done.values() if each]):
            return
        sync_folder(self._folder)
        for each in rewritten:
            store.execute(*replace_file(each.segment, each.file))
            store.execute("UPDATE segments SET live_from = earliest WHERE id = ?", each.segment.id)
        ends = sorted(end for each in rewritten for end in each.ends)
        for batch, own in groupby(ends, key=lambda end: end[0]):
            marks = [mark for _, mark in own]
            span = (marks[0].instant, marks[-1].instant)
            store.execute("UPDATE batches SET earliest = ?, latest = ? WHERE id = ?", *span, batch)
            if store.rows("DELETE FROM row_marks WHERE batch = ? RETURNING batch", batch):
                save_marks(store, dataset, batch, marks)

    def _convert_new_segments(self) -> None:
        segments = segments_where(self._store, self._old, "live_rows > 0" if self._rewrites else "true")
        waiting = [segment for segment in segments if segment.file not in self._done]
        for count, (segment, outcome) in enumerate(zip(waiting, in_parallel(self._convert, waiting), strict=True), 1):
            self._done[segment.file] = outcome
            if count % 20 == 0:
                self._store.notify(f"Converted {count:,} of {len(waiting):,} segments of '{self._old.name}'.")

    def _convert(self, segment: Segment) -> _Rewritten | None:
        old, new = self._old, self._new
        rows = plain_rows(self._folder, old, segment, segment.live_from if self._rewrites else EARLIEST)
        if new.time.id not in rows.columns:
            raise self._refusal(f"they have no '{new.time.name}'")
        rows = rows.with_columns(self._read_again(rows))
        if not self._writes:
            return None
        ids = [column.id for column in new.columns.values() if column.id in rows.columns]
        file = write_segment(self._folder, new, rows.select(*ids, *{BATCH} & {*rows.columns}))
        batch = pl.lit(segment.first_batch, pl.Int64) + (pl.col(BATCH) if BATCH in rows.columns else 0)
        ordered = rows.select(*ids, batch=batch, instant=instants(new.time)).sort("instant")
        ends = ordered.filter(pl.col("batch").is_first_distinct() | pl.col("batch").is_last_distinct())
        marks = marks_of(ends.select(ids), ends["instant"], [key.id for key in new.layout("all").keys])
        return _Rewritten(segment, file, list(zip(ends["batch"], marks, strict=True)))

    def _read_again(self, rows: pl.DataFrame) -> Iterator[pl.Series]:
        """As collecting would read them, so that `format` and the input's zone mean the same here."""
        changed = {now.name: now for _, now in retyped(self._old, self._new)}
        columns = changed | {self._new.time.name: self._new.time}
        delivered = pl.DataFrame([rows[column.id].alias(name) for name, column in columns.items()])
        try:
            pieces = list(Conversion(_reading_only(self._new, columns), FrameReader(delivered)))
        except InputError as error:
            raise self._refusal(error.problem.rstrip("."), error.advice) from None
        for piece in pieces:
            if piece.rejected.height:
                raise self._refusal(piece.rejected["reason"][0])
        converted = pl.concat(piece.rows for piece in pieces)
        for column in changed.values():
            self._check_survives(rows[column.id], converted[column.id], column)
            yield converted[column.id]

    def _check_tables(self) -> None:
        changed = {now.id: now for _, now in retyped(self._old, self._new)}
        for table in stored_tables(self._store, self._old).values():
            if (target := destination(table, self._new)) is None:
                continue
            was, now = state_schema(table.layout), state_schema(target.layout)
            if not (names := [name for name, dtype in was.items() if now.get(name, dtype) != dtype]):
                continue
            with open_for_reading(self._store, self._old) as database:
                for start, end in database.slices(table, "true"):
                    for values in database.read(table, names, between(table.layout.time, start, end)).iter_columns():
                        converted = values.cast(now[values.name], strict=False)
                        self._check_survives(values, converted, changed[values.name.partition("_")[0]])

    def _check_survives(self, before: pl.Series, after: pl.Series, column: Column) -> None:
        altered = before.is_not_null() & after.is_null()
        if before.dtype == pl.String and after.dtype.is_numeric():
            altered |= before.str.contains(r"^\s*[-+]?0[0-9]")
            if after.dtype.is_float():
                digits = before.str.replace_all("[eE].*|[^0-9]", "").str.strip_chars("0").str.len_bytes()
                altered |= (digits > _FLOAT_DIGITS) & (before != as_text(after))
        elif after.dtype.is_float() and before.dtype.is_numeric():
            # A fraction survives if its shortest spelling as a float is its own.
            back = after.cast(pl.String) if getattr(before.dtype, "scale", 0) else after.cast(pl.Int128, strict=False)
            altered |= back.cast(before.dtype, strict=False).ne_missing(before)
        if altered.any():
            value = as_text(before.filter(altered))[0][:60]
            raise self._refusal(f"{column.name}: '{value}' would not stay the same as {column.type}")

    def _refusal(self, reason: str, advice: str = _ADVICE) -> RefusedError:
        return RefusedError(f"The stored rows of '{self._old.name}' would not survive this change: {reason}.", advice)


def _reading_only(dataset: Dataset, columns: dict[str, Column]) -> Dataset:
    """Without the keys that pick cells from a file, or that would turn stored values away."""
    definition, unbound = dataset.definition, dict.fromkeys(("source", "min", "max", "allowed"))
    fields = {name: definition.fields[name].model_copy(update=unbound) for name in columns}
    options = definition.input.model_copy(update={"missing": (), "skip": ()})
    plain = {"fields": fields, "input": options, "layout": "horizontal", "structure": None}
    return replace(dataset, definition=definition.model_copy(update=plain))
