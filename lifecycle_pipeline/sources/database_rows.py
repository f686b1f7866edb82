"""A table's new rows, as the collector reads them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from lifecycle_pipeline.reading.chunk import Chunk
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.frames import CELLS_PER_CHUNK, FrameReader, as_json, as_text, chunks_of
from lifecycle_pipeline.reading.limits import check_columns
from lifecycle_pipeline.sources.fitting import check_fit
from lifecycle_pipeline.sources.sql_dialects import UNFIT


@dataclass
class TableRows(FrameReader):
    delivered: list[str]
    # The columns by which a person finds a rejected row in the table.
    naming: list[str]

    def __len__(self) -> int:
        return self.frame.height

    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        check_columns(len(self.delivered))
        parts = [each for rows in self._by_fit() for each in rows.iter_slices(CELLS_PER_CHUNK // self.frame.width)]
        for part, chunk in zip(parts, chunks_of((each[self.delivered] for each in parts), columns), strict=True):
            check_fit(chunk, self, columns)
            yield replace(chunk, key=partial(_keys, part[self.naming]))

    def _by_fit(self) -> list[pl.DataFrame]:
        """Rows with an unfit value come apart, with that column as text. Only a text field takes it."""
        rows = self.frame
        if not (unfit := [name for name in rows.columns if UNFIT + name in rows]):
            return [rows]
        is_unfit = pl.select(pl.any_horizontal(rows[UNFIT + name].is_not_null() for name in unfit)).to_series()
        odd = rows.filter(is_unfit)
        texts = [odd[UNFIT + name].alias("cell").fill_null(as_text(odd[name])).alias(name) for name in unfit]
        return [rows.filter(~is_unfit), odd.with_columns(texts)]


def _keys(naming: pl.DataFrame, positions: pl.Series) -> pl.Series:
    return as_json(naming[positions])
