"""What a database source remembers of a row, to know it again: its cursor and time, and hashes of its other columns.

Equal values give equal hashes whatever their types. Where the columns of a part, or the way they are read, have changed
since, that part is *stale*: a match still counts, and a difference proves nothing.
"""

import base64
import io
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from xxhash import xxh3_64_intdigest

from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.rollup.distinct import value_hashes
from lifecycle_pipeline.rollup.fingerprints import combined
from lifecycle_pipeline.sources.database_table import Table

# Besides the cursor: the source's keys, the dataset's time, its GROUPBY fields, and all else that is delivered.
PARTS = ("keys", "time", "series", "values")
NO_TIME = -(2**63)
_SCHEMA = pl.Schema(dict.fromkeys(("cursor", *PARTS), pl.Int64) | {"stale": pl.Int8, "gone": pl.Boolean})
_ISO_TIME = r"^\d{4}-\d\d-\d\d"

# By part, how each of its columns was read.
Basis = dict[str, dict[str, str]]


def stale_bit(part: str) -> int:
    return 1 << PARTS.index(part)


@dataclass(frozen=True)
class Memory:
    """The rows from `floor` to `top`, in order. Those that the table no longer has are `gone`, and may come back."""

    floor: str | None  # as SQL
    top: str | None
    rows: pl.DataFrame
    basis: Basis

    @classmethod
    def of(cls, stored: Any) -> Self:
        stored = stored or {}
        rows = pl.read_parquet(base64.b64decode(stored["rows"])) if "rows" in stored else _SCHEMA.to_frame()
        return cls(stored.get("floor"), stored.get("top"), rows, stored.get("basis", {}))

    def stored(self) -> dict[str, Any]:
        self.rows.write_parquet(packed := io.BytesIO(), compression_level=1, statistics=False)
        rows = base64.b64encode(packed.getvalue()).decode()
        # So that a sensor need not unpack the rows.
        last_times = self.present.filter(pl.col("cursor") == pl.col("cursor").last())["time"]
        summary = {"present": self.present.height, "last_times": [last_times.min(), last_times.max()]}
        return {"floor": self.floor, "top": self.top, "rows": rows, "basis": self.basis} | summary

    @cached_property
    def present(self) -> pl.DataFrame:
        return self.rows.filter(~pl.col("gone"))

    def differs_from(self, other: "Memory") -> bool:
        if (self.floor, self.top, self.basis) != (other.floor, other.top, other.basis):
            return True
        mine, others = alike(self.rows, other.rows)
        return not mine.hash_rows().sort().equals(others.hash_rows().sort())

    def under(self, basis: Basis) -> "Memory":
        """With the parts marked as stale that are now made of other columns, or read in another way."""
        changed = sum(stale_bit(part) for part in PARTS if self.basis.get(part) != basis[part])
        return replace(self, rows=self.rows.with_columns(pl.col("stale") | changed), basis=basis)

    def comparable(self, basis: Basis) -> Basis:
        """A part that has only gained columns is compared without them."""
        kept = {part: old for part, old in self.basis.items() if old and old.items() <= basis[part].items()}
        return basis | kept


def basis_of(table: Table, rows: pl.DataFrame, earlier: Basis) -> Basis:
    columns = {"keys": sorted({*table.keys} - {table.cursor}), "series": table.series, "values": table.values}
    basis = {part: {name: table.form(name) for name in names} for part, names in columns.items()}
    basis["time"] = {name: table.form(name) for name in table.times}
    # In SQLite, only the values show that times went from numbers to text.
    for name in () if table.has_steady_types else table.times:
        if rows.height:
            basis["time"][name] = "text" if rows[name].dtype == pl.String else "number"
        else:
            basis["time"][name] = earlier.get("time", {}).get(name, "")
    return basis


def described(table: Table, rows: pl.DataFrame, basis: Basis) -> pl.DataFrame:
    if rows.is_empty():
        return _SCHEMA.to_frame()
    hashes = {
        part: combined([_hashes(rows[name]) for name in basis[part]]) if basis[part] else pl.lit(0, pl.Int64)
        for part in PARTS
        if part != "time"
    }
    known = pl.DataFrame({"cursor": cursors(table, rows), "time": times(table, rows)})
    return known.with_columns(**hashes, stale=pl.lit(0, pl.Int8), gone=False).select(*_SCHEMA)


def cursors(table: Table, rows: pl.DataFrame) -> pl.Series:
    """Whole numbers where they can be, and otherwise text. A number is spelled alike in every type."""
    values = rows[table.cursor].alias("cursor")
    if values.dtype.is_temporal() or (values.dtype.is_integer() and values.dtype != pl.UInt64):
        return values.to_physical().cast(pl.Int64)
    text = as_text(values).alias("cursor")
    if not table.counts_in_numbers:
        return text
    text = text if values.dtype.is_numeric() else _without_trailing_zeros(text)
    return text if (whole := text.cast(pl.Int64, strict=False)).has_nulls() else whole


