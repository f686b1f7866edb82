"""One sheet of a spreadsheet workbook."""

import itertools
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any
from xml.etree.ElementTree import ParseError

import polars as pl
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from lifecycle_pipeline.model.errors import InputError, suggest
from lifecycle_pipeline.model.field import GROUPBY, NUMBER_TYPES
from lifecycle_pipeline.reading.chunk import Chunk, IncompleteError, Reader
from lifecycle_pipeline.reading.columns import Columns, column_names, folded
from lifecycle_pipeline.reading.content import Content
from lifecycle_pipeline.reading.frames import chunk_of
from lifecycle_pipeline.reading.header import ROWS_COMPARED, check_title_is_short, header_row, is_unit_row
from lifecycle_pipeline.reading.limits import LINES_ABOVE
from lifecycle_pipeline.reading.numbers import REAL_NUMBER
from lifecycle_pipeline.reading.settling import AmbiguousError
from lifecycle_pipeline.reading.tables import Tables
from lifecycle_pipeline.reading.time_patterns import has_time_cell
from lifecycle_pipeline.reading.xlsx_parts import Markup, check_size, markup_of

_CELLS_PER_CHUNK = 500_000


@dataclass(frozen=True)
class _Table:
    sheet: CalamineSheet
    header: Sequence[str]
    first_row: int


@dataclass
class WorkbookReader(Reader):
    content: Content
    untyped = only_text = may_group_by_points = True

    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        try:
            check_size(self.content.file, self.content.size)
            self.content.file.seek(0)
            table = _find_table(CalamineWorkbook.from_filelike(self.content.file), columns)
            markup = markup_of(self.content.file, table.sheet) if table else Markup()
        except (CalamineError, zipfile.BadZipFile, zlib.error, KeyError, ParseError) as error:
            raise IncompleteError(f"It cannot be read as a workbook ({error}).") from None
        if table is None:
            return
        tables = Tables(columns, columns.options.table, table.header)
        for lines, rows in _parts(table, tables, markup.merged):
            tables.check_belongs(lambda: _all_tables(table, columns))
            if tables.is_wanted:
                names = column_names(tables.names)
                markup.check_formulas_have_values(lines, [at for at, name in enumerate(names) if columns.wants(name)])
                numbers = columns.may_be_numbers(names)
                by_name = zip(names, zip(*rows, strict=True), strict=True)
                cells = pl.DataFrame([_column(name, values, name in numbers) for name, values in by_name])
                yield chunk_of(cells, pl.Series("line", lines))
        tables.check_chosen_exists()


def _parts(
    table: _Table, tables: Tables, merged: dict[int, list[int]]
) -> Iterator[tuple[list[int], list[Sequence[Any]]]]:
    """Rows with their numbers. Each part is of one table, which is the current one meanwhile."""
    lines, rows, after_gap = list[int](), list[Sequence[Any]](), False
    units = tables.columns.options.unit_rows
    below = itertools.chain(itertools.islice(_rows(table.sheet), table.first_row, None), [[]])
    above: list[Any] = []
    for line, (row, following) in enumerate(itertools.pairwise(below), start=table.first_row + 1):
        if is_gap := row.count("") == len(row):
            pass
        elif _is_words(row) and tables.is_header(names := _texts(row), _texts(following), after_gap=after_gap):
            yield from [(lines, rows)] * bool(rows)
            tables.enter(names)
            lines, rows, units = [], [], tables.columns.options.unit_rows
        elif units and is_unit_row(_texts(row)):
            units -= 1
        else:
            for at in merged.get(line, ()) if above else ():
                # A number that was measured once must not count again for each row.
                row[at] = row[at] if _is_measure(column_names(tables.names)[at], tables.columns) else above[at]
            lines.append(line)
            rows.append(above := row)
            units = 0
            if len(rows) * len(row) >= _CELLS_PER_CHUNK:
                yield lines, rows
                lines, rows = [], []
        after_gap = is_gap
    yield from [(lines, rows)] * bool(rows)


def _all_tables(table: _Table, columns: Columns) -> Tables:
    tables = Tables(columns, columns.options.table, table.header)
    for _ in _parts(table, tables, {}):
        pass
    return tables


def _is_words(row: Sequence[Any]) -> bool:
    return float not in map(type, row) and all(isinstance(cell, str) and not cell[:4].isdigit() for cell in row)


def _is_measure(name: str, columns: Columns) -> bool:
    if not (definition := columns.definition):
        return False
    fields = [field for field in columns.match([name]).fields if definition.fields[field].type in NUMBER_TYPES]
    return any(set(definition.operations_of(field)) - {GROUPBY} for field in fields)


def _rows(sheet: CalamineSheet) -> Iterator[list[Any]]:
    return iter(sheet.iter_rows(preserve_errors=True)) if sheet.start else iter(())


def _find_table(book: CalamineWorkbook, columns: Columns) -> _Table | None:
    sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    names = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    if wanted := columns.options.sheet:
        names = [each.name for each in sheets if folded(each.name) == folded(wanted)]
        if not names:
            raise InputError(f"There is no sheet '{wanted}'. {suggest(wanted, book.sheet_names)}", "Set input.sheet.")
    found, refusals = list[tuple[_Table, bool]](), []
    for name in names:
        try:
            found += filter(None, [_table_in(book.get_sheet_by_name(name, load_merged_cells=False), columns)])
        except InputError as error:
            refusals.append(error)
    tables = [table for table, has_times in found if has_times]
    if len(tables) > 1:
        choices = [f"input.sheet={table.sheet.name}" for table in tables]
        raise AmbiguousError("The workbook is ambiguous: several sheets hold such rows.", ", ".join(names), choices)
    if refusals and not tables:
        raise refusals[0]
    return tables[0] if tables else found[0][0] if found else None


def _table_in(sheet: CalamineSheet, columns: Columns) -> tuple[_Table, bool] | None:
    """Also says whether its rows have times."""
    rows = map(_texts, _rows(sheet))
    if not (head := list(itertools.islice(rows, LINES_ABOVE + ROWS_COMPARED))):
        return None
    check_title_is_short(head, rows)
    at, given = header_row(head, columns), columns.options.columns
    table = _Table(sheet, given or head[at or 0], 0 if at is None else at + 1)
    if given or columns.definition:
        return table, bool(given) or columns.has_time(column_names(table.header))
    return table, any(map(has_time_cell, head[table.first_row :][:ROWS_COMPARED]))


def _texts(row: Sequence[object]) -> list[str]:
    return list(map(_text, row))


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
