"""JSON that is not one object to a line: arrays, indented objects, and an array of rows inside an object."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading.chunk import Chunk, IncompleteError, Reader
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.json_lines import STRING, read_objects
from lifecycle_pipeline.reading.limits import LINE_BYTES, NESTING, line_too_long
from lifecycle_pipeline.reading.text import Text, count

_BLOCK_BYTES = 4_000_000
_ADVICE = "Check that the file is complete, and holds objects or an array of them."


@dataclass
class JsonDocumentReader(Reader):
    source: Text

    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        start, in_array = self._first_row(columns)
        if self.source.known and not whole and not in_array:
            start = self.source.known
        line, size, closed = self.source.line_at(start), _BLOCK_BYTES, not in_array
        while block := self.source.read(start, size):
            starts, ends, closing = _outer_values(block, line)
            used = closing if closing is not None else ends[-1] if len(ends) else 0
            last = closing is not None or start + len(block) == self.source.size
            if not used and not last:
                if size > LINE_BYTES:
                    raise line_too_long(line)
                size = LINE_BYTES + 1
                continue
            if len(ends):
                yield _chunk(block[: ends[-1]], starts, ends, line, columns)
            rest = block[ends[-1] if len(ends) else 0 : closing] if last else b""
            if rest.strip(b", \t\r\n"):
                raise IncompleteError(
                    f"The JSON is cut off or broken after line {line + count(block[:used], chr(10)):,}."
                )
            start, line, size = start + used, line + block.count(b"\n", 0, used), _BLOCK_BYTES
            if last:
                closed = closed != (closing is not None)
                break
        after = self.source.read(start + 1, LINE_BYTES) if in_array else b""
        # What follows the rows inside an object is no rows: a count, a link to the next page.
        wrapped = self.source.head[self.source.start :].lstrip().startswith(b"{")
        if not closed or (after.strip() and not (wrapped and _ends_wrapper(after))):
            raise IncompleteError(f"The JSON is cut off, or goes on after its rows end, at line {line:,}.")

    def _first_row(self, columns: Columns) -> tuple[int, bool]:
        head = self.source.head
        if opening := re.compile(rb"\s*\[").match(head, self.source.start):
            return opening.end(), True
        return (at, True) if (at := wrapped_rows(head, self.source.start, columns)) else (self.source.start, False)


def wrapped_rows(head: bytes, start: int, columns: Columns) -> int | None:
    """Where the rows start in {"count": 2, "data": [{...}, {...}]}. None if the outer object is a row itself."""
    if not (array := re.compile(rb'"\s*:\s*\[(?=\s*\{)').search(head, start)):
        return None
    starts, ends, _ = _outer_values(head[start:], 1, limit=len(head))
    if len(starts) > 1 or (len(ends) and (ends[0] + start < array.end() or head[start + ends[0] :].strip())):
        return None
    keys = re.findall(STRING.encode() + rb"(?=\s*:)", head[start : array.end()])
    inner = re.findall(STRING.encode() + rb"(?=\s*:)", head[array.end() : array.end() + 10_000])
    is_row, has_rows = (any(columns.declares(key[1:-1].decode(errors="replace")) for key in k) for k in (keys, inner))
    return (
        array.end()
        if columns.definition is None
        or (has_rows and not columns.has_time(key[1:-1].decode(errors="replace") for key in keys))
        or not is_row
        else None
    )


def _ends_wrapper(after: bytes) -> bool:
    return after.rstrip().endswith(b"}") and not re.search(rb"\[\s*\{", after)


def _outer_values(block: bytes, line: int, limit: int = NESTING) -> tuple[np.ndarray, np.ndarray, int | None]:
    """Where the whole objects at the block's own level start and end, and where that level is closed."""
    codes = np.frombuffer(block.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    folded = codes | 0x20  # makes [ a {, and ] a }
    brackets = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
    brackets = brackets[np.searchsorted(np.flatnonzero(codes == ord('"')), brackets) % 2 == 0]
    steps = np.where(folded[brackets] == ord("{"), 1, -1)
    depths = np.cumsum(steps)
    closing = np.flatnonzero(depths < 0)[:1]
    inside = slice(0, closing[0] if len(closing) else None)
    if depths[inside].max(initial=0) > limit:
        raise InputError(
            f"The JSON from line {line:,} on is nested deeper than the limit of {NESTING} levels.", _ADVICE
        )
    starts, ends = brackets[inside][((depths == 1) & (steps == 1))[inside]], brackets[inside][depths[inside] == 0] + 1
    return starts[: len(ends)], ends, int(brackets[closing[0]]) if len(closing) else None


def _chunk(block: bytes, starts: np.ndarray, ends: np.ndarray, line: int, columns: Columns) -> Chunk:
    codes = np.frombuffer(block + b"\n", np.uint8)
    line_ends = np.flatnonzero(codes == ord("\n"))
    edges = np.zeros(len(codes), np.int8)
    edges[starts] += 1
    edges[ends] -= 1
    inside = np.cumsum(edges, dtype=np.int8).astype(bool)
    if stray := codes[~inside].tobytes().translate(None, b", \t\r\n"):
        problem = f"From line {line:,} on, the JSON has {stray[:20].decode(errors='replace')!r} between its objects."
        raise InputError(problem, _ADVICE)
    flat = codes.copy()
    flat[line_ends] = ord(" ")
    content = np.insert(flat[inside], np.cumsum(ends - starts), ord("\n")).tobytes()
    return read_objects(content, pl.Series(np.searchsorted(line_ends, starts) + line), columns)
