"""Reading bytes as a dataset's rows, with no store."""

import io
import zipfile
from contextlib import ExitStack
from dataclasses import dataclass

import polars as pl
import xlsxwriter

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.content import open_content
from lifecycle_pipeline.reading.conversion import Conversion
from lifecycle_pipeline.reading.formats import decoding, reader_for


@dataclass
class Read:
    rows: list
    rejected: list  # (line, reason)


def read(content, fields=None, zone="UTC", **options):
    """A field is given by its type, or in full. The time field is `t`, and comes first in each row."""
    fields = {"t": "datetime"} | ({"v": "float"} if fields is None else fields)
    fields = {name: {"type": field} if isinstance(field, str) else field for name, field in fields.items()}
    definition = DatasetDefinition(time_field="t", timezone=zone, fields=fields, input=options)
    numbers = {name: number for number, name in enumerate(fields, start=1)}
    dataset = Dataset(1, "d", definition, (), {}, numbers, len(numbers), False)
    file, found = io.BytesIO(content.encode() if isinstance(content, str) else content), Read([], [])
    with ExitStack() as stack, decoding():
        opened = open_content(file, "rows", definition.input.encoding, stack, None)
        for typed in Conversion(dataset, reader_for(opened, Columns(definition.input, definition))):
            found.rows += [
                tuple(map(row.get, (c.id for c in dataset.columns.values()))) for row in typed.rows.to_dicts()
            ]
            found.rejected += typed.rejected["line", "reason"].rows()
    found.rejected.sort()
    return found


def column(cells, field, delimiter="\t", **options):
    """The values of one column, and the reasons for those that were rejected."""
    found = read(
        f"t{delimiter}v\n" + "".join(f"2024-01-01{delimiter}{cell}\n" for cell in cells), {"v": field}, **options
    )
    return [row[1] for row in found.rows], [reason for _, reason in found.rejected]


def parquet(**columns):
    pl.DataFrame(columns).write_parquet(file := io.BytesIO())
    return file.getvalue()


def workbook(**sheets):
    """A sheet is its rows, which start in column B, or a function that writes it."""
    with xlsxwriter.Workbook(file := io.BytesIO(), {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(() if callable(rows) else rows):
                sheet.write_row(number, 1, row)
            if callable(rows):
                rows(sheet)
    return file.getvalue()


def zipped(**files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()
