"""Arranges a segment's rows so that they are small on disk and quick to aggregate. No value changes."""

import polars as pl

from lifecycle_pipeline.model.resolved import Dataset

_SAMPLE_ROWS = 512
_MOST_PLACES = 6
_BLOCK = 65_536
_MOST_LISTED_VALUES = 1000
# Below this, arranging rows costs more than it saves.
SMALL_SEGMENT = 2000


def pack(rows: pl.DataFrame, dataset: Dataset) -> tuple[pl.DataFrame, dict[str, int]]:
    """The frame to store, and the decimal places of the floats that it holds as whole numbers."""
    if rows.height < SMALL_SEGMENT:
        return rows, {}
    sample = rows.gather_every(max(1, rows.height // _SAMPLE_ROWS))
    columns, places = [], {}
    for values in rows.iter_columns():
        if values.dtype == pl.Float64 and (whole := _as_whole_numbers(values, sample[values.name])):
            values, places[values.name] = whole
        elif values.dtype == pl.String and _repeats(sample[values.name]):
            values = values.cast(pl.Categorical)
        columns.append(values)
    return _clustered(pl.DataFrame(columns), dataset), places


def indexed_ids(dataset: Dataset) -> list[str]:
    return [dataset.columns[name].id for name in dataset.definition.indexed_fields]


def index_of(packed: pl.DataFrame, dataset: Dataset) -> dict[str, list[str | None] | None]:
    """The values of each indexed text field, where they are few. A look-up then knows which segments to open."""
    index: dict[str, list[str | None] | None] = dict.fromkeys(indexed_ids(dataset))
    for name in index:
        if packed.schema.get(name) == pl.Categorical and len(values := packed[name].unique()) <= _MOST_LISTED_VALUES:
            index[name] = values.cast(pl.String).sort().to_list()
    return index


def _repeats(sample: pl.Series) -> bool:
    return sample.n_unique() < 0.97 * len(sample)


def _as_whole_numbers(values: pl.Series, sample: pl.Series) -> tuple[pl.Series, int] | None:
    """Measurements mostly have few decimals, and Parquet packs whole numbers far better than floats."""
    import numpy as np

    floats, few = (each.fill_null(0).to_numpy() for each in (values, sample))
    whole, scratch = np.empty(len(floats), np.int32), np.empty(_BLOCK)
    with np.errstate(all="ignore"):
        places = next((count for count in range(_MOST_PLACES + 1) if np.array_equal(few.round(count), few)), None)
        if places is None:
            return None
        # Block by block, so that the steps stay in the processor's cache.
        for start in range(0, len(floats), _BLOCK):
            block, packed = floats[start : start + _BLOCK], whole[start : start + _BLOCK]
            work = scratch[: len(block)]
            np.rint(np.multiply(block, 10.0**places, out=work), out=packed, casting="unsafe")
            if not (np.divide(packed, 10.0**places, out=work) == block).all():
                return None
    stored = pl.Series(values.name, whole)
    return (stored.set(values.is_null(), None) if values.has_nulls() else stored), places


def _clustered(rows: pl.DataFrame, dataset: Dataset) -> pl.DataFrame:
    """Brings rows with equal indexed fields together, in their order of arrival."""
    indexed = indexed_ids(dataset)
    # Text that hardly repeats would only scatter the rows.
    codes = [pl.col(name).to_physical() for name in indexed if name in rows.columns and rows.schema[name] != pl.String]
    if not codes:
        return rows
    # One integer sorts much faster than several columns: 20 bits of the first field, 22 of the rest, 22 of position.
    first = codes[0].hash() // 2**44 * 2**44
    rest = sum((code.hash(seed) // 2**42 for seed, code in enumerate(codes[1:])), pl.lit(0, pl.UInt64)) % 2**22
    order = (first + rest * 2**22 + pl.int_range(pl.len(), dtype=pl.UInt64)).sort() % 2**22
    return rows.rechunk()[rows.select(order.cast(pl.UInt32)).to_series()] if rows.height <= 2**22 else rows
