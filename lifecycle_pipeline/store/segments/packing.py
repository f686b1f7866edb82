"""Arranges a large segment's rows to be small on disk and quick to aggregate. No value changes, but -0.0 to 0.0."""

from dataclasses import dataclass
from functools import reduce
from typing import cast

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

_SAMPLE_ROWS = 512
_PROBED_VALUES = 64
# For up to six decimal places.
_POWERS = 10.0 ** np.arange(7)[:, np.newaxis]
_BLOCK = 131_072
_MOST_LISTED_VALUES = 1000
_PAGE_ROWS = 20_000
# Free text is slow to move about, unless it fits the processor's cache.
_STRETCH_WITH_TEXT = 32_768


@dataclass(frozen=True)
class Packed:
    columns: dict[str, pa.Array]
    places: dict[str, int]  # of the floats that are held as whole numbers

    def listed(self, name: str) -> list[str | None] | None:
        """A text field's values, where they are few. A look-up then knows which segments to open."""
        stored = self.columns.get(name)
        if not isinstance(stored, pa.DictionaryArray) or len(stored.dictionary) > _MOST_LISTED_VALUES:
            return None
        return [*([None] if stored.null_count else []), *sorted(stored.dictionary.to_pylist())]

    def parquet(self) -> memoryview:
        """Numbers go byte by byte, so that only the bytes that repeat are compressed. That is thrice as fast."""
        fields = [
            pa.field(name, stored.type, nullable=bool(stored.null_count)) for name, stored in self.columns.items()
        ]
        table = pa.table(self.columns, pa.schema(fields))
        # A buffer that grows is copied. At worst Parquet widens an Int16, and compression adds a little.
        room = pa.allocate_buffer(table.nbytes * 21 // 20 + (3 * table.num_rows + 8192) * table.num_columns)
        output = pa.FixedSizeBufferWriter(room)
        numbers = [each.name for each in fields if pa.types.is_primitive(each.type) and each.type.bit_width > 1]
        pq.write_table(
            table,
            output,
            row_group_size=table.num_rows,
            use_dictionary=[each.name for each in fields if pa.types.is_dictionary(each.type)],
            column_encoding=dict.fromkeys(numbers, "BYTE_STREAM_SPLIT"),
            compression=dict.fromkeys(self.columns, "zstd") | dict.fromkeys(numbers, "lz4"),
            dictionary_pagesize_limit=room.size,
            write_statistics=False,
            write_batch_size=_PAGE_ROWS,
        )
        return memoryview(room)[: output.tell()]


def pack(rows: pl.DataFrame, indexed: list[str]) -> Packed:
    rows = rows.with_columns(each.cast(pl.Categorical) for each in rows if each.dtype == pl.String and repeats(each))
    # Text that hardly repeats would only scatter the rows.
    keys = [rows[name] for name in indexed if rows.schema.get(name, pl.String) != pl.String]
    order = _clustering(keys, _STRETCH_WITH_TEXT if pl.String in rows.dtypes else rows.height)

    def in_order(values: pa.Array) -> pa.Array:
        return values if order is None else pc.take(values, order, boundscheck=False)

    packed = Packed({}, {})
    for values in rows:
        if values.dtype == pl.Float64 and (scaled := _as_whole_numbers(values)):
            stored, packed.places[values.name] = in_order(scaled[0]), scaled[1]
        elif values.dtype == pl.Categorical:
            stored = as_dictionary(in_order(values.to_physical().to_arrow()), values.dtype)
        else:
            stored = in_order((_narrowed(values) if values.dtype == pl.Int64 else values).to_arrow())
        packed.columns[values.name] = stored
    return packed


def _clustering(keys: list[pl.Series], stretch: int) -> pa.Array | None:
    """Brings the rows of each stretch that have equal keys together, in their order of arrival, as far as is cheap."""
    if not keys:
        return None
    first, *rest = (
        (values.to_physical() if values.dtype == pl.Categorical else values.hash())
        .fill_null(0)
        .to_numpy()
        .astype(np.uint16)
        for values in keys
    )
    # Sixteen bits sort in linear time. The first key takes the high ones that it needs; the others share the rest.
    first -= first.min()
    low_bits = min(15, max(4, 16 - int(first.max()).bit_length())) if rest else 0
    others = reduce(lambda mixed, codes: mixed * np.uint16(31) + codes, rest, np.zeros_like(first))
    clusters, order = first << low_bits | others & np.uint16((1 << low_bits) - 1), np.empty(len(first), np.uint32)
    for start in range(0, len(order), stretch):
        within = np.argsort(clusters[start : start + stretch], kind="stable")
        np.add(within, start, out=order[start : start + stretch], casting="unsafe")
    return as_arrow(order)


def repeats(values: pl.Series) -> bool:
    sample = values.sample(_SAMPLE_ROWS, seed=0)
    return sample.n_unique() < 0.97 * len(sample)


def as_dictionary(codes: pa.Array, dtype: pl.DataType) -> pa.Array:
    """Of these values only: Polars shares its categories between all frames, those of other datasets too."""
    runs = pc.run_end_encode(codes)
    encoded = pc.dictionary_encode(runs.values)
    texts = pl.Series(encoded.dictionary).cat.to(dtype).cast(pl.String)
    # Arrow's plainer from_arrays imports pandas.
    kind, children = pa.run_end_encoded(pa.int32(), pa.int32()), [runs.run_ends, encoded.indices]
    indices = pc.run_end_decode(pa.Array.from_buffers(kind, len(codes), [None], children=children))
    return pa.DictionaryArray.from_arrays(indices, texts.to_arrow(), safe=False)


def as_arrow(numbers: NDArray[np.generic], missing: pl.Series | None = None) -> pa.Array:
    """By way of Polars, as Arrow would import pandas for it."""
    values = pl.Series(numbers)
    return (values if missing is None else values.set(missing, None)).to_arrow()


def _narrowed(values: pl.Series) -> pl.Series:
    fits = -(2**31) <= cast(int, values.min() or 0) <= cast(int, values.max() or 0) < 2**31
    return values.cast(pl.Int32, wrap_numerical=True) if fits else values


def _as_whole_numbers(values: pl.Series) -> tuple[pa.Array, int] | None:
    """Measurements mostly have few decimals, and whole numbers take a quarter of the room of floats."""
    chunks = [(chunk.fill_null(0) if chunk.has_nulls() else chunk).to_numpy() for chunk in values.get_chunks()]
    # Block by block, so that the steps stay in the processor's cache.
    blocks = [chunk[start : start + _BLOCK] for chunk in chunks for start in range(0, len(chunk), _BLOCK)]
    sample = blocks[0][:: len(blocks[0]) // _PROBED_VALUES + 1]
    with np.errstate(all="ignore"):
        possible = (np.rint(sample * _POWERS) / _POWERS == sample).all(axis=1)
    for places in np.flatnonzero(possible).tolist():
        for dtype in ("int16", "int32"):
            if (whole := _scaled(blocks, places, dtype)) is not None:
                return as_arrow(whole, values.is_null() if values.has_nulls() else None), places
    return None


def _scaled(blocks: list[NDArray[np.float64]], places: int, dtype: str) -> NDArray[np.int32] | None:
    """None unless every value comes back exactly."""
    whole, scratch, done = np.empty(sum(map(len, blocks)), dtype), np.empty(max(map(len, blocks))), 0
    with np.errstate(all="ignore"):
        for block in blocks:
            packed, work = whole[done : done + len(block)], scratch[: len(block)]
            packed[:] = np.rint(np.multiply(block, 10.0**places, out=work), out=work)
            work[:] = packed
            if not (np.divide(work, 10.0**places, out=work) == block).all():
                return None
            done += len(block)
    return whole
