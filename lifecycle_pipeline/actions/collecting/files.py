"""Which part of a delivered file is new, and whole."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import polars as pl
import xxhash

from lifecycle_pipeline.actions.collecting.batch import BatchFilter
from lifecycle_pipeline.actions.collecting.receipts import Receipts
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
        self.name, self.is_named_by_hand = delivery.source, not delivery.step
        # Of the file as it was delivered, packed or not.
        with delivery.open() as file:
            self.modified = modification_time(file)
        self.step = delivery.step
        self.notes = [] if content.size else ["The file is empty."]
        if content.kind == "text" and delivery.step_if_unfinished:
            self._hold_back_unfinished_end(delivery.step_if_unfinished)
        self._heads = _heads(Text(content.file, content.size)) if content.kind == "text" else []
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
            is_whole = text.read(size - 1, 1) == b"\n" or text.read(size, 1) in b"\r\n"
            known = size if is_whole else replace(text, size=size).last_line_start()
            line = None if is_whole else text.line_at(known)
            # Two files of one row each may well start alike.
            if line and line <= 2 and receipt.source != self._content.name:
                continue
            if receipts.holds_for_start(receipt, by_hand=self.is_named_by_hand, name=self.name):
                self._known, self._earlier_size, self.continues, self.cut_line = known, size, receipt, line
                self.notes.append(f"Its start was collected before, up to batch {receipt.id}.")
            return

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


def _heads(text: Text) -> list[str]:
    """Hashes of its first line, and of its first two once more follow: it may have been collected at either stage."""
    lines = text.read(0, 65536).rstrip().split(b"\n", 2)
    starts = [lines[:1], lines[:2]] if len(lines) > 2 else [lines[:1]]
    return [xxhash.xxh3_64_hexdigest(b"\n".join(start).rstrip()) for start in starts]


def declared_constants(constants: Mapping[str, str | None], dataset: Dataset) -> dict[str, str | None]:
    if not constants:
        return {}
    columns = Columns(dataset.definition.input, dataset.definition)
    return {name: value for name, value in constants.items() if columns.declares(name)}
