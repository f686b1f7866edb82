"""A segment's smallest form, which clean-up writes: rows in order of series and time, and numbers as small steps.

A number column becomes `whole * factor / power + rest`. The whole numbers are stored as they are or as differences,
whichever is smaller, and byte by byte. Its other parts are columns of their own only where they vary.
"""

import json
from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from lifecycle_pipeline.model.dtypes import TIME, unpacked
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.store.segments.packing import Packed, as_arrow, as_dictionary, repeats

RECIPES = b"recipes"
_PARTS = ("factor", "power", "rest")
_SERIES = "_series"
_LEVEL = 6
_MOST_PLACES = 12
# A series may have a few values with more digits, whose remainders are then stored.
_ODD_SHARE = 0.1
_SHORTEST_MEAN_SERIES = 16
_SAMPLE = 32_768
_TIMES: dict[str, pl.DataType] = {"date": pl.Date(), "datetime": TIME}

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class _Recipe:
    is_difference: bool
    factor: int  # for all rows
    places: int | None  # of a float column, where they are the same for all rows and nothing remains
    time: str  # date or datetime, or else empty
    scale: int | None  # of a decimal


def pack_tightly(rows: pl.DataFrame, keys: list[str], time: str) -> tuple[Packed, memoryview]:
    rows = rows.with_columns(
        each.cast(pl.Categorical) for each in rows if each.dtype == pl.String and (each.name in keys or repeats(each))
    )
    rows, starts = _by_series(rows, [name for name in keys if name in rows], time)
    packed, recipes = Packed({}, {}), {}
    for values in rows:
        if values.dtype == pl.Categorical:
            packed.columns[values.name] = as_dictionary(values.to_physical().rechunk().to_arrow(), values.dtype)
        elif values.count() and (encoded := _encoded(values, starts)):
            recipe, columns = encoded
            _check_comes_back(values, recipe, columns)
            packed.columns.update(columns)
            packed.places.update({} if recipe.places is None else {values.name: recipe.places})
            recipes[values.name] = asdict(recipe)
        else:
            packed.columns[values.name] = values.rechunk().to_arrow()
    return packed, _parquet(packed.columns, recipes)


def _check_comes_back(values: pl.Series, recipe: _Recipe, columns: dict[str, pa.Array]) -> None:
    """The file that holds them now is about to be removed."""
    back = _decoded(pl.DataFrame(columns), values.name, recipe)
    if recipe.places is not None:
        back = back.to_frame().select(unpacked(pl.col(values.name), recipe.places)).to_series()
    if not back.equals(values):
        raise RefusedError("A segment's values would not survive packing, so it stays as it is.", "Please report this.")


def _by_series(rows: pl.DataFrame, keys: list[str], time: str) -> tuple[pl.DataFrame, Integers]:
    """With where each series starts. A key that would leave hardly any rows together is not sorted by."""
    while keys:
        codes = rows[keys].select(pl.all().to_physical())
        if (series := codes.unique(maintain_order=True)).height * _SHORTEST_MEAN_SERIES <= rows.height:
            numbered = series.sort(keys).with_row_index(_SERIES)
            numbers = codes.join(numbered, keys, "left", nulls_equal=True, maintain_order="left")[_SERIES]
            by_time = np.arange(rows.height) if rows[time].is_sorted() else rows[time].arg_sort().to_numpy()
            # Small numbers sort in linear time.
            narrow = numbers.to_numpy().astype(np.min_scalar_type(series.height))
            order = by_time[np.argsort(narrow[by_time], kind="stable")]
            return rows[order], np.append(0, np.bincount(narrow).cumsum()[:-1])
        keys = sorted(keys, key=lambda name: series[name].n_unique())[:-1]
    return rows.sort(time), np.zeros(1, np.int64)


