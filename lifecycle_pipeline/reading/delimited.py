"""CSV and its relatives."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, pairwise

import polars as pl

from lifecycle_pipeline.reading.chunk import DECODER_FAILURES, Chunk, Reader, numbered, rejects
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.header import Header, find_header
from lifecycle_pipeline.reading.odd_rows import OddRows
from lifecycle_pipeline.reading.text import Block, Text, count, split_lines

# The columns that are tried as numbers, and whether with a decimal comma.
_Numbers = tuple[dict[str, pl.DataType], bool]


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
        for block, regular in _read_ahead(
            self.source.blocks(header.end, header.lines + 1, whole=whole), table, columns
        ):
            if unfinished:
                block = Block(unfinished.content + block.content, unfinished.first_line, unfinished.lines + block.lines)
            chunk, unfinished = (
                (regular, None) if regular and not unfinished else table.read_irregular(block, more=True)
            )
            yield chunk
        if unfinished:
            yield table.read_irregular(unfinished, more=False)[0]


def _read_ahead(blocks: Iterator[Block], table: "_Table", columns: Columns) -> Iterator[tuple[Block, Chunk | None]]:
    """Each block, with its chunk if it is regular. The next one is decoded while this one is converted."""
    with ThreadPoolExecutor(1) as pool:
        ahead: tuple[_Numbers, Future[Chunk | None]] | None = None
        for block, following in pairwise(chain(blocks, [None])):
            assert block
            numbers = table.numbers_in(block, columns)
            started, ahead = ahead, None
            if following:
                ahead = (expected := table.numbers_in(following, columns)), pool.submit(table.read, following, expected)
            # The block before may have shown meanwhile that numbers are spelled otherwise.
            yield block, started[1].result() if started and started[0] == numbers else table.read(block, numbers)


class _Table:
    """Polars reads blocks in which every line is one full row. Other blocks first lose their irregular lines."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._delimiter = header.delimiter
        self._width = len(header.cells)
        self._texts = dict.fromkeys(header.names, pl.String())

    def numbers_in(self, block: Block, columns: Columns) -> _Numbers:
        # Told of a decimal comma, Polars still reads 1.234 by its point.
        commas = self._delimiter != "," and "," in columns.marks.values() and b"." not in block.content
        return columns.plain_numbers(self._texts, "," if commas else "."), commas

    def read(self, block: Block, numbers: _Numbers) -> Chunk | None:
        """None unless the block is regular."""
        content, height = block.content, block.lines
        if content.endswith((b"\n\n", b"\n\r\n")):
            content = content.rstrip(b"\r\n") + b"\n"
            height = count(content, "\n")
        cells = self._decode(content, *numbers)
        if cells is None and numbers[0]:
            cells = self._decode(content, {})
        if cells is None or not self._is_regular(cells, content, height):
            return None
        lines = numbered(block.first_line, height)
        return Chunk(cells, lines, lambda rows: self._rows_only(split_lines(content)[0].gather(rows)))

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
        except DECODER_FAILURES:
            return None
        cells.columns = list(self._texts)
        return cells

    def _is_regular(self, cells: pl.DataFrame, content: bytes, lines: int) -> bool:
        """Polars refuses a line with too many cells, fills up one with too few, and misses a quote after a space."""
        if cells.height != lines:
            return False
        strings = (values.alias("cell") for values in cells.iter_columns() if values.dtype == pl.String)
        maybe_quoted = list(strings) if b'"' in content else []
        if any(values.str.starts_with(' "').any() for values in maybe_quoted):
            return False
        if not cells.to_series(self._width - 1).has_nulls():
            return True
        inside = sum(int(values.str.count_matches(self._delimiter, literal=True).sum()) for values in maybe_quoted)
        return count(content, self._delimiter) - inside == lines * (self._width - 1)

    def _rows_only(self, lines: pl.Series) -> pl.Series:
        no_row = lines.str.contains(rf'^[\s"\x00\x1a\x{{{ord(self._delimiter):x}}}]*$')
        # InfluxDB describes each of a file's tables in lines as wide as its rows.
        no_row |= lines.str.contains("^#(group|datatype|default),")
        if self._header.text:
            no_row |= lines.str.strip_prefix("\ufeff") == self._header.text
        return lines.set(no_row, None)

    def read_irregular(self, block: Block, *, more: bool) -> tuple[Chunk, Block | None]:
        """Also returns the last lines if they are a row that the next block goes on with."""
        lines, invalid = split_lines(block.content)
        sign = rf"\x{{{ord(self._delimiter):x}}}"
        cell = rf'(?:"(?:[^"]|"")*"|="[^"{sign}]*"|[^"{sign}\r]*)'
        bare = lines.str.replace_all(r'"[^"]*"', "")
        full = bare.str.count_matches(self._delimiter, literal=True) == self._width - 1
        regular = lines.str.contains(rf"^{cell}(?:{sign}{cell})*$") & full & ~invalid
        is_row = self._rows_only(lines).is_not_null()
        odd = OddRows(lines, invalid, self._header)
        end = odd.read((is_row & ~regular).arg_true().to_list(), more)
        table = pl.DataFrame({"at": numbered(0, len(lines)), "text": lines, "csv": lines})
        table = table.filter(regular & is_row, pl.col("at") < end, ~pl.col("at").is_in(odd.continued))
        mended = pl.DataFrame(odd.mended, schema=table.schema, orient="row")
        table = pl.concat([table, mended]).sort("at")
        cells = self._decode(table["csv"].str.join("\n").item().encode() + b"\n", {}) if table.height else None
        if cells is None or cells.height != table.height:
            odd.wrong += [(at, "cannot be read as CSV", text, None) for at, text, _ in table.rows()]
            cells, table = pl.DataFrame(schema=self._texts), table.clear()
        wrong = pl.DataFrame(
            odd.wrong, schema={"at": pl.Int64, "cause": pl.String, "text": pl.String, "kind": pl.String}, orient="row"
        )
        unreadable = rejects(
            wrong["at"] + block.first_line, wrong["text"], "the line " + wrong["cause"], kind=wrong["kind"]
        )
        chunk = Chunk(cells, table["at"] + block.first_line, table["text"].gather, unreadable)
        if end == len(lines):
            return chunk, None
        rest = b"\n".join(block.content.rsplit(b"\n", len(lines) - end + 1)[-(len(lines) - end + 1) :])
        return chunk, Block(rest, block.first_line + end, len(lines) - end)
