"""Which part of a delivered file is new, and whole."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import polars as pl
import xxhash

from lifecycle_pipeline.actions.collecting.batch import BatchFilter
from lifecycle_pipeline.actions.collecting.receipts import Receipts, Standing, span_of_file
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.chunk import IncompleteError, Reader
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.content import Content, modification_time
from lifecycle_pipeline.reading.formats import reader_for
from lifecycle_pipeline.reading.text import Text, whole_rows_end
from lifecycle_pipeline.sources.base import FileDelivery
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.batches import Receipt
from lifecycle_pipeline.store.home import Store

_FIRST_BYTES = 8


class Start(NamedTuple):
    """The part of a file that an earlier batch took."""

    receipt: Receipt
    size: int
    whole_rows_size: int
    cut_line: int | None


class OpenFile(BatchFilter):
    """A file is known by its content, so a log is recognised after it has been renamed or compressed."""

    def __init__(
        self, store: Store, dataset: Dataset, delivery: FileDelivery, content: Content, waiting: dict[str, set[int]]
    ) -> None:
        """`waiting` has the sizes of the files that are read and not committed yet, by their heads."""
        self._store = store
        self._dataset = dataset
        self._content = content
        self._waiting = waiting
        self._constants = declared_constants(delivery.constants, dataset)
        self._known = 0
        self._earlier_size = 0
        # The batch that took its start, and the line in the middle of which that ended.
        self.continues: Receipt | None = None
        self.cut_line: int | None = None
        # Its new rows come right after collected ones. Not so after a header, or a start that has gone on before.
        self.is_tail = False
        # An erasure may have taken all rows of this start. Then the whole file counts as new.
        self.doubted_start: Start | None = None
        self.name, self.is_named_by_hand = delivery.source, not delivery.step
        # Of the file as it was delivered, packed or not.
        with delivery.open() as file:
            self.modified = modification_time(file)
        self.step = delivery.step
        self.notes = [] if content.size else ["The file is empty."]
        if content.kind == "text" and delivery.step_if_unfinished:
            self._hold_back_unfinished_end(delivery.step_if_unfinished)
        options = dataset.definition.input
        starts_with_row = bool(options.columns or options.parser)
        self._heads = _heads(Text(content.file, content.size), starts_with_row) if content.kind == "text" else []
        # Two partitions may hold equal bytes.
        self._salt = repr(sorted(self._constants.items())).encode() if self._constants else b""
        self.hashes = {
            size: content.hash_of(size, self._salt) for size in sorted({*self._earlier_sizes(), content.size})
        }
        self.content_hash = self.hashes[content.size]

    def _hold_back_unfinished_end(self, step: Position) -> None:
        if (end := whole_rows_end(Text(self._content.file, self._content.size))) < self._content.size:
            if not end:
                raise IncompleteError("It has no whole line yet.")
            self._content.size, self.step = end, step
            self.notes.append("Its last row is unfinished or has no line end, and is left until the file has settled.")

    def _earlier_sizes(self) -> Iterator[int]:
        """At which this file may have been delivered before."""
        for head in self._heads:
            sizes = (*catalog.batches.text_file_sizes(self._store, head), *self._waiting.get(head, ()))
            yield from (size for size in sizes if 0 < size < self._content.size)

    def find_earlier_part(self, receipts: Receipts) -> None:
        text = Text(self._content.file, self._content.size)
        for size, content_hash in reversed(self.hashes.items()):
            if size == text.size or not (
                receipt := catalog.batches.with_content(self._store, self._dataset, content_hash)
            ):
                continue
            known = self._unfinished_row(text, size)
            line = None if known == size else text.line_at(known)
            # Two files of one row each may well start alike.
            if line and line <= 2 and not _is_named_after(self._content.name, receipt.source):
                continue
            standing = receipts.of_start(receipt, by_hand=self.is_named_by_hand, name=self.name)
            if standing is Standing.HOLDS:
                self.go_on_after(Start(receipt, size, known, line))
            elif standing is Standing.DOUBTED:
                self.doubted_start = Start(receipt, size, known, line)
            return

    def go_on_after(self, start: Start) -> None:
        self.continues, self._earlier_size, self._known, self.cut_line = start
        self.doubted_start, receipt = None, start.receipt
        has_rows = receipt.latest is not None or span_of_file(self._store, receipt) is not None
        self.is_tail = has_rows and not catalog.batches.continuing(self._store, receipt.id)
        self.notes.append(f"Its start was collected before, up to batch {receipt.id}.")

    def _unfinished_row(self, text: Text, size: int) -> int:
        """The start of the row that the first `size` bytes leave unfinished, or else `size`."""
        is_whole = text.read(size - 1, 1) == b"\n" or text.read(size, 1) in b"\r\n"
        line_start = size if is_whole else replace(text, size=size).last_line_start()
        # A quoted cell may hold line ends.
        lines = replace(text, size=line_start + (text.read(size, 2).find(b"\n") + 1) * is_whole)
        if (row_start := whole_rows_end(lines)) >= min(line_start, lines.last_line_start()):
            return line_start
        # A stray quote looks the same, but rows were read after it.
        columns, line = Columns(self._dataset.definition.input, self._dataset.definition), text.line_at(row_start)
        chunks = reader_for(replace(self._content, size=size), columns, row_start).chunks(columns)
        return line_start if any((chunk.lines > line).any() for chunk in chunks) else row_start

    def reader(self, columns: Columns, *, as_it_was: bool = False) -> Reader:
        """With `as_it_was`, of the start of the cut line."""
        content = replace(self._content, size=self._earlier_size) if as_it_was else self._content
        reader = reader_for(content, columns, self._known)
        reader.constants = self._constants
        return reader

    def finish(self) -> None:
        if modification_time(self._content.file) == self._content.modified:
            return
        # A copy has forgotten what it read.
        if replace(self._content).hash_of(self._content.size, self._salt) != self.content_hash:
            raise IncompleteError("It was rewritten while it was read.")

    def wait(self, frames: tuple[pl.DataFrame, ...]) -> None:
        if self._heads:
            self._waiting.setdefault(self._heads[-1], set()).add(self._content.size)

    def commit(self, batch: int) -> None:
        if self._heads:
            catalog.batches.add_text_file(
                self._store, batch, self._heads[-1], self._content.size, self.continues.id if self.continues else None
            )


def _is_named_after(name: str, earlier: str) -> bool:
    """By any path, and also with the ending of a rotation."""
    return bool(re.fullmatch(rf"{re.escape(Path(earlier).name)}(\.\w+|-\d{{8,}})*", Path(name).name)) and (
        Path(name).parent.resolve() == Path(earlier).parent.resolve()
    )


def _heads(text: Text, starts_with_row: bool) -> list[str]:
    """Hashes of its first line, and of its first two once more follow: it may have been collected at either stage.

    A row on the first line may have been collected before that was whole, and is then known by its first bytes.
    """
    lines = (head := text.read(0, 65536)).rstrip().split(b"\n", 2)
    starts = [lines[:1], lines[:2]] if len(lines) > 2 else [lines[:1]]
    if starts_with_row:
        starts.insert(0 if b"\n" in head else 1, [head[:_FIRST_BYTES]])
    return [xxhash.xxh3_64_hexdigest(b"\n".join(start).rstrip()) for start in starts]


def declared_constants(constants: Mapping[str, str | None], dataset: Dataset) -> dict[str, str | None]:
    if not constants:
        return {}
    columns = Columns(dataset.definition.input, dataset.definition)
    return {name: value for name, value in constants.items() if columns.declares(name)}
