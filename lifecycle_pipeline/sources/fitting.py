"""Telling a definition that does not suit a source from rows that are bad."""

from lifecycle_pipeline.model.errors import InputError, suggest
from lifecycle_pipeline.reading.chunk import Chunk, Reader
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.conversion import UnknownColumnsError


def check_fit(chunk: Chunk, reader: Reader, columns: Columns) -> None:
    """Refuses what would reject every row. The source then offers them again, once the definition is mended."""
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
