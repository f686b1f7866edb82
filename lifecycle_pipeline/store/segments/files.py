"""Segments: immutable Parquet files of raw rows, with columns named by field id."""

import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl
import xxhash

from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.dtypes import dtype_of, instants, time_span
from lifecycle_pipeline.model.errors import DamageError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.raw_rows import Places, RawRows
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.segments import Live, Segment, SegmentFile
from lifecycle_pipeline.store.files import unique_name, write_synced

BATCH = "_batch"
# Below these, packing rows and decoding them with Arrow cost more than they save. Both are slow to import.
# Part of the format: a smaller segment is plain Parquet, packed or not.
SMALL_SEGMENT = 2000
_FEW_CELLS = 200_000
# Below this, rows that are written only `briefly` are not packed either.
_SOON_MERGED = 25_000


def indexed_ids(dataset: Dataset) -> list[str]:
    return [dataset.columns[name].id for name in dataset.definition.indexed_fields]


def partials_folder(segment: Segment) -> Path:
    """Where workers leave their states. Clean-up empties it."""
    return segment.folder.with_name("partials")


def segment_content(
    dataset: Dataset, rows: pl.DataFrame, *, tightly: bool, briefly: bool = False
) -> tuple[memoryview, Places, Mapping[str, object]]:
    """The file's bytes, the decimals of its packed floats, and its index."""
    indexed = indexed_ids(dataset)
    if rows.height < (_SOON_MERGED if briefly else SMALL_SEGMENT):
        buffer = io.BytesIO()
        rows.write_parquet(buffer, compression="zstd", compression_level=9 if tightly else 1, statistics=False)
        return buffer.getbuffer(), {}, dict.fromkeys(indexed)
    from lifecycle_pipeline.store.segments.packing import pack
    from lifecycle_pipeline.store.segments.tight_packing import pack_tightly

    if tightly:
        series = dict.fromkeys(column.id for column in (*dataset.identity, *dataset.layout("all").keys))
        packed, content = pack_tightly(rows, sorted(series, key=lambda name: name not in indexed), dataset.time.id)
    else:
        content = (packed := pack(rows, indexed)).parquet()
    return content, packed.places, {name: packed.listed(name) for name in indexed}


def write_segment(
    folder: Path, dataset: Dataset, rows: pl.DataFrame, *, tightly: bool = False, briefly: bool = False
) -> SegmentFile:
    """Writes at least one row. The file counts for nothing until its folder is synced and the ledger lists it."""
    name, (content, places, index) = unique_name(), segment_content(dataset, rows, tightly=tightly, briefly=briefly)
    write_synced(folder / name, content)
    earliest, latest = time_span(rows, dataset.time)
    columns = json.dumps({name: places.get(name) for name in rows.columns}, sort_keys=True)
    checksum = xxhash.xxh3_64_hexdigest(content)
    return SegmentFile(name, rows.height, len(content), checksum, columns, json.dumps(index), earliest, latest, tightly)


def checked_content(segment: Segment) -> bytes:
    path, advice = (
        segment.folder / segment.file,
        ("Put the file back from a backup; ", Action("verify"), " checks the rest."),
    )
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise DamageError(f"The segment {path} ({segment.rows:,} rows) is missing.", advice) from None
    if xxhash.xxh3_64_hexdigest(content) != segment.checksum:
        raise DamageError(f"The segment {path} ({segment.rows:,} rows) does not match its checksum.", advice)
    return content


def read_segment(
    segment: Segment,
    time: Column,
    columns: Sequence[Column],
    start: int = EARLIEST,
    end: int = LATEST,
    *,
    look_up: bool = False,
) -> RawRows:
    """The live rows from `start` up to `end`, with each row's batch in `_batch`.

    A `look_up` will keep few of the rows, so they are decoded only once its filter is known.
    """
    stored, content = segment.stored_columns, checked_content(segment)
    names = [name for name in dict.fromkeys([time.id, *(column.id for column in columns), BATCH]) if name in stored]
    if segment.is_packed and segment.rows >= SMALL_SEGMENT:
        frame = _unpacked(content, names).lazy()
    elif look_up or segment.rows * len(names) < _FEW_CELLS:
        frame = pl.scan_parquet(content).select(names)
    else:
        frame = _decoded(content, names).lazy()
    frame = frame.cast({column.id: pl.Int64 for column in columns if column.type == "integer" and column.id in stored})
    start = max(start, segment.live_from)
    if start > segment.earliest:
        frame = frame.filter(instants(time) >= start)
    if end <= segment.latest:
        frame = frame.filter(instants(time) < end)
    # A column that is absent was added later, or had no values.
    absent = [pl.lit(None, dtype_of(column)).alias(column.id) for column in columns if column.id not in stored]
    batch = pl.lit(segment.first_batch, pl.Int64) + (pl.col(BATCH) if BATCH in stored else 0)
    places = {name: count for name, count in stored.items() if count is not None}
    earliest = max(start, segment.earliest)
    frame = frame.with_columns(*absent, batch.alias(BATCH))
    return RawRows(frame, earliest, max(earliest, min(end - 1, segment.latest)), places)


def _unpacked(content: bytes, names: list[str]) -> pl.DataFrame:
    import pyarrow.parquet

    from lifecycle_pipeline.store.segments.tight_packing import unpack

    return unpack(pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content), pre_buffer=False), names)


def _decoded(content: bytes, names: list[str]) -> pl.DataFrame:
    """Arrow decodes packed numbers seven times as fast as Polars."""
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content), pre_buffer=False)
    # Arrow would hold free text a second time.
    texts = [each.name for each in file.schema_arrow if each.name in names and each.type == pyarrow.large_string()]
    others = pl.DataFrame(file.read([name for name in names if name not in texts], use_threads=False))
    return others.hstack(pl.read_parquet(content, columns=texts)) if texts else others


def remainder(segment: Segment, time: Column, cutoff: int) -> Live:
    """The earliest time and the number of the rows that stay live when those before the cutoff leave."""
    if segment.latest < cutoff:
        return Live(segment.latest + 1, 0)
    if cutoff <= segment.live_from:
        return Live(segment.live_from, segment.live_rows)
    staying = read_segment(segment, time, [], cutoff).frame
    return Live(*staying.select(instants(time).min(), pl.len()).collect(engine="in-memory").row(0))
