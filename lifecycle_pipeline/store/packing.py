"""Arranges a segment's rows so that they are small on disk and quick to aggregate. No value changes."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

import polars as pl

from lifecycle_pipeline.model.resolved import Dataset

# NumPy is slow to import, and small batches do without it.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_SAMPLE_ROWS = 512
_MOST_PLACES = 6
_BLOCK = 131_072
_MOST_LISTED_VALUES = 1000
# Below this, arranging rows costs more than it saves.
SMALL_SEGMENT = 2000


def pack(rows: pl.DataFrame, dataset: Dataset) -> tuple[pl.DataFrame, dict[str, int]]:
    """The frame to store, and the decimal places of the floats that it holds as whole numbers."""
    if rows.height < SMALL_SEGMENT:
        return rows, {}
    columns, places = [], {}
    for values in rows.iter_columns():
        if values.dtype == pl.Float64 and (whole := _as_whole_numbers(values)):
            values, places[values.name] = whole
        elif values.dtype == pl.String and _repeats(values):
            values = values.cast(pl.Categorical)
        columns.append(values)
    return _clustered(pl.DataFrame(columns), dataset), places


def indexed_ids(dataset: Dataset) -> list[str]:
    return [dataset.columns[name].id for name in dataset.definition.indexed_fields]


def index_of(packed: pl.DataFrame, dataset: Dataset) -> dict[str, list[str | None] | None]:
    """The values of each indexed text field, where they are few. A look-up then knows which segments to open."""
    index: dict[str, list[str | None] | None] = dict.fromkeys(indexed_ids(dataset))
    for name in index:
        if packed.schema.get(name) == pl.Categorical:
            # The rows are clustered, so few of them differ from the one before.
            codes = packed[name].to_physical()
            values = packed[name].filter(codes.ne_missing(codes.shift())).append(packed[name].head(1)).unique()
            index[name] = values.cast(pl.String).sort().to_list() if len(values) <= _MOST_LISTED_VALUES else None
    return index


def _repeats(values: pl.Series) -> bool:
    sample = values.sample(_SAMPLE_ROWS, seed=0)
    return sample.n_unique() < 0.97 * len(sample)


def _as_whole_numbers(values: pl.Series) -> tuple[pl.Series, int] | None:
    """Measurements mostly have few decimals, and Parquet packs whole numbers far better than floats."""
    chunks = [(chunk.fill_null(0) if chunk.has_nulls() else chunk).to_numpy() for chunk in values.get_chunks()]
    # Block by block, so that the steps stay in the processor's cache.
    blocks = [chunk[start : start + _BLOCK] for chunk in chunks for start in range(0, len(chunk), _BLOCK)]
    for places in range(_MOST_PLACES + 1):
        if _scaled([blocks[0][:_SAMPLE_ROWS]], places) is not None and (whole := _scaled(blocks, places)) is not None:
            is_narrow = whole.min() >= -(2**15) and whole.max() < 2**15
            stored = pl.Series(values.name, whole.astype("int16") if is_narrow else whole)
            return (stored.set(values.is_null(), None) if values.has_nulls() else stored), places
    return None


def _scaled(blocks: list[NDArray[np.float64]], places: int) -> NDArray[np.int32] | None:
    """None unless every value comes back exactly."""
    import numpy as np

    whole, scratch, done = np.empty(sum(map(len, blocks)), np.int32), np.empty(max(map(len, blocks))), 0
    with np.errstate(all="ignore"):
        for block in blocks:
            packed, work = whole[done : done + len(block)], scratch[: len(block)]
            packed[:] = np.rint(np.multiply(block, 10.0**places, out=work), out=work)
            work[:] = packed
            if not (np.divide(work, 10.0**places, out=work) == block).all():
                return None
            done += len(block)
    return whole


def _clustered(rows: pl.DataFrame, dataset: Dataset) -> pl.DataFrame:
    """Brings rows with equal indexed fields together, in their order of arrival. Some may share a stretch."""
    import numpy as np

    # Text that hardly repeats would only scatter the rows.
    usable = [rows[name] for name in indexed_ids(dataset) if rows.schema.get(name, pl.String) != pl.String]
    if not usable:
        return rows
    first, *rest = (
        (values.to_physical() if values.dtype == pl.Categorical else values.hash())
        .cast(pl.UInt16, wrap_numerical=True)
        .fill_null(0)
        .to_numpy(writable=True)
        for values in usable
    )
    # Sixteen bits sort in linear time. The first field takes the high ones that it needs; the others share the rest.
    first -= first.min()
    low_bits = max(4, 16 - int(first.max()).bit_length()) if rest else 0
    others = reduce(lambda mixed, codes: mixed * np.uint16(31) + codes, rest, np.zeros_like(first))
    order = np.argsort(first << min(low_bits, 15) | others & np.uint16((1 << low_bits) - 1), kind="stable")
    return rows.rechunk()[pl.Series(order.astype(np.uint32))]