def alike(*frames: pl.DataFrame) -> list[pl.DataFrame]:
    """With cursors of one type."""
    is_text = any(each["cursor"].dtype == pl.String for each in frames)
    return [each.cast({"cursor": pl.String}) if is_text else each for each in frames]


def in_order(table: Table, rows: pl.DataFrame) -> pl.Expr:
    """What to sort their cursors by."""
    is_decimal = table.counts_in_numbers and rows["cursor"].dtype == pl.String
    return pl.col("cursor").cast(pl.Float64, strict=False) if is_decimal else pl.col("cursor")


def order_against(table: Table, rows: pl.DataFrame, cursor: int | str) -> pl.Series:
    """For each row -1, 0 or 1, as its cursor is below, at or above this one."""
    rows, other = alike(rows, pl.DataFrame({"cursor": [cursor]}))
    order, bound = rows.select(in_order(table, rows)).to_series(), other.select(in_order(table, other)).item()
    return pl.Series((order > bound).cast(pl.Int8) - (order < bound).cast(pl.Int8))


def times(table: Table, rows: pl.DataFrame) -> pl.Series:
    """Numbers that rise with the time. For text that does not sort by time, hashes below zero."""
    if len(table.times) != 1:
        parts = [pl.lit(as_text(rows[name])) for name in table.times]
        values = (
            pl.select(pl.concat_str(parts, separator=" ")).to_series() if parts else pl.zeros(rows.height, eager=True)
        )
    else:
        values = rows[table.times[0]].alias("time")
    if values.dtype.is_temporal():
        return values.dt.epoch("us").fill_null(NO_TIME)
    # The bits of a positive float rise with it.
    numbers = values.cast(pl.Float64, strict=False)
    found = pl.Series(numbers.fill_null(0).to_numpy().view("<i8")).set(numbers.is_null(), None)
    if values.dtype == pl.String:
        digits = values.str.replace_many([*"-+:.TZ "], [""]).str.pad_end(18, "0").str.head(18)
        found = found.fill_null(digits.cast(pl.Int64, strict=False).set(~values.str.contains(_ISO_TIME), None))
        if found.null_count() > values.null_count():
            found = found.fill_null(_text_hashes(values) | NO_TIME)
    return found.fill_null(NO_TIME)


def latest_time(table: Table, rows: pl.DataFrame) -> int:
    """Of the highest values in the time's columns, which is quicker than reading all as times."""
    highest = rows[table.times].max() if len(table.times) == 1 else rows.tail(1)
    return int(times(table, highest).to_numpy().max(initial=NO_TIME))


def _hashes(values: pl.Series) -> pl.Series:
    values = values.alias("cell")
    if values.dtype == pl.Null or values.dtype == pl.Boolean:
        return value_hashes(values.cast(pl.Int64))
    if values.dtype.is_integer() and values.dtype != pl.UInt64:
        return value_hashes(values)
    if values.dtype in (pl.Date, pl.Datetime):
        return value_hashes(values.dt.epoch("us"))
    if values.dtype.is_float():
        numbers = values.cast(pl.Float64)
        whole = numbers.cast(pl.Int64, strict=False)
        return value_hashes(whole.set(whole.ne_missing(numbers), None)).fill_null(value_hashes(numbers))
    text = values.bin.encode("hex") if values.dtype == pl.Binary else as_text(values)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == len(text):
        return _text_hashes(text)
    short = _without_trailing_zeros(text)
    # A float would take long numbers that differ for the same.
    found = _hashes(numbers.set(((short.str.len_bytes() > 19) | ~numbers.is_finite()).fill_null(True), None))
    found = value_hashes(short.cast(pl.Int64, strict=False)).fill_null(found)
    return found.fill_null(_text_hashes(text)) if found.null_count() > text.null_count() else found


def _text_hashes(text: pl.Series) -> pl.Series:
    """For a window's worth of values, this takes less time than `value_hashes` needs to start DuckDB."""
    distinct = text.drop_nulls().unique()
    hashes = np.fromiter(map(xxh3_64_intdigest, distinct.cast(pl.Binary).to_list()), np.uint64, len(distinct))
    return text.replace_strict(distinct, pl.Series(hashes.view(np.int64)), default=None, return_dtype=pl.Int64)


def _without_trailing_zeros(text: pl.Series) -> pl.Series:
    has_point = text.str.contains(".", literal=True).fill_null(False)
    return text.str.strip_chars_end("0").str.strip_suffix(".").zip_with(has_point, text) if has_point.any() else text
