"""How many rows were collected in each stretch of cursors, so that a recount finds those that came after the lateness.

Each stretch also has the XOR of its rows' identities. Rows are taken only if that proves all the others to be the
collected ones. Tables of marks have the columns identity, cursor and, for a recount, written.
"""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

_MOST_STRETCHES, _MOST_ROWS = 1000, 5_000_000
# On average a recount costs the server 1,000 rows a second. A small table is recounted at each poll.
_ROWS_PER_PAUSE, _PAUSE = 10_000, 10_000_000
_STRETCHES = pl.Schema({"stretch": pl.Int64, "rows": pl.Int64, "hash": pl.Int64})


def packed(rows: pl.DataFrame) -> str:
    rows.write_parquet(content := io.BytesIO(), compression_level=1, statistics=False)
    return base64.b64encode(content.getvalue()).decode()


def unpacked(text: str) -> pl.DataFrame:
    return pl.read_parquet(base64.b64decode(text))


@dataclass(frozen=True)
class Tally:
    stretches: pl.DataFrame
    width: int
    # Of the table, when the identities were made.
    basis: dict[str, str]
    # None while it does not know what was collected. The next recount then takes the table's word for it.
    recounted_at: int | None
    # The stretch that holds all earlier ones too.
    first: int | None = None
    # The cursor below which nothing is counted.
    lowest: int | None = None

    @classmethod
    def of(cls, stored: Any, width: int, basis: dict[str, str], started_at: int | None) -> Self:
        if stored and stored["basis"] == basis:
            return cls(**stored | {"stretches": unpacked(stored["stretches"])})
        return cls(_STRETCHES.to_frame(), max(1, min(width, 2**62)), basis, started_at)

    def stored(self) -> dict[str, Any]:
        return vars(self) | {"stretches": packed(self.stretches)}

    def placed(self, marks: pl.DataFrame) -> pl.DataFrame:
        counted = marks if self.lowest is None else marks.filter(pl.col("cursor") >= self.lowest)
        return counted.with_columns(stretch=_at_least(pl.col("cursor") // self.width, self.first))

    def count(self, pages: Iterable[pl.DataFrame]) -> pl.DataFrame:
        found = _STRETCHES.to_frame()
        for marks in pages:
            ones = self.placed(marks).select("stretch", rows=pl.lit(1, pl.Int64), hash="identity")
            found = _summed(pl.concat([found, ones]))
        return found

    def adding(self, marks: pl.DataFrame) -> Self:
        return self._with(_summed(pl.concat([self.stretches, self.count([marks])])))

    def adopting(self, found: pl.DataFrame) -> Self:
        return self._with(pl.concat([self.stretches.join(found, "stretch", "anti"), found.select(*_STRETCHES)]))

    def _with(self, stretches: pl.DataFrame) -> Self:
        if stretches.height <= _MOST_STRETCHES:
            return replace(self, stretches=stretches)
        first = stretches["stretch"].sort()[-_MOST_STRETCHES]
        merged = _summed(stretches.with_columns(_at_least(pl.col("stretch"), first)))
        return replace(self, stretches=merged, first=first)

    def within_reach(self, floor: int) -> Self:
        """Without the oldest stretches, once a recount would be too long."""
        past = self.stretches.filter(pl.col("stretch") < floor // self.width).sort("stretch", descending=True)
        if (beyond := past.filter(pl.col("rows").cum_sum() > _MOST_ROWS)).is_empty():
            return self
        last = beyond["stretch"][0]
        return replace(self, stretches=self.stretches.filter(pl.col("stretch") > last), lowest=(last + 1) * self.width)

    def is_due(self, now: int) -> bool:
        pause = int(self.stretches["rows"].sum()) // _ROWS_PER_PAUSE * _PAUSE
        return self.recounted_at is None or abs(now - self.recounted_at) >= pause

    def grown(self, found: pl.DataFrame) -> pl.DataFrame:
        """Those of `found` with rows that were not collected: the number `gained`, and the hash `of_gained`.

        A stretch that has lost rows keeps its count, as they may be loaded again.
        """
        both = found.join(self.stretches, "stretch", "left", suffix=" before").fill_null(0)
        gained, of_gained = pl.col("rows") - pl.col("rows before"), pl.col("hash") ^ pl.col("hash before")
        return both.filter(gained >= 0, of_gained != 0).select(*_STRETCHES, gained=gained, of_gained=of_gained)


def _at_least(stretch: pl.Expr, first: int | None) -> pl.Expr:
    return stretch if first is None else stretch.clip(first)


def _summed(stretches: pl.DataFrame) -> pl.DataFrame:
    return stretches.group_by("stretch").agg(pl.col("rows").sum(), pl.col("hash").bitwise_xor())
