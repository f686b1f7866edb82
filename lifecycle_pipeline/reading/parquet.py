"""Parquet, a part at a time. Arrow reads it: Polars checks no checksums, and misreads or refuses several types."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading.chunk import Chunk, IncompleteError, Reader
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.content import Content
from lifecycle_pipeline.reading.frames import CELLS_PER_CHUNK, chunks_of
from lifecycle_pipeline.reading.limits import check_columns

_SAMPLE_ROWS = 20_000


@dataclass
class ParquetReader(Reader):
    content: Content
    typed = True

    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        return chunks_of(self._parts(columns), columns)

    def _parts(self, columns: Columns) -> Iterator[pl.DataFrame]:
        try:
            file = self._opened()
            check_columns(width := len(file.schema_arrow))
            in_utc = {column.path for column in file.schema if _is_in_utc(column)}
            if file.metadata.num_rows * width > CELLS_PER_CHUNK and (keys := _repeating_keys(file, columns)):
                file, self.category_fields = self._opened(file.metadata, list(keys)), set(keys.values())
            parts = file.iter_batches(max(1, 2 * CELLS_PER_CHUNK // max(1, width)))
            for part in parts if file.metadata.num_rows else file.schema_arrow.empty_table().to_batches():
                names = part.schema.names
                yield pl.DataFrame(
                    pa.table([_plain(*each, in_utc) for each in zip(part.columns, names, strict=True)], names)
                )
        except pa.ArrowNotImplementedError as error:
            raise InputError(f"It uses a part of Parquet that cannot be read: {error}.", "Write it anew.") from None
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise IncompleteError(f"It cannot be decoded: {str(error).splitlines()[0]}.") from None

    def _opened(self, metadata: object = None, dictionaries: list[str] | None = None) -> pq.ParquetFile:
        return pq.ParquetFile(
            self.content.file,
            metadata=metadata,
            read_dictionary=dictionaries,
            pre_buffer=False,
            buffer_size=1 << 20,
            # In nanoseconds, the years outside 1677 to 2262 would wrap around.
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        )


def _is_in_utc(column: pq.ColumnSchema) -> bool:
    """Old writers name no zone, and mean UTC."""
    return bool(column.physical_type == "INT96" or json.loads(column.logical_type.to_json()).get("isAdjustedToUTC"))


def _repeating_keys(file: pq.ParquetFile, columns: Columns) -> dict[str, str]:
    """Segments store these as categories. The file's own dictionaries give them almost for nothing."""
    texts = [each.name for each in file.schema_arrow if each.type in (pa.string(), pa.large_string(), pa.string_view())]
    keys = {name: field for name, field in columns.plain_keys(file.schema_arrow.names).items() if name in texts}
    if not keys or columns.options.missing:
        return {}
    sample = next(file.iter_batches(_SAMPLE_ROWS, columns=list(keys)))
    return {name: field for name, field in keys.items() if pl.Series(sample[name]).n_unique() < len(sample) / 2}


def _plain(values: pa.Array, path: str, in_utc: set[str]) -> pa.Array:
    kind = values.type
    if pa.types.is_timestamp(kind) and (kind.tz or path in in_utc):
        return values.cast(pa.timestamp(kind.unit, "UTC"))
    if kind == pa.uuid():
        digits = pl.Series(values.storage).bin.encode("hex")
        return digits.str.replace("(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-").to_arrow()
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(values.storage, path, in_utc)
    if pa.types.is_decimal256(kind):
        return values.cast(pa.string())
    if pa.types.is_struct(kind) and kind.num_fields:
        names = [each.name for each in kind]
        inner = [_plain(each, f"{path}.{name}", in_utc) for each, name in zip(values.flatten(), names, strict=True)]
        return pa.StructArray.from_arrays(inner, names, mask=values.is_null())
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        offsets = pa.array(values.offsets.to_numpy())
        return type(values).from_arrays(offsets, _plain(values.values, path, in_utc), mask=values.is_null())
    return values
