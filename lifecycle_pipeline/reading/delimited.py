"""CSV and its relatives."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from lifecycle_pipeline.reading.chunk import Chunk, Reader, numbered, rejects
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.header import Header, find_header
from lifecycle_pipeline.reading.limits import LINE_BYTES
from lifecycle_pipeline.reading.text import NOT_UTF8, Block, Text, count, split_lines

_MOST_LINES_IN_A_ROW = 1000
csv.field_size_limit(max(csv.field_size_limit(), LINE_BYTES))


@dataclass
class DelimitedReader(Reader):
    source: Text
    untyped = only_text = True

    def __post_init__(self) -> None:
        self._header: Header | None = None

    def locate(self, columns: Columns) -> Header | None:
        if self._header is None and (header := find_header(self.source, columns)):
            self._header, self.header = header, header.text
            # Semicolons are what spreadsheets write where the comma is the decimal mark.
            self.may_group_by_points = header.delimiter == ";"
        return self._header

    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        if not (header := self.locate(columns)):
            return
        yield Chunk(pl.DataFrame(schema=dict.fromkeys(header.names, pl.String)), numbered(1, 0), lambda rows: rows)
        table, unfinished = _Table(header), None
        for block in self.source.blocks(header.end, header.lines + 1, whole=whole):
            if unfinished:
                block = Block(unfinished.content + block.content, unfinished.first_line, unfinished.lines + block.lines)
            chunk, unfinished = table.read(block, columns, more=True)
            yield chunk
        if unfinished:
            yield table.read(unfinished, columns, more=False)[0]


class _Table:
    """Polars reads blocks in which every line is one full row. Other blocks first lose their irregular lines."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._delimiter = header.delimiter
        self._width = len(header.cells)
        self._texts = dict.fromkeys(header.names, pl.String())

    def read(self, block: Block, columns: Columns, *, more: bool) -> tuple[Chunk, Block | None]:
        """Also returns the last lines if they are a row that the next block goes on with."""
        content, height = block.content, block.lines
        if content.endswith((b"\n\n", b"\n\r\n")):
            content = content.rstrip(b"\r\n") + b"\n"
            height = count(content, "\n")
        # Told of a decimal comma, Polars still reads 1.234 by its point.
        commas = self._delimiter != "," and "," in columns.marks.values() and b"." not in content
        numbers = columns.plain_numbers(self._texts, "," if commas else ".")
        padded_quotes = b'"' in content and f'{self._delimiter} "'.encode() in content
        for types in () if padded_quotes else (numbers, {}) if numbers else ({},):
            if (cells := self._decode(content, types, commas)) is not None:
                if not self._is_regular(cells, content, height):
                    break
                lines = numbered(block.first_line, height)
                return Chunk(cells, lines, lambda rows: self._rows_only(split_lines(content)[0].gather(rows))), None
        return self._read_irregular(block, more)

    def _decode(self, content: bytes, numbers: dict[str, pl.DataType], commas: bool = False) -> pl.DataFrame | None:
        # Polars would take a start that looks like a byte order mark or like compression for one.
        guarded = not content[:1].isascii() or content.startswith((b"x", b"(", b"\x1f"))
        try:
            cells = pl.read_csv(
                b"\n" + content if guarded else content,
                skip_lines=int(guarded),
                has_header=False,
                separator=self._delimiter,
                schema={str(at): dtype for at, dtype in enumerate((self._texts | numbers).values())},
                quote_char='"' if b'"' in content else None,
                decimal_comma=commas,
            )
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            return None
        cells.columns = list(self._texts)
        return cells

    def _is_regular(self, cells: pl.DataFrame, content: bytes, lines: int) -> bool:
        """Polars refuses a line with too many cells, and fills up one with too few."""
        if cells.height != lines:
            return False
        if not cells.to_series(self._width - 1).has_nulls():
            return True
        surplus = count(content, self._delimiter) - lines * (self._width - 1)
        if b'"' in content:
            texts = (values.alias("cell") for values in cells.iter_columns() if values.dtype == pl.String)
            surplus -= sum(int(values.str.count_matches(self._delimiter, literal=True).sum()) for values in texts)
        return surplus == 0

    def _rows_only(self, lines: pl.Series) -> pl.Series:
        no_row = lines.str.contains(rf'^[\s"\x00\x1a\x{{{ord(self._delimiter):x}}}]*$')
        # InfluxDB describes each of a file's tables in lines as wide as its rows.
        no_row |= lines.str.contains("^#(group|datatype|default),")
        if self._header.text:
            no_row |= lines.str.strip_prefix("\ufeff") == self._header.text
        return lines.set(no_row, None)

    def _read_irregular(self, block: Block, more: bool) -> tuple[Chunk, Block | None]:
        lines, invalid = split_lines(block.content)
        sign = rf"\x{{{ord(self._delimiter):x}}}"
        cell = rf'(?:"(?:[^"]|"")*"|="[^"{sign}]*"|[^"{sign}\r]*)'
        bare = lines.str.replace_all(r'"[^"]*"', "")
        full = bare.str.count_matches(self._delimiter, literal=True) == self._width - 1
        regular = lines.str.contains(rf"^{cell}(?:{sign}{cell})*$") & full & ~invalid
        is_row = self._rows_only(lines).is_not_null()
        odd = _OddRows(lines, invalid, self._header)
        end = odd.read((is_row & ~regular).arg_true().to_list(), more)
        table = pl.DataFrame({"at": numbered(0, len(lines)), "text": lines, "csv": lines})
        table = table.filter(regular & is_row, pl.col("at") < end, ~pl.col("at").is_in(odd.continued))
        mended = pl.DataFrame(odd.mended, schema=table.schema, orient="row")
        table = pl.concat([table, mended]).sort("at")
        cells = self._decode(table["csv"].str.join("\n").item().encode() + b"\n", {}) if table.height else None
        if cells is None or cells.height != table.height:
            odd.wrong += [(at, "cannot be read as CSV", text) for at, text, _ in table.rows()]
            cells, table = pl.DataFrame(schema=self._texts), table.clear()
        wrong = pl.DataFrame(odd.wrong, schema={"at": pl.Int64, "cause": pl.String, "text": pl.String}, orient="row")
        unreadable = rejects(wrong["at"] + block.first_line, wrong["text"], "the line " + wrong["cause"])
        chunk = Chunk(cells, table["at"] + block.first_line, table["text"].gather, unreadable)
        if end == len(lines):
            return chunk, None
        rest = b"\n".join(block.content.rsplit(b"\n", len(lines) - end + 1)[-(len(lines) - end + 1) :])
        return chunk, Block(rest, block.first_line + end, len(lines) - end)


