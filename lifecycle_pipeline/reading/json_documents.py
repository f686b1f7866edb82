"""JSON that is not one object to a line: arrays, indented objects, and an array of rows inside an object."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading.chunk import Chunk, IncompleteError, Reader
from lifecycle_pipeline.reading.columns import Columns, folded
from lifecycle_pipeline.reading.json_lines import STRING, read_objects
from lifecycle_pipeline.reading.json_series import SeriesSamples, holds_series
from lifecycle_pipeline.reading.limits import LINE_BYTES, NESTING, TOO_DEEP, line_too_long
from lifecycle_pipeline.reading.text import Text, count

_BLOCK_BYTES = 4_000_000
_BETWEEN = b", \t\r\n"
_ADVICE = "Check that the file holds objects, or an array of them."


@dataclass(frozen=True)
class _Outline:
    """Where the whole objects at a block's own level start and end, and where that level is closed."""

    starts: NDArray[np.intp]
    ends: NDArray[np.intp]
    closing: int | None
    depth: int

    @classmethod
    def of(cls, block: bytes) -> "_Outline":
        codes = np.frombuffer(block.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
        merged = codes | 0x20  # makes [ a {, and ] a }
        brackets = np.flatnonzero((merged == ord("{")) | (merged == ord("}")))
        brackets = brackets[np.searchsorted(np.flatnonzero(codes == ord('"')), brackets) % 2 == 0]
        opens = merged[brackets] == ord("{")
        depths = np.cumsum(np.where(opens, 1, -1))
        inside = int(np.argmax(depths < 0)) if (depths < 0).any() else len(depths)
        ends = brackets[:inside][depths[:inside] == 0] + 1
        starts = brackets[(depths == 1) & opens][: len(ends)]
        closing = int(brackets[inside]) if inside < len(brackets) else None
        return cls(starts, ends, closing, int(depths[:inside].max(initial=0)))

    @property
    def end(self) -> int:
        return int(self.ends[-1]) if len(self.ends) else 0


@dataclass
class JsonDocumentReader(Reader):
    """Where objects share a line, each counts as a line of its own."""

    source: Text

    @cached_property
    def holds_series(self) -> bool:
        return holds_series(self.source.head)

    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        text = self.source
        array = re.compile(rb"\s*\[").match(text.head, text.start)
        wrapped = None if array else wrapped_rows(text, columns)
        start = array.end() if array else wrapped or text.start
        line, size = text.line_at(start), _BLOCK_BYTES
        last_line, known = 0, 0 if whole else text.known
        samples = SeriesSamples() if self.holds_series else None
        while True:
            outline = _Outline.of(block := text.read(start, size))
            if outline.depth > NESTING:
                raise InputError(f"From line {line:,} on, it {TOO_DEEP}.", _ADVICE)
            if outline.end:
                objects, lines = _as_lines(block[: outline.end], outline, line, last_line)
                if start + outline.end > known:
                    new = int(np.searchsorted(outline.ends, known - start, "right"))
                    objects = objects.split(b"\n", new)[-1]
                    yield from (
                        samples.chunks(objects, columns) if samples else [read_objects(objects, lines[new:], columns)]
                    )
                last_line = lines[-1]
            line += count(block[: outline.end], "\n")
            if outline.closing is not None or start + len(block) == text.size:
                break
            if not outline.end and size > LINE_BYTES:
                raise line_too_long(line)
            start, size = start + outline.end, _BLOCK_BYTES if outline.end else LINE_BYTES + 1
        rest = text.read(start + outline.end, LINE_BYTES).strip(_BETWEEN)
        # What follows the rows inside an object may be a count or a link, and must not be more rows.
        if not re.fullmatch(rb"(?s)\](?!.*\[\s*\{).*\}" if wrapped else rb"\]" if array else b"", rest):
            raise IncompleteError(f"The JSON is cut off, or goes on after its rows end, at line {line:,}.")


def wrapped_rows(text: Text, columns: Columns) -> int | None:
    """Where the rows start in {"count": 2, "data": [{...}, {...}]}. None if the outer object is a row itself."""
    head = text.head[text.start :]
    if holds_series(head) and (series := re.search(rb'"(result|MetricDataResults)"\s*:\s*\[', head)):
        return text.start + series.end()
    if not (array := re.search(rb'"\s*:\s*\[(?=\s*\{)', head)):
        return None
    if (outline := _Outline.of(head)).end and head[outline.ends[0] :].strip():
        return None
    if columns.definition:
        # The rows are the objects that name more fields.
        inner = _Outline.of(rows := head[array.end() :])
        around = head[: array.end()] + (b"" if inner.closing is None else rows[inner.closing :])
        first = rows[: inner.ends[0]] if inner.end else rows
        if _fields_named(first, columns) <= _fields_named(around, columns):
            return None
    return text.start + array.end()


def _fields_named(json: bytes, columns: Columns) -> int:
    keys = {folded(key[1:-1]) for key in re.findall(rf"{STRING}(?=\s*:)", json.decode(errors="replace"))}
    return sum(
        not keys.isdisjoint({folded(names[0]), folded(names[0].rpartition(".")[2])})
        for names in columns.sources.values()
    )


def _as_lines(block: bytes, outline: _Outline, line: int, last_line: int) -> tuple[bytes, pl.Series]:
    codes = np.frombuffer(block + b"\n", np.uint8)
    line_ends = np.flatnonzero(codes == ord("\n"))
    edges = np.zeros(len(codes), np.int8)
    edges[outline.starts] += 1
    edges[outline.ends] -= 1
    inside = np.cumsum(edges, dtype=np.int8).astype(bool)
    if codes[~inside].tobytes().translate(None, _BETWEEN):
        raise InputError(f"From line {line:,} on, the JSON has something else between its objects.", _ADVICE)
    flat = codes.copy()
    flat[line_ends] = ord(" ")
    objects = np.insert(flat[inside], np.cumsum(outline.ends - outline.starts), ord("\n")).tobytes()
    order = np.arange(len(outline.starts))
    lines = np.maximum(np.searchsorted(line_ends, outline.starts) + line, last_line + 1)
    return objects, pl.Series(np.maximum.accumulate(lines - order) + order)
