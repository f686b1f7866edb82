"""Where a table starts, below whatever title or comments stand above it."""

import csv
import io
import itertools
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import mode

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading.columns import Columns, column_names, folded
from lifecycle_pipeline.reading.limits import check_columns
from lifecycle_pipeline.reading.settling import AmbiguousError
from lifecycle_pipeline.reading.text import Text
from lifecycle_pipeline.reading.time_patterns import INTERVAL_END, patterns_of

DELIMITERS = ",;\t|"
MOST_LINES_ABOVE = 200
_ROWS_COMPARED = 10
_W3C_HEADER = b"#Fields: "
_BEFORE_DIGITS = "[-+ ($€£¥₹]*"
_NUMBER = re.compile(rf"{_BEFORE_DIGITS}[0-9][0-9., ]*")


@dataclass(frozen=True)
class Header:
    cells: list[str]
    delimiter: str
    text: str  # empty if the file has none
    lines: int  # down to the last one before the rows
    end: int  # the offset of the first row

    @property
    def names(self) -> list[str]:
        return column_names(self.cells)


def find_header(text: Text, columns: Columns) -> Header | None:
    """None if the file is blank."""
    if (header := _find_names(text, columns)) is None:
        return None
    if header.lines > 1:
        lines = text.head[text.start :].split(b"\n", header.lines + _ROWS_COMPARED)[:-1]
        rows = [_split([line], 0, header.delimiter, 0).cells for line in lines]
        check_no_rows_above(rows, header.lines - 1)
    for line in (
        text.read(header.end, 1_000_000).splitlines(keepends=True)[: columns.options.unit_rows]
        if columns.options.unit_rows
        else ()
    ):
        if not is_unit_row(_split([line], 0, header.delimiter, 0).cells):
            break
        header = replace(header, lines=header.lines + 1, end=header.end + len(line))
    return header


def is_unit_row(cells: Iterable[str | None]) -> bool:
    return not any(re.match(rf"{_BEFORE_DIGITS}[0-9]", cell) or has_time_cell([cell]) for cell in cells if cell)


def check_no_rows_above(rows: Sequence[Sequence[str]], at: int) -> None:
    """All above a header is passed over, so a note or a late header among the rows must not be taken for it."""
    below = {_form(row) for row in rows[at + 1 : at + 1 + _ROWS_COMPARED] if has_time_cell(row)}
    like = [number for number, row in enumerate(rows[:at]) if _form(row) in below and "number" in _form(row)]
    if like:
        problem = f"The file does not start with a header: line {like[0] + 1} is a row already."
        raise no_header(problem, len(rows[like[0]]))


def no_header(problem: str, width: int) -> AmbiguousError:
    names = ", ".join(f"name{number + 1}" for number in range(min(width, 30)))
    return AmbiguousError(problem, f"it has {width} columns", [f"input.columns=[{names}]"])


def _form(row: Sequence[str]) -> tuple[str, ...]:
    return tuple("time" if has_time_cell([cell]) else "number" if _NUMBER.fullmatch(cell) else "" for cell in row)


def _find_names(text: Text, columns: Columns) -> Header | None:
    if not (block := next(text.blocks(whole=True), None)) or not block.content.strip():
        return None
    lines, options = list(itertools.islice(io.BytesIO(block.content), MOST_LINES_ABOVE)), columns.options
    tried: list[Header] = []

    def candidates() -> Iterable[list[str]]:
        for at, line in enumerate(lines):
            for sign in options.delimiter or _delimiters_in(line):
                tried.append(_split(lines, at, sign, text.start))
                yield tried[-1].names

    if options.columns:
        if any(len(names) == len(options.columns) for names in candidates()):
            return _named(tried[-1], options.columns)
    elif (found := header_row(candidates(), columns)) is not None:
        return tried[found]
    delimiter = options.delimiter or (
        " " if any(line.startswith(_W3C_HEADER) for line in lines) else _sniffed_delimiter(lines)
    )
    rows = [_split(lines, at, delimiter, text.start) for at in range(len(lines))]
    if options.columns:
        raise InputError(
            f"input.columns has {len(options.columns)} names, and the rows have {len(rows[0].cells)} cells.",
            "Name every column; input.skip passes over those that you do not need.",
        )
    return rows[unnamed_header_row([row.cells for row in rows])]