class _OddRows:
    """Rows with a line break or a stray quote in a cell, and lines that are no rows. One bad line costs only itself."""

    def __init__(self, lines: pl.Series, invalid: pl.Series, header: Header) -> None:
        self._lines = lines
        self._invalid = set(invalid.arg_true())
        self._delimiter = header.delimiter
        self._width = len(header.cells)
        # A delimiter at the end of the header makes no column that rows must have.
        self._least_width = self._width - (not header.cells[-1].strip())
        self.mended: list[tuple[int, str, str]] = []
        self.wrong: list[tuple[int, str, str]] = []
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
            self._refuse(start, NOT_UTF8)
        elif len(cells) < self._least_width or any(map(str.strip, cells[self._width :])):
            self._refuse(start, f"has {len(cells)} cell{'s' * (len(cells) != 1)} where {self._width} are expected")
        else:
            full = [*cells, ""][: self._width]
            quoted = self._delimiter.join('"' + cell.replace('"', '""') + '"' for cell in full)
            self.mended.append((start, "\n".join(self._lines.slice(start, length)), quoted))
            self.continued += range(start + 1, start + length)
            return start + length
        return start + 1

    def _refuse(self, start: int, cause: str) -> None:
        if not re.match(r"#[ #]|#[A-Z]\w+: ", line := self._lines[start]):
            self.wrong.append((start, cause, line))
