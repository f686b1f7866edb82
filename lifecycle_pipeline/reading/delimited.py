"""CSV and its relatives."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, pairwise

import numpy as np
import polars as pl

from lifecycle_pipeline.reading.cells import blanked
from lifecycle_pipeline.reading.chunk import DECODER_FAILURES, Chunk, Reader, numbered, rejects
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.header import ANNOTATION, Header, find_header, is_number
from lifecycle_pipeline.reading.numbers import may_be_rounded
from lifecycle_pipeline.reading.records import OddRows
from lifecycle_pipeline.reading.sections import Sections
from lifecycle_pipeline.reading.text import STRETCH, Block, Text, count, split_lines

# The columns that are tried as numbers, and whether with a decimal comma.
_Numbers = tuple[dict[str, pl.DataType], bool]


@dataclass
class DelimitedReader(Reader):
    source: Text
    # Whether the text holds only the table that `input.table` means.
    is_chosen: bool = False
    untyped = only_text = True

    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        if not (found := find_header(self.source, columns)):
            return
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        self.may_group_by_points = found[0].dialect.delimiter == ";"
        sections = Sections(self.source, columns, self.is_chosen, *found)
        # The names come first, so that the decoder is told of that before it reads a number.
        if sections.is_read():
            yield _names_only(*found[0].names)
        for line, chunk in _chunks(sections, columns, whole):
            yield self._under(sections.header, line, chunk)
        sections.tables.check_chosen_exists()

    def _under(self, header: Header, line: int, chunk: Chunk) -> Chunk:
        noted, text = self.context.headers, f"{header.above}\n{header.text}".removeprefix("\n")
        if noted.get(max((start for start in noted if start <= line), default=0)) != text:
            noted[line] = text
        filled = [_or_default(chunk.cells.to_series(at), cell) for at, cell in header.defaults.items()]
        return replace(chunk, cells=chunk.cells.with_columns(filled)) if filled else chunk


@lru_cache(maxsize=1)
def _names_only(*names: str) -> Chunk:
    """An empty frame takes Polars as long as a small file does, and the next file mostly has the same names."""
    return Chunk(pl.DataFrame(schema=dict.fromkeys(names, pl.String)), numbered(1, 0), lambda rows: rows)


def _or_default(cells: pl.Series, default: str) -> pl.Series:
    values = cells.alias("cell")
    if values.dtype == pl.String:
        values = blanked(values, values.str.strip_chars() == "")
    return values.fill_null(pl.lit(default).cast(values.dtype, strict=False)).alias(cells.name)


def _chunks(sections: Sections, columns: Columns, whole: bool) -> Iterator[tuple[int, Chunk]]:
    """Each with its first line, while its header holds."""
    unfinished = None
    for block, regular in _read_ahead(sections.blocks(whole=whole), sections, columns):
        if regular and not unfinished:
            if sections.is_read():
                yield block.first_line, regular
            continue
        if unfinished:
            content, lines = unfinished.content + block.content, unfinished.lines + block.lines
            block = Block(content, unfinished.first_line, lines, block.start - len(unfinished.content))
        unfinished = None
        for part, is_last in sections.split(block):
            if sections.is_read():
                table = _Table(sections.header)
                chunk = None if part is block else table.read(part, table.numbers_in(part, columns))
                chunk, unfinished = (chunk, None) if chunk else table.read_irregular(part, more=is_last)
                yield part.first_line, chunk
    if unfinished:
        yield unfinished.first_line, _Table(sections.header).read_irregular(unfinished, more=False)[0]


def _read_ahead(blocks: Iterator[Block], sections: Sections, columns: Columns) -> Iterator[tuple[Block, Chunk | None]]:
    """Each block, with its chunk if it is regular. The next one is decoded while this one is converted."""

    def task(block: Block) -> tuple["_Table", _Numbers]:
        return (table := _Table(sections.header)), table.numbers_in(block, columns)

    def read(block: Block, table: _Table, numbers: _Numbers) -> Chunk | None:
        chunk = None if sections.expects_units else table.read(block, numbers)
        return chunk if chunk and (table.shows_no_header(chunk) or not sections.may_hold_header(block)) else None

    with ThreadPoolExecutor(1) as pool:
        ahead: tuple[object, Future[Chunk | None]] | None = None
        for block, following in pairwise(chain(blocks, [None])):
            assert block
            started, now = ahead, task(block)
            ahead = ((expected := task(following)), pool.submit(read, following, *expected)) if following else None
            # The block before may have shown meanwhile that numbers are spelled otherwise, or have had a header.
            yield block, started[1].result() if started and started[0] == now else read(block, *now)


@dataclass
class _Table:
    """Polars reads blocks in which every line is one full row. Other blocks first lose their irregular lines."""

    _header: Header

    def __post_init__(self) -> None:
        self._delimiter, self._quote = self._header.dialect.delimiter, self._header.dialect.quote != "none"
        self._width = len(self._header.cells)

    @cached_property
    def _texts(self) -> dict[str, pl.DataType]:
        return dict.fromkeys(self._header.names, pl.String())

    def shows_no_header(self, chunk: Chunk) -> bool:
        """Whether a header among the lines would have failed to decode."""
        has_numbers = any(dtype != pl.String for dtype in chunk.cells.dtypes)
        return has_numbers and not any(map(is_number, self._header.cells))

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
                quote_char='"' if self._quote and b'"' in content else None,
                decimal_comma=commas,
            )
        except DECODER_FAILURES:
            return None
        cells.columns = list(self._texts)
        # Only their text shows whether these were written as floats.
        safe = {name: dtype for name, dtype in numbers.items() if not may_be_rounded(cells.get_column(name))}
        return cells if safe == numbers else self._decode(content, safe, commas)

    def _has_stray_quote(self, content: bytes) -> bool:
        """Polars would drop the quotes of "a" or "b"."""
        for start in range(0, len(content), STRETCH):
            codes = np.frombuffer(content[start : start + STRETCH + 2], np.uint8)
            quotes = codes == ord('"')
            edges = quotes | (codes == ord(self._delimiter)) | (codes <= ord("\r")) | (codes == ord("="))
            if (quotes[1:-1] > (edges[:-2] | edges[2:])).any():
                return True
        return False

    def _is_regular(self, cells: pl.DataFrame, content: bytes, lines: int) -> bool:
        """Polars refuses a line with too many cells, fills up one with too few, and misses a quote after a space."""
        if cells.height != lines:
            return False
        strings = (values.alias("cell") for values in cells.iter_columns() if values.dtype == pl.String)
        maybe_quoted = list(strings) if self._quote and b'"' in content else []
        if maybe_quoted and (
            self._has_stray_quote(content) or any(each.str.starts_with(' "').any() for each in maybe_quoted)
        ):
            return False
        if not cells.to_series(self._width - 1).has_nulls():
            return True
        inside = sum(int(values.str.count_matches(self._delimiter, literal=True).sum()) for values in maybe_quoted)
        return count(content, self._delimiter) - inside == lines * (self._width - 1)

    def _rows_only(self, lines: pl.Series) -> pl.Series:
        no_row = lines.str.contains(rf'^[\s"\x00\x1a\x{{{ord(self._delimiter):x}}}]*$')
        no_row |= lines.str.contains(ANNOTATION)
        return lines.set(no_row, None)

    def read_irregular(self, block: Block, *, more: bool) -> tuple[Chunk, Block | None]:
        """Also returns the last lines if they are a row that the next block goes on with."""
        lines, invalid = split_lines(block.content)
        sign = rf"\x{{{ord(self._delimiter):x}}}"
        cell = rf'(?:"(?:[^"]|"")*"|="[^"{sign}]*"|[^"{sign}\r]*)' if self._quote else rf"[^{sign}\r]*"
        bare = lines.str.replace_all(r'"[^"]*"', "") if self._quote else lines
        full = bare.str.count_matches(self._delimiter, literal=True) == self._width - 1
        regular = lines.str.contains(rf"^{cell}(?:{sign}{cell})*$") & full & ~invalid
        is_row = self._rows_only(lines).is_not_null()
        odd = OddRows(lines, set(invalid.arg_true()), block.first_line, self._header.cells, self._header.dialect)
        end = odd.read((is_row & ~regular).arg_true().to_list(), more)
        table = pl.DataFrame({"at": numbered(0, len(lines)), "text": lines})
        table = table.filter(regular & is_row, pl.col("at") < end, ~pl.col("at").is_in(odd.continued))
        cells = self._decode(table["text"].str.join("\n").item().encode() + b"\n", {}) if table.height else None
        if cells is None or cells.height != table.height:
            odd.wrong += [(at, "cannot be read as CSV", text, None) for at, text in table.rows()]
            cells, table = pl.DataFrame(schema=self._texts), table.clear()
        if odd.rows:
            table = pl.concat([table, pl.DataFrame([row[:2] for row in odd.rows], schema=table.schema, orient="row")])
            cells = pl.concat([cells, pl.DataFrame([row[2] for row in odd.rows], schema=self._texts, orient="row")])
            cells, table = cells[table["at"].arg_sort()], table.sort("at")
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
