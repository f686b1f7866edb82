"""Where a table starts, below whatever title or comments stand above it."""

import csv
import io
import itertools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading.columns import Columns, column_names, folded
from lifecycle_pipeline.reading.limits import COLUMNS, check_columns
from lifecycle_pipeline.reading.text import Text

DELIMITERS = ",;\t|"
MOST_LINES_ABOVE = 200


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    text: str  # empty if the file has none
    lines: int  # down to the last one before the rows
    end: int  # the offset of the first row


def declared_cells(cells: Sequence[str | None], columns: Columns) -> int:
    """How well a row would do as the header."""
    return len({cell for cell in cells if cell and columns.declares(cell)})


def find_header(text: Text, columns: Columns) -> Header | None:
    """The header is the first line that names the time field's column. None if the file is blank."""
    if not (block := next(text.blocks(whole=True), None)) or not block.content.strip():
        return None
    lines = list(itertools.islice(io.BytesIO(block.content), MOST_LINES_ABOVE))
    options, best = columns.options, None
    for at, line in enumerate(lines):
        found = [
            _header_at(lines, at, sign, text.start) for sign in options.delimiter or DELIMITERS if sign.encode() in line
        ]
        found = found or [_header_at(lines, at, options.delimiter or ",", text.start)]
        if options.columns:
            if header := next((each for each in found if len(each.names) == len(options.columns)), None):
                return _named(header, lines, at, options.columns)
        elif columns.definition:
            header = max(found, key=lambda each: declared_cells(each.names, columns))
            score = columns.has_time(header.names) * declared_cells(header.names, columns)
            # A line of export details may name the time field too, but hardly most of the others.
            if score * 2 > max(len(header.names), min(len(columns.sources), 3)) and score > 1:
                return header
            if score and (best is None or score > best[0]):
                best = score, header
    if best:
        return best[1]
    header = _sniffed(lines, options.delimiter, text.start)
    if options.columns:
        raise InputError(
            f"input.columns has {len(options.columns)} names, and the rows have {len(header.names)} cells.",
            "Name every column; input.skip passes over those that you do not need.",
        )
    return header


def _header_at(lines: list[bytes], at: int, delimiter: str, start: int) -> Header:
    if lines[at].count(delimiter.encode()) > COLUMNS:
        check_columns(COLUMNS + 1)
    reader = csv.reader(
        (line.decode(errors="replace") for line in lines[at : at + 10]),
        delimiter=delimiter,
        skipinitialspace=delimiter != " ",
    )
    try:
        cells = next(reader)
    except csv.Error:
        cells = []
    end = at + reader.line_num
    text = b"".join(lines[at:end]).decode(errors="replace").rstrip("\r\n")
    return Header(column_names(cells), delimiter, text, end, start + sum(map(len, lines[:end])))


def _named(first: Header, lines: list[bytes], at: int, names: Sequence[str]) -> Header:
    if list(map(folded, first.names)) == list(map(folded, names)):
        return Header(column_names(names), first.delimiter, first.text, first.lines, first.end)
    # What stands above the first full row may be a broken row, so it is read and not passed over.
    return Header(column_names(names), first.delimiter, "", 0, 0)


def _sniffed(lines: list[bytes], delimiter: str | None, start: int) -> Header:
    """With no names to go by, the table starts at the first line that is as wide and as full as most."""
    import duckdb

    with tempfile.NamedTemporaryFile(suffix=".csv") as sample:
        sample.write(
            b"".join(lines[len(lines) // 2 :] if len(lines) > 20 else lines[-3:]).decode(errors="replace").encode()
        )
        sample.flush()
        try:
            sniffing = "SELECT Delimiter FROM sniff_csv(?, ignore_errors = true)"
            delimiter = delimiter or duckdb.connect().execute(sniffing, [sample.name]).fetchall()[0][0][0]
        except duckdb.Error:
            delimiter = ","
    rows = [_header_at(lines, at, delimiter, start) for at in range(len(lines))]
    return rows[first_full_row([[name for name in row.names] for row in rows])]


def first_full_row(rows: Sequence[Sequence[str]]) -> int:
    from statistics import median_high

    from lifecycle_pipeline.reading.columns import is_unnamed

    filled = [sum(not is_unnamed(cell) for cell in row) for row in rows]
    usual = median_high([count for count in filled if count] or [0])
    return next(at for at, count in enumerate(filled) if count >= usual)
