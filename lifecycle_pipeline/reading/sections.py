"""The stretches of CSV from one header to the next."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.header import (
    DELIMITERS,
    W3C_HEADER,
    Header,
    header_cells,
    is_comment,
    is_number,
    is_unit_row,
    relisted,
)
from lifecycle_pipeline.reading.names import names_a_time
from lifecycle_pipeline.reading.tables import Tables
from lifecycle_pipeline.reading.text import STRETCH, Block, Text
from lifecycle_pipeline.reading.time_patterns import has_time_cell

_MOST_TITLE_LINES = 20


@dataclass
class Sections:
    """It follows the blocks of a text, from the offset `start` on `line`, and knows the header that holds."""

    text: Text
    columns: Columns
    is_one_table: bool
    first: Header
    start: int
    line: int

    def __post_init__(self) -> None:
        chosen = None if self.is_one_table else self.columns.options.table
        self.header, self.tables = self.first, Tables(self.columns, chosen, self.first.cells)
        self.expects_units = self.columns.options.unit_rows if self.first.text else 0
        self._checked: Header | None = None

    def blocks(self, *, whole: bool) -> Iterator[Block]:
        if not whole and self.text.known > self.start:
            self._pass_over(replace(self.text, size=self.text.known))
        return self.text.blocks(self.start, self.line, whole=whole)

    def _pass_over(self, text: Text) -> Tables:
        for block in text.blocks(self.start, self.line, whole=True):
            for _ in self.split(block):
                pass
        return self.tables

    def is_read(self) -> bool:
        """Whether the rows under the present header are."""
        if self._checked is not self.header:
            self.tables.check_belongs(lambda: replace(self)._pass_over(self.text))
            self._checked = self.header
        return self.tables.is_wanted

    @cached_property
    def _suspects(self) -> tuple[str, str, str]:
        """Patterns: a comment or a line of words, a line with the time column's name, and that name."""
        sign, names = rf"\x{{{ord(self.first.dialect.delimiter):x}}}", self.first.names
        definition = self.columns.definition
        times = self.columns.match(names).fields.get(definition.time_field) if definition else None
        name = "|".join(map(pl.escape_regex, times or [*filter(names_a_time, names)][:20] or names[:1]))
        words = rf'[" ]*(?:[^0-9" \n{sign}][^\n{sign}]*)?'
        signs = sign + DELIMITERS
        of_words = rf"(?:{words}(?:{sign}{words})+|(?:#|//|% )[^\n]*)"
        return of_words, rf'(?:[^\n]*[#{signs}])?[" ]*(?i:{name})[" \r]*(?:[{signs}][^\n]*)?', name

    def may_hold_header(self, block: Block) -> bool:
        if not any(map(is_number, self.first.cells)) and _all_start_with_digits(block.content):
            return False
        lines = pl.Series([f"\n{block.content.decode(errors='replace')}"])
        words, with_name, name = self._suspects
        has_name = lines.str.contains(f"(?i){name}").item() and lines.str.contains(rf"\n{with_name}\n").item()
        return bool(has_name or lines.str.contains(rf"\n{words}\n").item())

    def split(self, block: Block) -> Iterator[tuple[Block, bool]]:
        """Its parts, each while its header holds, and whether it is the last. Headers and titles become empty lines."""
        if not self.expects_units and not self.may_hold_header(block):
            yield block, True
            return
        raw, content = block.content.split(b"\n")[:-1], block.content.decode(errors="replace")
        series = pl.Series([content[:-1]]).str.split("\n").explode()
        of_words, with_name = (series.str.contains(f"^(?:{pattern})$") for pattern in self._suspects[:2])
        suspects = (of_words & ~series.str.contains("[0-9]:[0-9]{2}")) | with_name
        # A header may be the block's last line, and is known by the row below it.
        beyond = self.text.read(block.start + len(block.content), 1 << 18)
        lines = (content + beyond.decode(errors="replace")).split("\n")
        before = self.text.read(start := max(0, block.start - 10_000), block.start - start).decode(errors="replace")
        inside, start = self._inside_quotes(content), 0
        self._pass_units(lines, raw, 0)
        for at in () if self.is_one_table else suspects.arg_true():
            if at in inside or not raw[at] or not (header := self._header_at(lines, at)):
                continue
            header, raw[at] = header.below([*before.split("\n")[-4:-1], *lines[max(0, at - 3) : at]][-3:]), b""
            self._pass_title(lines, raw, at)
            if (header.cells, header.above) != (self.header.cells, self.header.above):
                yield from _part(block, raw, start, at, False)
                self.tables.enter(header.cells)
                self.header, start = replace(header, cells=list(self.tables.names)), at
            self.expects_units = self.columns.options.unit_rows
            self._pass_units(lines, raw, at + 1)
        yield from _part(block, raw, start, len(raw), True)

    def _inside_quotes(self, content: str) -> set[int]:
        """The lines that continue a cell."""
        dialect, inside, at, counted = self.first.dialect, set[int](), 0, 0
        cells = re.finditer(rf"(?<![^{re.escape(dialect.delimiter)}\n]){dialect.quoted_cell}", content)
        for cell in (each for each in cells if "\n" in each[1]) if '"' in content else ():
            at, counted = at + content.count("\n", counted, cell.start()), cell.start()
            inside.update(range(at + 1, at + 1 + cell[1].count("\n")))
        return inside

    def _header_at(self, lines: list[str], at: int) -> Header | None:
        line, dialect = lines[at].removesuffix("\r").removeprefix("\ufeff"), self.first.dialect
        if line == self.first.text:
            return self.first
        header = Header(header_cells(line, dialect), dialect, line)
        if self.first.text.startswith(W3C_HEADER):
            return header if line.startswith(W3C_HEADER) else None
        below = lines[at + 1 : at + _MOST_TITLE_LINES + self.columns.options.unit_rows]
        rows = (dialect.cells_of(each) for each in below if each.strip() and not is_comment(each))
        following = next((row for row in rows if not (self.columns.options.unit_rows and is_unit_row(row))), [])
        if all(map(self.tables.knows, names := relisted(header.cells, len(following)))):
            header = replace(header, cells=names)
        after_gap = at > 0 and not lines[at - 1].strip(f"\r {dialect.delimiter}")
        is_header = self.tables.is_header(header.cells, following, is_comment=is_comment(line), after_gap=after_gap)
        return header if is_header else None

    def _pass_units(self, lines: list[str], raw: list[bytes], at: int) -> None:
        while self.expects_units and at < len(raw):
            is_unit = is_unit_row(self.first.dialect.cells_of(lines[at]))
            raw[at], self.expects_units = (b"", self.expects_units - 1) if is_unit else (raw[at], 0)
            at += 1

    def _pass_title(self, lines: list[str], raw: list[bytes], header: int) -> None:
        """Lines without values above a later header are its title."""
        for at in reversed(range(max(0, header - _MOST_TITLE_LINES), header)):
            cells = self.first.dialect.cells_of(lines[at])
            is_row = any(map(is_number, cells)) or has_time_cell(
                cells[:1] if len(cells) != len(self.header.cells) else cells
            )
            if (is_row and not is_comment(lines[at])) or lines[at].count('"') % 2:
                return
            raw[at] = b""


def _all_start_with_digits(content: bytes) -> bool:
    """As lines do that start with their time. It is far quicker to ask than what else they hold."""
    codes = np.frombuffer(content, np.uint8)
    ends = [np.flatnonzero(codes[at : at + STRETCH] == ord("\n")) + at for at in range(0, len(codes), STRETCH)]
    starts = np.concatenate([[-1], *ends])[:-1] + 1
    starts += codes[starts] == ord('"')
    return all(
        (codes.take(starts + at, mode="clip") - np.uint8(ord("-")) <= ord(":") - ord("-")).all() for at in range(3)
    )


def _part(block: Block, raw: list[bytes], start: int, end: int, is_last: bool) -> Iterator[tuple[Block, bool]]:
    start = next((at for at in range(start, end) if raw[at].strip()), end)
    if start < end:
        yield Block(b"\n".join(raw[start:end]) + b"\n", block.first_line + start, end - start), is_last
