"""Rows that come typed."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl
import xxhash

from lifecycle_pipeline.reading.chunk import Chunk, Reader, numbered
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.limits import check_columns

CELLS_PER_CHUNK = 2_000_000
_TEXT = (pl.String, pl.Categorical, pl.Enum, pl.Binary)


def as_text(values: pl.Series) -> pl.Series:
    """Under a plain name, as Polars takes names such as * and ^a$ for patterns."""
    values, dtype = values.alias("cell"), values.dtype
    if dtype == pl.String:
        return values
    if dtype.is_nested():
        encoded = values.to_frame("v").select(
            pl.when(pl.col("v").is_not_null()).then(pl.struct("v").struct.json_encode())
        )
        return encoded.to_series().str.slice(len('{"v":')).str.head(-1)
    if dtype.is_float():
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if dtype == pl.Duration:
        return values.dt.to_string("iso")
    if isinstance(dtype, pl.Datetime) or dtype == pl.Time:
        # A placeholder far outside the calendar has no text.
        printable = values.to_physical().abs() < {"ms": 2**47, "us": 2**57}.get(
            getattr(dtype, "time_unit", ""), 2**63 - 1
        )
        return values.set(~printable.fill_null(True), None).dt.to_string("iso")
    if dtype == pl.Binary:
        with suppress(pl.exceptions.ComputeError):
            return values.cast(pl.String)
        return values.map_elements(text_or_hex, pl.String)
    return values.cast(pl.String, strict=False)


def text_or_hex(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()


def as_json(rows: pl.DataFrame) -> pl.Series:
    """As text inside JSON, every value comes back exactly as it was."""
    texts = pl.DataFrame([as_text(values).alias(values.name) for values in rows.iter_columns()])
    return texts.to_struct("row").struct.json_encode()


def frame_hash(frame: pl.DataFrame) -> str:
    """Of the names and values alone, so that it outlasts versions of Polars and the frame's arrangement in memory."""
    digest = xxhash.xxh3_128(repr(frame.columns).encode())
    for part in frame.iter_slices(CELLS_PER_CHUNK // max(1, frame.width)):
        for values in (column.alias("cell") for column in part.iter_columns()):
            # Each call into Polars costs a small frame more than its rows do.
            digest.update(values.is_null().to_numpy().tobytes() if values.has_nulls() else bytes(len(values)))
            present = values.drop_nulls() if values.has_nulls() else values
            if values.dtype.is_float() or values.dtype.is_temporal() or values.dtype == pl.Int64:
                digest.update((present.to_physical() if values.dtype.is_temporal() else present).to_numpy().tobytes())
            else:
                text = as_text(present)
                digest.update(text.str.len_bytes().to_numpy().tobytes() + text.str.join("").item().encode())
    return digest.hexdigest()


@dataclass
class FrameReader(Reader):
    frame: pl.DataFrame
    typed = True

    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        check_columns(self.frame.width)
        return chunks_of(self.frame.iter_slices(CELLS_PER_CHUNK // max(1, self.frame.width)), columns)


def chunks_of(parts: Iterable[pl.DataFrame], columns: Columns) -> Iterator[Chunk]:
    """Columns go by name, and the fields of a struct by their path."""
    line = 1
    for part in parts:
        cells = pl.DataFrame([leaf for values in part.iter_columns() for leaf in _leaves(values, columns)])
        yield replace(chunk_of(cells, numbered(line, cells.height)), is_text=lambda values: values.dtype in _TEXT)
        line += cells.height


def chunk_of(cells: pl.DataFrame, lines: pl.Series) -> Chunk:
    return Chunk(cells, lines, lambda positions: as_json(cells[positions]))


def _leaves(values: pl.Series, columns: Columns) -> Iterator[pl.Series]:
    if isinstance(values.dtype, pl.Struct) and not columns.takes_whole(values.name):
        for inner in values.struct.unnest().iter_columns():
            yield from _leaves(inner.alias(f"{values.name}.{inner.name}"), columns)
    else:
        yield values