def _encoded(values: pl.Series, starts: Integers) -> tuple[_Recipe, dict[str, pa.Array]] | None:
    filled, parts, places = (
        values.to_physical().fill_null(strategy="forward").fill_null(strategy="backward"),
        dict[str, NDArray[Any]](),
        None,
    )
    lengths = np.diff(starts, append=len(values))
    if values.dtype == pl.Float64:
        if (split := _split(filled.to_numpy(), starts, lengths)) is None:
            return None
        whole, places, parts = split
    elif values.dtype.is_integer() or values.dtype.is_temporal() or values.dtype.is_decimal():
        if (narrow := filled.cast(pl.Int64, strict=False)).has_nulls() or narrow.min() == -(2**63):
            return None
        whole = narrow.to_numpy()
    else:
        return None
    factors = np.gcd.reduceat(whole, starts)
    factor = max(1, int(np.gcd.reduce(factors)))
    own = np.maximum(1, factors // factor)
    # That of a constant series would be its value, and save nothing.
    own[np.minimum.reduceat(whole, starts) == np.maximum.reduceat(whole, starts)] = 1
    if (own >= 256).any():
        parts["factor"] = np.repeat(own, lengths)
        whole = whole // parts["factor"]
    whole = whole // factor if factor > 1 else whole
    if values.has_nulls():
        # Nothing is stored for a missing value, so no step may fall on it.
        whole = pl.Series(whole).set(values.is_null(), None).fill_null(strategy="forward").fill_null(0).to_numpy()
    steps = np.diff(whole, prepend=0)
    is_difference = _size(_unsigned(_sample(steps))) < _size(_unsigned(_sample(whole)))
    stored = _unsigned(steps if is_difference else whole)
    stored = stored.astype(np.uint32) if stored.max() < 2**32 else stored
    time = next((name for name, dtype in _TIMES.items() if dtype == values.dtype), "")
    columns = {values.name: as_arrow(stored, values.is_null() if values.has_nulls() else None)}
    return _Recipe(is_difference, factor, places, time, getattr(values.dtype, "scale", None)), columns | {
        f"{values.name}/{name}": as_arrow(each) for name, each in parts.items()
    }


def _split(
    values: NDArray[np.float64], starts: Integers, lengths: Integers
) -> tuple[Integers, int | None, dict[str, NDArray[Any]]] | None:
    """Each series with the fewest decimals that nearly all of its values have. None if most rows have too many."""
    places = np.full(len(starts), -1)
    with np.errstate(all="ignore"):
        for count in range(_MOST_PLACES + 1):
            if (
                count
                and not (places >= 0).any()
                and count < _MOST_PLACES
                and not _fits(_sample(values)[::16], count).any()
            ):
                continue
            is_odd = np.add.reduceat(~_fits(values, count), starts, dtype=np.int64)
            places[(places < 0) & (is_odd <= _ODD_SHARE * lengths)] = count
            if (places >= 0).all():
                break
        if lengths[places >= 0].sum() < len(values) / 2:
            return None
        most = int(places.max())
        whole = np.rint(values * 10.0**most)
        if most <= 6 and np.abs(whole).max() < 2**31 and (whole / 10.0**most == values).all():
            return whole.astype(np.int64), most, {}
        power = np.repeat(10.0 ** np.maximum(places, 0), lengths)
        whole = np.rint(values * power)
        whole[np.repeat(places < 0, lengths) | ~(np.abs(whole) < 2**53)] = 0
        rest = values - whole / power
        is_off = whole / power + rest != values
        whole[is_off], rest[is_off] = 0, values[is_off]
    return whole.astype(np.int64), None, {"power": power, "rest": rest}


def _fits(values: NDArray[np.float64], places: int) -> NDArray[np.bool_]:
    """To within the last bits, which arithmetic on such numbers disturbs."""
    whole = np.rint(values * 10.0**places)
    return np.asarray((np.abs(whole / 10.0**places - values) <= np.abs(values) * 4e-16) & (np.abs(whole) < 2**50))


def _sample(numbers: NDArray[Any]) -> NDArray[Any]:
    """Stretches from all over."""
    stretches = numbers[: len(numbers) // 256 * 256].reshape(-1, 256)
    return stretches[:: len(numbers) // _SAMPLE + 1].ravel() if len(stretches) else numbers


def _unsigned(numbers: Integers) -> NDArray[np.uint64]:
    """0, -1, 1, -2 … as 0, 1, 2, 3 …, so that the high bytes of a small one are zero."""
    return ((numbers << 1) ^ (numbers >> 63)).view(np.uint64)


def _size(numbers: NDArray[np.uint64]) -> int:
    return len(pa.compress(numbers.view(np.uint8).reshape(-1, 8).T.tobytes(), "zstd"))


def _parquet(columns: dict[str, pa.Array], recipes: dict[str, Any]) -> memoryview:
    fields = [pa.field(name, each.type, nullable=bool(each.null_count)) for name, each in columns.items()]
    table, output = pa.table(columns, pa.schema(fields, {RECIPES: json.dumps(recipes)})), pa.BufferOutputStream()
    listed = [
        each.name for each in fields if pa.types.is_dictionary(each.type) or each.name.endswith(("/factor", "/power"))
    ]
    numbers = [
        each.name
        for each in fields
        if pa.types.is_primitive(each.type) and each.type.bit_width > 1 and each.name not in listed
    ]
    pq.write_table(
        table,
        output,
        row_group_size=table.num_rows,
        use_dictionary=listed,
        column_encoding=dict.fromkeys(numbers, "BYTE_STREAM_SPLIT"),
        compression="zstd",
        compression_level=_LEVEL,
        dictionary_pagesize_limit=2**30,
        data_page_size=2**22,
        max_rows_per_page=2**20,
        write_statistics=False,
    )
    return memoryview(output.getvalue())


def unpack(file: pq.ParquetFile, names: list[str]) -> pl.DataFrame:
    """These columns. A float column with `places` comes as its whole numbers, like that of any other segment."""
    recipes, present = json.loads((file.schema_arrow.metadata or {}).get(RECIPES, "{}")), set(file.schema_arrow.names)
    parts = [part for name in names for part in (name, *(f"{name}/{each}" for each in _PARTS)) if part in present]
    stored = pl.DataFrame(file.read(parts, use_threads=False))
    return pl.DataFrame(
        [_decoded(stored, name, _Recipe(**recipes[name])) if name in recipes else stored[name] for name in names]
    )


def _decoded(stored: pl.DataFrame, name: str, recipe: _Recipe) -> pl.Series:
    column = stored[name]
    unsigned = (column.fill_null(0) if column.has_nulls() else column).to_numpy()
    signed = np.int32 if unsigned.dtype == np.uint32 else np.int64
    whole = (unsigned >> 1).view(signed) ^ -(unsigned & 1).view(signed)
    whole = whole.cumsum(dtype=np.int64) if recipe.is_difference else whole.astype(np.int64)
    if recipe.factor > 1:
        whole *= recipe.factor
    if f"{name}/factor" in stored:
        whole *= stored[f"{name}/factor"].to_numpy()
    has_floats = f"{name}/power" in stored
    values = pl.Series(
        name, whole / stored[f"{name}/power"].to_numpy() + stored[f"{name}/rest"].to_numpy() if has_floats else whole
    )
    values = values.set(column.is_null(), None) if column.has_nulls() else values
    if recipe.scale is not None:
        return values.cast(pl.Decimal(38, recipe.scale)) * Decimal(1).scaleb(-recipe.scale)
    return values.cast(_TIMES[recipe.time]) if recipe.time else values
