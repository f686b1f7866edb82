"""Rejected rows, from their text."""

import io
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from lifecycle_pipeline.model.input import Overlap
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.chunk import Chunk, Context, Reader, RejectKind, rejects
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.delimited import DelimitedReader
from lifecycle_pipeline.reading.json_lines import JsonLinesReader
from lifecycle_pipeline.reading.parsers import ParsedReader
from lifecycle_pipeline.reading.text import Text


class RejectedRowsReader(Reader):
    """Makes a file of each table's rows, and reads it under their original line numbers."""

    in_order = False

    def __init__(self, rows: pl.DataFrame, header: str, dataset: Dataset, overlap: Overlap | None) -> None:
        """`header` is that of the reader which rejected them."""
        options, self.context = dataset.definition.input, Context.parse(header)
        # The definition is not what is wrong with these.
        final = [RejectKind.CUT_SHORT, RejectKind.ENCODING, RejectKind.NO_OBJECT, RejectKind.MALFORMED]
        final += [RejectKind.NOT_COMPARABLE] * ((overlap or options.overlap) != "keep")
        stays = rows["kind"].cast(pl.String).is_in(final).fill_null(False)
        staying, rows = rows.filter(stays), rows.filter(~stays)
        self._staying = rejects(staying["line"], staying["text"], staying["reason"], kind=staying["kind"])
        starts, headers = zip(*sorted((self.context.headers or {0: ""}).items()), strict=True)
        at = pl.Series(starts[1:], dtype=pl.Int64).search_sorted(rows["line"], "right")
        self._rows = rows.with_columns(header=pl.Series(headers).gather(at))
        is_json = not any(headers) and (
            not (options.parser or options.columns) or rows["text"].str.starts_with('{"').all()
        )
        self._format = JsonLinesReader if is_json else ParsedReader if options.parser else DelimitedReader
        self.untyped, self.only_text = self._format.untyped, self._format.only_text

    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        for (header,), rows in self._rows.group_by("header", maintain_order=True):
            texts = pl.concat([pl.Series([header] if header else [], dtype=pl.String), rows["text"]])
            heights = texts.str.count_matches("\n", literal=True).cast(pl.Int64) + 1
            lines = pl.DataFrame({"start": (heights.cum_sum() - heights + 1).tail(rows.height), "line": rows["line"]})
            content = (texts + "\n").str.join("").item().encode()
            text = Text(io.BytesIO(content), len(content))
            reader = DelimitedReader(text, is_chosen=True) if self._format is DelimitedReader else self._format(text)
            for chunk in reader.chunks(columns):
                self.may_group_by_points = reader.may_group_by_points
                unreadable = chunk.unreadable.with_columns(_original(chunk.unreadable["line"], lines))
                unneeded = {name for name in self.context.steering if not columns.declares(name)}
                cells = chunk.cells[[name for name in chunk.cells.columns if name not in unneeded]]
                yield replace(
                    chunk,
                    cells=cells if unneeded else chunk.cells,
                    lines=_original(chunk.lines, lines),
                    unreadable=unreadable,
                )
        yield Chunk(pl.DataFrame(), self._staying["line"].clear(), lambda rows: rows, self._staying)


def _original(lines: pl.Series, rows: pl.DataFrame) -> pl.Series:
    return rows["line"].gather(rows["start"].search_sorted(lines, side="right").cast(pl.Int64) - 1)
