"""Parquet, a few row groups at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from lifecycle_pipeline.reading.chunk import Chunk, IncompleteError, Reader
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.content import Content
from lifecycle_pipeline.reading.frames import CELLS_PER_CHUNK, chunks_of
from lifecycle_pipeline.reading.limits import check_columns

_MOST_CELLS_IN_A_GROUP = 20_000_000
_MOST_COLUMN_CHUNKS = 40_000
_SAMPLE_ROWS = 20_000


@dataclass
class ParquetReader(Reader):
    content: Content
    typed = True

    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        names = self._scan().collect_schema().names()
        check_columns(len(names))
        small = self._scan().select(pl.len()).collect().item() * len(names) <= CELLS_PER_CHUNK
        return chunks_of([self._scan().collect()] if small else self._parts(columns, len(names)), columns)

    def _scan(self) -> pl.LazyFrame:
        """A scan maps the file into memory for as long as it lives, so each part gets its own."""
        self.content.file.seek(0)
        return pl.scan_parquet(self.content.file, hive_partitioning=False)

    def _parts(self, columns: Columns, width: int) -> Iterator[pl.DataFrame]:
        import pyarrow
        import pyarrow.parquet

        keys = self._repeating_keys(columns)
        self.category_fields = set(keys.values())
        try:
            file = pyarrow.parquet.ParquetFile(
                self.content.file, read_dictionary=list(keys), pre_buffer=False, buffer_size=1 << 20
            )
            groups = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
            if max(groups) * width > _MOST_CELLS_IN_A_GROUP or len(groups) * width > _MOST_COLUMN_CHUNKS:
                # Polars is faster, but holds a whole row group at once, and reads the list of them for each part.
                yield from map(pl.DataFrame, file.iter_batches(CELLS_PER_CHUNK // width))
                return
        except (pyarrow.ArrowException, OSError) as error:
            raise IncompleteError(f"It cannot be decoded: {str(error).splitlines()[0]}.") from None
        start = rows = 0
        for number, size in enumerate(groups, start=1):
            rows += size
            if rows * width >= 2 * CELLS_PER_CHUNK or number == len(groups):
                yield self._scan().slice(start, rows).cast(dict.fromkeys(keys, pl.Categorical)).collect()
                start, rows = start + rows, 0

    def _repeating_keys(self, columns: Columns) -> dict[str, str]:
        """Segments store these as categories. The file's own dictionaries give them almost for nothing."""
        schema = self._scan().collect_schema()
        keys = {
            name: field
            for name, field in columns.plain_keys(schema).items()
            if schema[name] == pl.String and name[0] not in "*^"
        }
        sample = self._scan().head(_SAMPLE_ROWS).select(pl.selectors.by_name(*keys)).collect()
        return {name: keys[name] for name in sample.columns if sample[name].n_unique() < sample.height / 2}
