"""Each field type in Polars and in DuckDB."""

from collections.abc import Sequence
from typing import cast

import polars as pl

from lifecycle_pipeline.model.layout import Column

TIME = pl.Datetime("us", "UTC")
_TYPES: dict[str, tuple[pl.DataType, str]] = {
    "text": (pl.String(), "VARCHAR"),
    "integer": (pl.Int64(), "BIGINT"),
    "float": (pl.Float64(), "DOUBLE"),
    "boolean": (pl.Boolean(), "BOOLEAN"),
    "date": (pl.Date(), "DATE"),
    "datetime": (TIME, "TIMESTAMPTZ"),
}


def dtype_of(column: Column) -> pl.DataType:
    return pl.Decimal(38, column.scale) if column.type == "decimal" else _TYPES[column.type][0]


def with_all_columns(rows: pl.DataFrame, columns: Sequence[Column]) -> pl.DataFrame:
    """A field may have had no values, or have been added or widened since."""
    schema = rows.schema
    mended = [
        (pl.col(column.id) if column.id in schema else pl.lit(None)).cast(dtype_of(column)).alias(column.id)
        for column in columns
        if schema.get(column.id) != dtype_of(column)
    ]
    return rows.with_columns(mended) if mended else rows


def sql_type(dtype: pl.DataType) -> str:
    if isinstance(dtype, pl.Decimal):
        return f"DECIMAL(38, {dtype.scale})"
    if isinstance(dtype, pl.List):
        return "INTEGER[]" if dtype.inner == pl.Int32 else "BIGINT[]"
    return next(sql for known, sql in _TYPES.values() if known == dtype)


def instants(time: Column) -> pl.Expr:
    """The time field in microseconds since 1970, whether it is a date or a datetime."""
    return pl.col(time.id).cast(TIME).to_physical() if time.type == "date" else pl.col(time.id).to_physical()


def time_span(rows: pl.DataFrame, time: Column) -> tuple[int, int]:
    """The earliest and the latest instant of at least one row."""
    numbers = (rows[time.id].cast(TIME) if time.type == "date" else rows[time.id]).cast(pl.Int64)
    return cast(int, numbers.min()), cast(int, numbers.max())


def times(instant: pl.Expr, time: Column) -> pl.Expr:
    """The inverse of `instants`."""
    return instant.cast(TIME).cast(dtype_of(time)).alias(time.id)


def unpacked(whole: pl.Expr, places: int) -> pl.Expr:
    """The floats that were stored as whole numbers of 10^-places.

    Polars divides by a constant through its reciprocal, which can be one bit off. Rounding truly divides.
    """
    return (whole.cast(pl.Float64) / 10**places).round(places) if places else whole.cast(pl.Float64)
