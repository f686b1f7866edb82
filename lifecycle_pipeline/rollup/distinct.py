"""Distinct counts from the smallest hashes seen. Exact below 16,384 values; above, the standard error is 0.78%.

The hashes are SplitMix64 and MD5, which no library's version can change.
"""

from dataclasses import dataclass

import duckdb
import numpy as np
import polars as pl

from lifecycle_pipeline.model.raw_rows import values_of
from lifecycle_pipeline.rollup.lists import Lists, rows_with_values
from lifecycle_pipeline.rollup.states import Gathered

KEPT_HASHES = 16_384


@dataclass(frozen=True)
class Distinct(Gathered):
    def parts(self) -> dict[str, pl.DataType]:
        # Equal numbers hash differently in another type, so a widened field must start a new state.
        scale = self.column.scale if self.column.type == "decimal" else ""
        return {f"hashes_{self.column.type}{scale}": pl.List(pl.Int64)}

    def from_groups(self, values: pl.Series, places: int | None, members: pl.Series) -> pl.Series:
        plain = values_of(self.column, {} if places is None else {self.column.id: places})
        hashes = value_hashes(values.to_frame().select(plain).to_series()).fill_null(0).to_numpy()
        rows = rows_with_values(members, values)
        return _sketches(Lists(hashes.take(rows.values), rows.offsets))

    def merge(self) -> list[pl.Expr]:
        return [self.value.explode()]

    def settle(self, aggregated: pl.Expr, places: int | None) -> pl.Expr:
        return aggregated.map_batches(lambda joined: _sketches(Lists.of(joined)), pl.List(pl.Int64))

    def estimate(self) -> pl.Expr:
        held = self.value.list.len().cast(pl.Int64)
        share_of_all_hashes = self.value.list.last().cast(pl.Float64) / 2.0**64 + 0.5
        estimated = ((KEPT_HASHES - 1) / share_of_all_hashes).round().cast(pl.Int64, strict=False)
        return pl.when(held < KEPT_HASHES).then(held).otherwise(estimated)


def _sketches(hashes: Lists) -> pl.Series:
    return hashes.rewritten(_smallest, np.int64).to_series()


def _smallest(hashes: Lists) -> Lists:
    ordered = hashes.sorted()
    is_new = np.append(True, ordered.values[1:] != ordered.values[:-1])
    is_new[ordered.offsets[:-1]] = True
    distinct = ordered.where(is_new)
    if distinct.lengths.max() <= KEPT_HASHES:
        return distinct
    return Lists.of(distinct.to_series().list.head(KEPT_HASHES))


def value_hashes(values: pl.Series) -> pl.Series:
    if values.dtype == pl.String or values.dtype.is_decimal():
        return _hash_texts(values.to_physical().cast(pl.String))
    if values.dtype.is_float():
        # Adding zero turns -0.0 into 0.0.
        bits = (values.fill_null(0).to_numpy() + 0.0).view(np.uint64)
    else:
        bits = values.to_physical().cast(pl.Int64).fill_null(0).to_numpy().view(np.uint64)
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    hashes = pl.Series(bits.view(np.int64))
    return hashes.set(values.is_null(), None) if values.has_nulls() else hashes


def _hash_texts(values: pl.Series) -> pl.Series:
    texts = values.drop_nulls().unique()
    with duckdb.connect(config={"threads": 1}) as connection:
        relation = connection.from_arrow(pl.DataFrame({"text": texts}).to_arrow())
        hashed = pl.DataFrame(relation.select("('0x' || left(md5(text), 16))::UBIGINT")).to_series()
    return values.replace_strict(texts, hashed.reinterpret(signed=True), default=None, return_dtype=pl.Int64)
