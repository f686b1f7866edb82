"""Distinct counts from the smallest hashes seen. Exact below 16,384 values; above, the standard error is 0.78%.

The hashes are SplitMix64 and MD5, which no library's version can change.
"""

from dataclasses import dataclass

import duckdb
import numpy as np
import polars as pl

from lifecycle_pipeline.model.raw_rows import Places, values_of
from lifecycle_pipeline.rollup.states import State

KEPT_HASHES = 16_384


@dataclass(frozen=True)
class Distinct(State):
    def parts(self) -> dict[str, pl.DataType]:
        # Equal numbers hash differently in another type, so a widened field must start a new state.
        scale = self.column.scale if self.column.type == "decimal" else ""
        return {f"hashes_{self.column.type}{scale}": pl.List(pl.Int64)}

    def from_rows(self, places: Places) -> list[pl.Expr]:
        return [values_of(self.column, places).map_batches(value_hashes, pl.Int64, is_elementwise=True)]

    def merge(self) -> list[pl.Expr]:
        return [self.value.explode()]

    def settle(self, aggregated: pl.Expr, places: int | None) -> pl.Expr:
        return aggregated.list.drop_nulls().list.unique().list.sort().list.head(KEPT_HASHES)

    def estimate(self) -> pl.Expr:
        held = self.value.list.len().cast(pl.Int64)
        share_of_all_hashes = self.value.list.last().cast(pl.Float64) / 2.0**64 + 0.5
        estimated = ((KEPT_HASHES - 1) / share_of_all_hashes).round().cast(pl.Int64, strict=False)
        return pl.when(held < KEPT_HASHES).then(held).otherwise(estimated)


def value_hashes(values: pl.Series) -> pl.Series:
    if values.dtype == pl.String or values.dtype.is_decimal():
        return _hash_texts(values.to_physical().cast(pl.String))
    if values.dtype.is_float():
        # Adding zero turns -0.0 into 0.0.
        bits = (values.fill_null(0).to_numpy() + 0.0).view(np.uint64)
    else:
        bits = values.to_physical().cast(pl.Int64).fill_null(0).to_numpy().view(np.uint64)
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    hashes = pl.Series((bits ^ bits >> np.uint64(31)).view(np.int64))
    return pl.select(pl.when(values.is_not_null()).then(hashes)).to_series()


def _hash_texts(values: pl.Series) -> pl.Series:
    texts = values.drop_nulls().unique()
    with duckdb.connect(config={"threads": 1}) as connection:
        relation = connection.from_arrow(pl.DataFrame({"text": texts}).to_arrow())
        hashed = pl.DataFrame(relation.select("('0x' || left(md5(text), 16))::UBIGINT")).to_series()
    return values.replace_strict(texts, hashed.reinterpret(signed=True), default=None, return_dtype=pl.Int64)