def _delimiters_in(line: bytes) -> Sequence[str]:
    return " " if line.startswith(_W3C_HEADER) else [sign for sign in DELIMITERS if sign.encode() in line] or ","


def header_row(rows: Iterable[Sequence[str]], columns: Columns) -> int | None:
    """The row that names the time field's column, and the most other fields."""
    best, most = None, 0
    for at, names in enumerate(rows if columns.definition else ()):
        declared = sum(map(columns.declares, names))
        if declared > most and columns.has_time(names):
            best, most = at, declared
            # A line of export details may name the time field too, but hardly another field beside it.
            if declared > 1:
                break
    return best


def has_time_cell(cells: Iterable[str]) -> bool:
    starts = (re.sub(INTERVAL_END, r"\1", cell.strip()) for cell in cells)
    return any(patterns_of(cell) or re.fullmatch(r"[0-9]{10,19}(\.[0-9]+)?", cell) for cell in starts)


def unnamed_header_row(rows: Sequence[Sequence[str]]) -> int:
    """With no names to go by: the fullest row without times or numbers that is as wide as the table."""
    for at, row in enumerate(rows):
        if set(map(folded, row)) >= {"year", "month", "day"}:
            return at
    width = mode([len(row) for row in reversed(rows) if has_time_cell(row)] or [len(rows[0])])
    wide = [at for at, row in enumerate(rows) if len(row) >= max(min(2, width), width - 1) and any(row)] or [0]
    last_timed = max((at for at in wide if has_time_cell(rows[at])), default=len(rows))

    def merit(at: int) -> tuple[bool, bool, int]:
        is_plain = not rows[at][0].startswith("#") and sum(map(bool, rows[at])) * 2 > width
        filled = [cell for cell in rows[at] if cell.strip()]
        return not any(map(_NUMBER.fullmatch, filled)), is_plain, len(filled)

    return max((at for at in wide if at < last_timed and not has_time_cell(rows[at])), key=merit, default=wide[0])


def _split(lines: list[bytes], at: int, delimiter: str, start: int) -> Header:
    check_columns(lines[at].count(delimiter.encode()))
    texts = (line.removeprefix(_W3C_HEADER).decode(errors="replace") for line in lines[at : at + 10])
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=delimiter != " ")
    try:
        cells = next(reader)
    except csv.Error:
        cells = []
    end = at + reader.line_num
    text = b"".join(lines[at:end]).decode(errors="replace").rstrip("\r\n")
    return Header(cells or [""], delimiter, text, end, start + sum(map(len, lines[:end])))


def _named(first: Header, names: Sequence[str]) -> Header:
    if list(map(folded, first.names)) == list(map(folded, names)):
        return replace(first, cells=list(names))
    # What stands above the first full row may be a broken row, so it is read and not passed over.
    return Header(list(names), first.delimiter, "", 0, 0)


def _sniffed_delimiter(lines: list[bytes]) -> str:
    import duckdb

    table = [line.rstrip(b"\r\n") for line in lines if any(sign.encode() in line for sign in DELIMITERS)]
    table = [line for line in table if not line.startswith(b"#")] or table
    with tempfile.NamedTemporaryFile(suffix=".csv") as sample, duckdb.connect() as connection:
        sample.write(b"\n".join(table).decode(errors="replace").encode() + b"\n")
        sample.flush()
        try:
            sniffing = "SELECT Delimiter FROM sniff_csv(?, ignore_errors = true, all_varchar = true)"
            return str(connection.execute(sniffing, [sample.name]).fetchall()[0][0])[0]
        except duckdb.Error:
            return ","
