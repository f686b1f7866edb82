"""Frames as CSV, JSON or Parquet, written piece by piece. The command line and HTTP share this."""

import io
import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Literal

import polars as pl
import polars.selectors as cs

from lifecycle_pipeline.engine import local_times
from lifecycle_pipeline.store.parallel import in_parallel

FileFormat = Literal["csv", "json", "parquet"]
TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.fZ"
_JSON_CELLS = 500_000
_FORMULA_START = r"^[=+\-@\t\r]"


def encode(frames: Iterable[pl.DataFrame], file_format: FileFormat, zone: str = "UTC") -> Iterator[bytes]:
    """`frames` holds at least one frame, which may be empty, so that the columns are known. Times are in `zone`."""
    if zone != "UTC":
        in_zone = local_times.labelled if file_format == "parquet" else local_times.spelled
        frames = (in_zone(frame, zone) for frame in frames)
    return {"csv": _csv, "json": _json, "parquet": _parquet}[file_format](frames)


def as_text(frame: pl.DataFrame) -> pl.DataFrame:
    """Spells out what flat formats have no type for. Numbers and booleans stay as they are."""
    return pl.DataFrame([_spelled(values, nested=True) for values in frame.iter_columns()])


def _spelled(values: pl.Series, *, nested: bool) -> pl.Series:
    # Most methods of a series look it up by its name, and read ^...$ as a pattern.
    plain = values.rename("v")
    if values.dtype == pl.Datetime:
        return plain.dt.to_string(TIME_FORMAT).rename(values.name)
    if values.dtype == pl.Binary:
        return plain.bin.encode("hex").rename(values.name)
    if nested and values.dtype.is_nested():
        wrapped = plain.to_frame().select(pl.struct("v").struct.json_encode()).to_series()
        return wrapped.str.slice(5).str.strip_suffix("}").rename(values.name)
    return values


def decimal_text(values: pl.Series) -> pl.Series:
    """Exact, and without the zeros that only pad the scale."""
    return values.rename("v").cast(pl.String).str.replace(r"(\.\d*?[1-9])0+$|\.0+$", "${1}").rename(values.name)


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
    pieces = (piece for frame in frames for piece in frame.iter_slices(max(1, _JSON_CELLS // max(1, frame.width))))
    for objects in in_parallel(_json_objects, pieces):
        yield opening + objects
        opening = b",\n"
    yield b"[]\n" if opening == b"[" else b"]\n"


def _json_objects(frame: pl.DataFrame) -> bytes:
    # Polars writes decimals as strings. To have exact numbers, the columns between them are encoded apart.
    members: list[pl.Series] = []
    for is_decimal, columns in groupby(frame, lambda values: values.dtype.is_decimal()):
        if is_decimal:
            members += (
                f"{json.dumps(each.name)}:" + decimal_text(each).rename("v").fill_null("null") for each in columns
            )
        else:
            spelled = pl.DataFrame([_spelled(values, nested=False) for values in columns])
            members.append(spelled.to_struct("v").struct.json_encode().str.strip_prefix("{").str.strip_suffix("}"))
    objects = pl.concat_str(members, separator=",").str.join("},\n{").cast(pl.Binary)
    return b"{%b}" % pl.select(objects).item()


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

    tables, pipe = (frame.to_arrow() for frame in frames), _Pipe()
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(pipe, first.schema, compression="zstd") as writer, ThreadPoolExecutor(1) as pool:
        # Arrow writes on one core, so the next piece is made meanwhile.
        writing = pool.submit(writer.write_table, first)
        for table in tables:
            writing.result()
            written, writing = pipe.drain(), pool.submit(writer.write_table, table)
            yield written
        writing.result()
    yield pipe.drain()
