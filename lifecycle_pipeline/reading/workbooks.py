"""One sheet of a spreadsheet workbook."""

import itertools
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import IO, Any

import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from lifecycle_pipeline.model.errors import InputError, suggest
from lifecycle_pipeline.reading.chunk import Chunk, IncompleteError, Reader, numbered
from lifecycle_pipeline.reading.columns import Columns, column_names, folded
from lifecycle_pipeline.reading.content import Content
from lifecycle_pipeline.reading.frames import chunk_of
from lifecycle_pipeline.reading.header import (
    MOST_LINES_ABOVE,
    check_no_rows_above,
    has_time_cell,
    header_row,
    is_unit_row,
    unnamed_header_row,
)
from lifecycle_pipeline.reading.limits import WORKBOOK_BYTES, WORKBOOK_CELLS, check_unpacked
from lifecycle_pipeline.reading.numbers import REAL_NUMBER
from lifecycle_pipeline.reading.settling import AmbiguousError

_CELLS_PER_CHUNK = 500_000
_TOO_LARGE = "Save the rows as CSV."


@dataclass(frozen=True)
class _Table:
    sheet: CalamineSheet
    names: list[str]
    first_row: int


@dataclass
class WorkbookReader(Reader):
    content: Content
    untyped = only_text = may_group_by_points = True

    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        try:
            _check_size(self.content.file, self.content.size)
            self.content.file.seek(0)
            table = _find_table(CalamineWorkbook.from_filelike(self.content.file), columns)
        except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
            raise IncompleteError(
                f"It cannot be read as a workbook ({error}). A zip archive must be unpacked."
            ) from None
        if table is None:
            return
        rows, line = itertools.islice(_rows(table.sheet), table.first_row, None), table.first_row + 1
        numbers = columns.may_be_numbers(table.names)
        while part := list(itertools.islice(rows, _CELLS_PER_CHUNK // len(table.names))):
            cells = pl.DataFrame(
                [
                    _column(name, cells, name in numbers)
                    for name, cells in zip(table.names, zip(*part, strict=True), strict=True)
                ]
            )
            filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
            yield chunk_of(cells.filter(filled), numbered(line, len(part)).filter(filled))
            line += len(part)


def _check_size(file: IO[bytes], size: int) -> None:
    """A sheet is held in memory as a full rectangle, so one stray cell far out can cost gigabytes."""
    file.seek(0)
    if file.read(2) != b"PK":
        return
    with zipfile.ZipFile(file) as archive:
        check_unpacked(size, unpacked := sum(part.file_size for part in archive.infolist()))
        if unpacked > WORKBOOK_BYTES:
            raise InputError(f"The workbook unpacks to more than the limit of {WORKBOOK_BYTES:,} bytes.", _TOO_LARGE)
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            if corner := re.search(rb'dimension ref="\w+:([A-Z]{1,3})([0-9]{1,9})"', archive.open(name).read(4096)):
                width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(corner[1])))
                if width * int(corner[2]) > WORKBOOK_CELLS:
                    raise InputError(f"A sheet spans more than the limit of {WORKBOOK_CELLS:,} cells.", _TOO_LARGE)


def _rows(sheet: CalamineSheet) -> Iterator[Sequence[Any]]:
    return iter(sheet.iter_rows(preserve_errors=True)) if sheet.start else iter(())


def _find_table(book: CalamineWorkbook, columns: Columns) -> _Table | None:
    sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    names = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    if wanted := columns.options.sheet:
        names = [each.name for each in sheets if folded(each.name) == folded(wanted)]
        if not names:
            raise InputError(f"There is no sheet '{wanted}'. {suggest(wanted, book.sheet_names)}", "Set input.sheet.")
    found = [
        each for name in names if (each := _table_in(book.get_sheet_by_name(name, load_merged_cells=False), columns))
    ]
    tables = [table for table, has_times in found if has_times]
    if len(tables) > 1:
        choices = [f"input.sheet={table.sheet.name}" for table in tables]
        raise AmbiguousError("The workbook is ambiguous: several sheets hold such rows.", ", ".join(names), choices)
    return tables[0] if tables else found[0][0] if found else None


def _table_in(sheet: CalamineSheet, columns: Columns) -> tuple[_Table, bool] | None:
    """Also says whether its rows have times."""
    head = [list(map(_text, row)) for row in itertools.islice(_rows(sheet), MOST_LINES_ABOVE)]
    if not head:
        return None
    if given := columns.options.columns:
        if len(given) != len(head[0]):
            return None
        return _Table(sheet, column_names(given), int(column_names(head[0]) == list(given))), True
    named = header_row([column_names(row) for row in head], columns)
    at = unnamed_header_row(head) if named is None else named
    has_times = named is not None if columns.definition else any(map(has_time_cell, head[at + 1 : at + 6]))
    if has_times:
        check_no_rows_above(head, at)
    units = list(itertools.takewhile(is_unit_row, head[at + 1 : at + 1 + columns.options.unit_rows]))
    return _Table(sheet, column_names(head[at]), at + 1 + len(units)), has_times


def _text(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _column(name: str, cells: Sequence[Any], of_numbers: bool) -> pl.Series:
    """Typed if all its cells are of one kind, else text."""
    values = [None if cell == "" else cell for cell in cells]
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float}:
        return pl.Series(name, values, pl.Float64)
    if kinds in ({bool}, {date}, {datetime}):
        return pl.Series(name, values)
    text = pl.Series(name, [None if value is None else _text(value) for value in values], pl.String)
    if of_numbers and float in kinds:
        is_real = pl.Series([isinstance(value, float) for value in values]) & text.str.contains(r"\.[0-9]*$")
        return (text + REAL_NUMBER).zip_with(is_real.fill_null(False), text)
    if kinds == {date, datetime}:
        return pl.Series(name, [None if value is None else datetime.fromisoformat(value) for value in text])
    return text
