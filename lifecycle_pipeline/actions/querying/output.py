"""Frames as CSV, JSON or Parquet, written piece by piece. The command line and HTTP share this."""

import io
from collections.abc import Iterable, Iterator
from typing import Literal

import polars as pl
import polars.selectors as cs

FileFormat = Literal["csv", "json", "parquet"]
TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.fZ"
_FORMULA_START = r"^[=+\-@\t\r]"


def encode(frames: Iterable[pl.DataFrame], file_format: FileFormat) -> Iterator[bytes]:
    """`frames` holds at least one frame, which may be empty, so that the columns are known."""
    return {"csv": _csv, "json": _json, "parquet": _parquet}[file_format](frames)


def as_text(frame: pl.DataFrame) -> pl.DataFrame:
    """Spells out what flat formats have no type for. Numbers and booleans stay as they are."""
    return pl.DataFrame([_spelled(values, nested=True) for values in frame.iter_columns()])


def _spelled(values: pl.Series, *, nested: bool) -> pl.Series:
    if values.dtype == pl.Datetime:
        return values.dt.to_string(TIME_FORMAT)
    if values.dtype == pl.Binary:
        return values.bin.encode("hex")
    if nested and values.dtype.is_nested():
        wrapped = values.rename("v").to_frame().select(pl.struct("v").struct.json_encode()).to_series()
        return wrapped.str.slice(5).str.strip_suffix("}").rename(values.name)
    return values


def decimal_text(values: pl.Series) -> pl.Series:
    """Exact, and without the zeros that only pad the scale."""
    return values.cast(pl.String).str.replace(r"(\.\d*?[1-9])0+$|\.0+$", "${1}")


def _csv(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    for index, frame in enumerate(frames):
        names = pl.Series(frame.columns)
        flat = as_text(frame.rename(dict(zip(frame.columns, map(str, range(frame.width)), strict=True))))
        flat = flat.with_columns(_defused((cs.string() | cs.categorical() | cs.enum()).cast(pl.String)))
        flat = flat.with_columns(decimal_text(values) for values in flat.iter_columns() if values.dtype.is_decimal())
        buffer = io.BytesIO()
        if index == 0:
            names.to_frame().select(_defused(pl.all())).transpose().write_csv(buffer, include_header=False)
        flat.write_csv(buffer, include_header=False)
        yield buffer.getvalue()


def _defused(text: pl.Expr) -> pl.Expr:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    return text.str.replace(f"({_FORMULA_START})", "'${1}")


def _json(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    opening = b"["
    for frame in frames:
        if not frame.is_empty():
            yield opening + _json_objects(frame)
            opening = b",\n"
    yield b"[]\n" if opening == b"[" else b"]\n"


def _json_objects(frame: pl.DataFrame) -> bytes:
    # Polars writes decimals as strings. To have exact numbers, each value is encoded alone and the objects joined.
    members = []
    for index, values in enumerate(frame.iter_columns()):
        key = pl.DataFrame({"k": [values.name]}).write_ndjson()[5:-2]
        if values.dtype.is_decimal():
            encoded = pl.lit(decimal_text(values)).fill_null("null")
        else:
            alone = pl.struct(pl.lit(_spelled(values, nested=False)).alias("v"))
            encoded = alone.struct.json_encode().str.slice(5).str.strip_suffix("}")
        members += [pl.lit(f"{', ' if index else '{'}{key}: "), encoded]
    objects = pl.select(pl.concat_str(*members, pl.lit("}")).str.join(",\n").cast(pl.Binary))
    joined: bytes = objects.item()
    return joined


class _Pipe(io.RawIOBase):
    """Collects what a writer has written so far."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self.pieces.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        pieces, self.pieces = self.pieces, []
        return b"".join(pieces)


def _parquet(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    import pyarrow.parquet

    pipe, writer = _Pipe(), None
    for frame in frames:
        table = frame.to_arrow()
        writer = writer or pyarrow.parquet.ParquetWriter(pipe, table.schema, compression="zstd")
        writer.write_table(table)
        yield pipe.drain()
    if writer:
        writer.close()
    yield pipe.drain()
