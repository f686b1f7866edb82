"""Which part of a delivered file is new, and whole."""

import os
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from dataclasses import replace
from io import BufferedReader
from pathlib import Path

import polars as pl
import xxhash

from lifecycle_pipeline.actions.collect_batch import Sieve
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.chunk import IncompleteError, Reader
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.content import Content, open_content
from lifecycle_pipeline.reading.conversion import Typed
from lifecycle_pipeline.reading.formats import reader_for
from lifecycle_pipeline.reading.text import Text, whole_rows_end
from lifecycle_pipeline.sources.base import FileDelivery
from lifecycle_pipeline.store.home import Store

CUT_SHORT = "the line went on after its start had been collected as a row"


class OpenFile(Sieve):
    """A file is known by its content, so a log is recognised after it has been renamed or compressed."""

    def __init__(self, store: Store, dataset: Dataset, delivery: FileDelivery, content: Content) -> None:
        self._store = store
        self._dataset = dataset
        self._content = content
        self._known = 0
        self._cut_line: int | None = None
        self._hashes: dict[int, str] = {}
        self.heads: list[str] = []
        self.step = delivery.step
        self.notes: list[str] = []
        self.content_hash = ""
        self._modified = _modified(content)
        if content.kind == "text":
            text = Text(content.file, content.size)
            if delivery.step_if_unfinished and (end := whole_rows_end(text)) < content.size:
                if not end:
                    raise IncompleteError("It has no whole line yet.")
                content.size, self.step = end, delivery.step_if_unfinished
                self.notes.append("Its last line has no line end yet, and is left for later.")
            lines = text.head[: min(content.size, 65536)].rstrip().split(b"\n", 2)
            # Its first line, and its first two once more follow: it may have been collected at either stage.
            starts = [lines[:1], lines[:2]] if len(lines) > 2 else [lines[:1]]
            self.heads = [xxhash.xxh3_64_hexdigest(b"\n".join(start)) for start in starts]
        self.size = content.size

    def hash(self, other_sizes: Iterable[int]) -> Collection[str]:
        """Returns the hashes of the content and of each start of it that may have been delivered before."""
        query = "SELECT DISTINCT size FROM text_files WHERE head = ? AND size < ?"
        sizes = {size for head in self.heads for (size,) in self._store.rows(query, head, self.size)}
        self._hashes = self._content.hashes({*sizes, *(size for size in other_sizes if size < self.size), self.size})
        self.content_hash = self._hashes[self.size]
        return self._hashes.values()

    def find_earlier_part(self) -> None:
        query = "SELECT id FROM batches WHERE dataset = ? AND content_hash = ?"
        for size, content_hash in reversed(self._hashes.items()):
            if size < self.size and (batch := self._store.value(query, self._dataset.id, content_hash)):
                self._resume(size, batch)
                return

    def _resume(self, size: int, batch: int) -> None:
        text = Text(self._content.file, self._content.size)
        self._known = size
        self.notes.append(f"Its start was collected before, up to batch {batch}.")
        if text.read(size - 1, 1) != b"\n" and text.read(size, 1) not in b"\r\n":
            self._known = replace(text, size=size).last_line_start()
            self._cut_line = text.line_at(self._known)

    def reader(self, columns: Columns) -> Reader:
        return reader_for(self._content, columns, self._known)

    def sift(self, typed: Typed) -> Typed:
        cut = typed.lines == self._cut_line if self._cut_line else pl.Series([False])
        return typed.rejecting(cut, CUT_SHORT) if cut.any() else typed

    def finish(self) -> None:
        size = self._content.size
        if _modified(self._content) != self._modified and self._content.hashes([size])[size] != self.content_hash:
            raise IncompleteError("It was rewritten while it was read.")

    def commit(self, batch: int) -> None:
        if self.heads:
            self._store.execute("INSERT INTO text_files VALUES (?, ?, ?)", batch, self.heads[-1], self.size)


def _modified(content: Content) -> int | None:
    """Only a file that is read in place can change meanwhile."""
    return os.fstat(content.file.fileno()).st_mtime_ns if isinstance(content.file, BufferedReader) else None


def open_delivered(delivery: FileDelivery, encoding: str | None, opened: ExitStack, scratch: Path | None) -> Content:
    try:
        file = opened.enter_context(delivery.open())
    except OSError as error:
        raise InputError(f"It cannot be opened: {error.strerror}.", "Check the path and its permissions.") from None
    return open_content(file, delivery.source, encoding, opened, scratch)
