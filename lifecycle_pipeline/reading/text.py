"""UTF-8 text in blocks of whole lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO

import numpy as np
import polars as pl

from lifecycle_pipeline.reading.limits import LINE_BYTES, line_too_long

BLOCK_BYTES = 12_000_000
_FIRST_BLOCK_BYTES = 1_000_000
# It stays in the processor's cache.
STRETCH = 1 << 17
NOT_UTF8 = "is not valid UTF-8; input.encoding names another encoding"


def count(block: bytes, character: str) -> int:
    if len(block) < 10_000:
        return block.count(character.encode())
    codes = np.frombuffer(block, np.uint8)
    return sum(
        int(np.count_nonzero(codes[at : at + STRETCH] == ord(character))) for at in range(0, len(codes), STRETCH)
    )


def split_lines(block: bytes) -> tuple[pl.Series, pl.Series]:
    """The lines, and which of them are not UTF-8."""
    try:
        text = block.decode()
        broken = None
    except UnicodeDecodeError:
        text = block.decode(errors="backslashreplace")
        broken = pl.Series([block.decode(errors="ignore").removesuffix("\n")]).str.split("\n").explode()
    lines = pl.Series("text", [text.removesuffix("\n")]).str.split("\n").explode()
    invalid = lines != broken if broken is not None else pl.repeat(False, len(lines), eager=True)
    return lines.str.strip_suffix("\r"), invalid


@dataclass(frozen=True)
class Block:
    content: bytes  # ends with a line end
    first_line: int
    lines: int
    start: int = 0  # its offset in the text


@dataclass
class Text:
    """The first `size` bytes of a file, of which those up to `known` were collected before."""

    file: IO[bytes]
    size: int
    known: int = 0

    def read(self, start: int, size: int) -> bytes:
        self.file.seek(start)
        return self.file.read(max(0, min(size, self.size - start)))

    @cached_property
    def head(self) -> bytes:
        return self.read(0, _FIRST_BLOCK_BYTES)

    @cached_property
    def start(self) -> int:
        """After the byte order mark."""
        return 3 if self.head.startswith("\ufeff".encode()) else 0

    def line_at(self, offset: int) -> int:
        starts = range(0, offset, BLOCK_BYTES)
        return 1 + sum(count(self.read(start, min(BLOCK_BYTES, offset - start)), "\n") for start in starts)

    def last_line_start(self) -> int:
        return self._after_last_newline(0, self.size) or 0

    def blocks(self, start: int = 0, line: int = 1, *, whole: bool = False) -> Iterator[Block]:
        """From the offset `start`, which is on this line."""
        if self.known > start and not whole:
            start, line = self.known, self.line_at(self.known)
        start, size = max(start, self.start), _FIRST_BLOCK_BYTES
        while start < self.size:
            end = self._last_line_end(start, start + size) or self._long_line_end(start)
            if not end:
                raise line_too_long(line)
            content = self.read(start, end - start)
            content += b"" if content.endswith(b"\n") else b"\n"
            yield Block(content, line, lines := count(content, "\n"), start)
            start, line, size = end, line + lines, BLOCK_BYTES

    def _last_line_end(self, start: int, end: int) -> int | None:
        """Looking from the back spares a copy of the block. The end of the text ends a line too."""
        return self.size if end >= self.size else self._after_last_newline(start, end)

    def _long_line_end(self, start: int) -> int | None:
        line = self.read(start, LINE_BYTES + 1)
        length = line.find(b"\n") + 1 or len(line)
        return start + length if length <= LINE_BYTES else None

    def _after_last_newline(self, start: int, end: int) -> int | None:
        for stop in range(end, start, -STRETCH):
            if (at := self.read(begin := max(start, stop - STRETCH), stop - begin).rfind(b"\n")) >= 0:
                return begin + at + 1
        return None


def whole_rows_end(text: Text) -> int:
    """Up to where text that is still being written can be taken."""
    opening, end = text.head[text.start :].lstrip(), text.last_line_start()
    if re.match(rb"\{|\[\s*[{\]]", opening):
        # JSON shows by itself whether it is whole.
        last = text.read(end, LINE_BYTES)
        is_document = opening.startswith(b"[") or not last.startswith(b"{")
        return (
            text.size if is_document or pl.Series([last.decode(errors="replace")]).str.json_path_match("$")[0] else end
        )
    # A quoted cell may hold line ends, and one that is still open belongs to an unfinished row.
    tail = text.read(start := max(0, end - 100_000), end - start)
    if (open_cell := re.search(rb'(?m)^[^"\n]*(?:"[^"\n]*"[^"\n]*)*(?<=[,;\t|])"[^"]*\Z', tail)) and (
        sum(count(block.content, '"') for block in replace(text, size=end).blocks()) % 2
    ):
        return start + open_cell.start()
    return end
