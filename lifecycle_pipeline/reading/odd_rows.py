"""The lines of a CSV file that are not one plain row each."""

import csv
import re

import polars as pl

from lifecycle_pipeline.reading.chunk import RejectKind
from lifecycle_pipeline.reading.header import Header
from lifecycle_pipeline.reading.limits import LINE_BYTES
from lifecycle_pipeline.reading.text import NOT_UTF8

_MOST_LINES_IN_A_ROW = 1000
csv.field_size_limit(max(csv.field_size_limit(), LINE_BYTES))


class OddRows:
    """Rows with a line break or a stray quote in a cell, and lines that are no rows. One bad line costs only itself."""

    def __init__(self, lines: pl.Series, invalid: pl.Series, header: Header) -> None:
        self._lines = lines
        self._invalid = set(invalid.arg_true())
        self._delimiter = header.delimiter
        self._width = len(header.cells)
        # A delimiter at the end of the header makes no column that rows must have.
        self._least_width = self._width - (not header.cells[-1].strip())
        self.mended: list[tuple[int, str, str]] = []
        self.wrong: list[tuple[int, str, str, str | None]] = []
        self.continued: list[int] = []

    def read(self, starts: list[int], more: bool) -> int:
        """Returns the position up to which all lines are dealt with."""
        after = 0
        for start in starts:
            if start < after:
                continue
            following = range(start, min(len(self._lines), start + _MOST_LINES_IN_A_ROW))
            lines = (re.sub(r'(?<=") +$', "", self._lines[at]) + "\n" for at in following)
            reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=self._delimiter != " ", strict=True)
            try:
                cells = next(reader)
            except csv.Error as error:
                if more and following.stop == len(self._lines) and "end of data" in str(error):
                    return start
                self._refuse(start, "has a quote that is not closed, or a stray line end")
                continue
            after = self._take(start, cells, reader.line_num)
        return len(self._lines)

    def _take(self, start: int, cells: list[str], length: int) -> int:
        if self._invalid.intersection(range(start, start + length)):
            self._refuse(start, NOT_UTF8, RejectKind.ENCODING)
        elif len(cells) < self._least_width or any(map(str.strip, cells[self._width :])):
            self._refuse(
                start,
                f"has {len(cells)} cell{'s' * (len(cells) != 1)} where {self._width} are expected",
                RejectKind.OTHER_WIDTH,
            )
        else:
            full = [*cells, ""][: self._width]
            quoted = self._delimiter.join('"' + cell.replace('"', '""') + '"' for cell in full)
            self.mended.append((start, "\n".join(self._lines.slice(start, length)), quoted))
            self.continued += range(start + 1, start + length)
            return start + length
        return start + 1

    def _refuse(self, start: int, cause: str, kind: str | None = None) -> None:
        if not re.match(r"#[ #]|#[A-Z]\w+: ", line := self._lines[start]):
            self.wrong.append((start, cause, line, kind))
