"""Telling a definition that does not suit a source from rows that are bad."""

import re

import polars as pl

from lifecycle_pipeline.model.errors import InputError, suggest
from lifecycle_pipeline.reading.chunk import Chunk, Reader
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.conversion import UnknownColumnsError
from lifecycle_pipeline.reading.times import read_times

_DAY_AND_MONTH = re.compile(r"^(%-?[dm])(\W*)(%-?[dm])")


def check_fit(chunk: Chunk, reader: Reader, columns: Columns) -> None:
    """Refuses what would reject every row, or misread some. The source offers them again once that is mended."""
    cells, definition = chunk.cells, columns.definition
    match = columns.match(cells.columns)
    if definition and not columns.has_time(cells.columns):
        wanted = columns.sources[definition.time_field][0]
        raise InputError(
            f"There is no column '{wanted}' for the time field. {suggest(wanted, cells.columns)}",
            "Name its column with 'from' on the field.",
        )
    if match.unknown and columns.options.unknown_fields in (None, "refuse"):
        raise UnknownColumnsError(cells[list(match.unknown)], chunk, reader, columns.unfilled(match.fields))
    for name, field in definition.fields.items() if definition else ():
        if field.format and len(sources := match.fields.get(name, ())) == 1 and cells[sources[0]].dtype == pl.String:
            _check_day_and_month(name, cells[sources[0]], field.format, columns)


def _check_day_and_month(field: str, texts: pl.Series, given: str, columns: Columns) -> None:
    """With the two swapped, only the days after the 12th are rejected. The rest would be stored under wrong dates."""
    if (swapped := _DAY_AND_MONTH.sub(r"\3\2\1", given)) == given:
        return

    def are_read(pattern: str) -> pl.Series:
        return read_times(texts.alias("cell"), pattern, lambda found, _: next(iter(found)), ()).values.is_not_null()

    if (by_given := are_read(given)).all() or (by_given & ~(by_swapped := are_read(swapped))).any():
        return
    if columns.options.are_too_many(failing := int((by_swapped & ~by_given).sum()), len(texts)):
        raise InputError(
            f"{failing:,} values of '{field}' do not suit the format {given}, and all suit {swapped}.",
            "Correct the format. If it is right, raise input.max_rejected.",
        )
