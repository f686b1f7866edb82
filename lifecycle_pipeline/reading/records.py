"""The cells of CSV, for lines that are not one plain row each. One bad line costs only itself."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from lifecycle_pipeline.reading.chunk import RejectKind
from lifecycle_pipeline.reading.settling import AmbiguousError
from lifecycle_pipeline.reading.text import NOT_UTF8
from lifecycle_pipeline.reading.time_patterns import has_time_cell

_MOST_LINES_IN_A_ROW = 1000
# Comments, and the directives of W3C and Zeek logs.
_NOTE = re.compile(r"#[ #]|#[A-Z][\w-]+: |#[a-z_]+\t")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str | None = None  # as in the definition

    @cached_property
    def quoted_cell(self) -> str:
        """Quotes count only around a whole cell. Any others are text."""
        padding = "" if self.delimiter == " " else " *"
        cell = rf'{padding}"((?:[^"]++|"")*+)"{padding}(?=[{re.escape(self.delimiter)}\n]|\r\n|\Z)'
        return "(?!)()" if self.quote == "none" else cell

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        return re.compile(rf"{self.quoted_cell}|([^{re.escape(self.delimiter)}\n]*)")

    def cells_at(self, text: str) -> tuple[list[str], int]:
        """Its first record, and where it ends."""
        cells, start = [], 0
        while cell := self._cell.match(text, start):
            cells.append(cell[2].removesuffix("\r") if cell[1] is None else cell[1].replace('""', '"'))
            if text[cell.end() : (start := cell.end() + 1)] != self.delimiter:
                break
        return cells, start - 1

    def cells_of(self, line: str) -> list[str]:
        return self.cells_at(line)[0] if '"' in line else line.removesuffix("\r").split(self.delimiter)

    def ends_in_open_quote(self, text: str) -> bool:
        """Whether its first record has a quote which nothing in the text closes."""
        if self.quote == "none" or '"' not in text:
            return False
        last = text.rfind('"', 0, self.cells_at(text)[1])
        opening = re.search(rf'(?:^|(?<=[{re.escape(self.delimiter)}\n])) *"(?:[^"]++|"")*+\Z', text)
        return bool(opening and opening.start() <= last)


@dataclass
class OddRows:
    """Rows with a line break or a stray quote in a cell, and lines that are no rows."""

    lines: pl.Series
    invalid: set[int]
    first_line: int
    header: list[str]
    dialect: Dialect
    # Each with its position, its text and its cells.
    rows: list[tuple[int, str, list[str]]] = field(default_factory=list)
    wrong: list[tuple[int, str, str, str | None]] = field(default_factory=list)
    continued: list[int] = field(default_factory=list)

    def read(self, starts: list[int], more: bool) -> int:
        """Returns the position up to which all lines are dealt with."""
        after, count = 0, len(self.lines)
        for start in starts:
            if start < after:
                continue
            text = self.lines[start]
            if self.dialect.ends_in_open_quote(text):
                text = self.lines.slice(start, _MOST_LINES_IN_A_ROW).str.join("\n").item()
                if start + _MOST_LINES_IN_A_ROW > count and self.dialect.ends_in_open_quote(text):
                    if more:
                        return start
                    # With no row below it, the file may have been cut inside the cell.
                    last = self.dialect.cells_at(text)[0][-1]
                    if last.startswith('"') and "\n" not in last and not self._has_later_rows(text.split("\n")):
                        self._refuse(start, "has a quote that is not closed; if it is text, set input.quote to none")
                        continue
            cells, end = self.dialect.cells_at(text)
            after = start + self._take(start, cells, text[:end])
        return count

    def _take(self, start: int, cells: list[str], text: str) -> int:
        """Returns how many lines that deals with."""
        lines, width = text.split("\n"), len(self.header)
        if self.dialect.quote is None and self._has_later_rows(lines):
            raise AmbiguousError(
                "Its quotes are ambiguous: two of them would make one cell of several lines that look like rows.",
                f"lines {self.first_line + start:,} to {self.first_line + start + len(lines) - 1:,}",
                ["input.quote=none", 'input.quote="'],
            )
        if self.invalid.intersection(range(start, start + len(lines))):
            self._refuse(start, NOT_UTF8, RejectKind.ENCODING)
        # A delimiter at the end of the header makes no column that rows must have.
        elif len(cells) < width - (not self.header[-1].strip()) or any(map(str.strip, cells[width:])):
            cause = f"has {len(cells)} cell{'s' * (len(cells) != 1)} where {width} are expected"
            is_quote = '"' in lines[0] and lines[0].count(self.dialect.delimiter) == width - 1
            self._refuse(
                start, cause + "; if its quotes are text, set input.quote to none" * is_quote, RejectKind.OTHER_WIDTH
            )
        else:
            self.rows.append((start, text, [*cells, ""][:width]))
            self.continued += range(start + 1, start + len(lines))
            return len(lines)
        return 1

    def _has_later_rows(self, lines: list[str]) -> bool:
        split = (line.split(self.dialect.delimiter) for line in lines[1:])
        return any(
            len(cells) == len(self.header) and (has_time_cell(cells) or _alike(lines[0], cells[0])) for cells in split
        )

    def _refuse(self, start: int, cause: str, kind: str | None = None) -> None:
        if not _NOTE.match(line := self.lines[start]):
            self.wrong.append((start, cause, line, kind))


def _alike(line: str, cell: str) -> bool:
    """Whether both start with digits in one arrangement, as times of any format do."""
    shape = re.sub("[0-9]+", "9", cell)
    return "9" in shape and re.sub("[0-9]+", "9", line).startswith(shape)
