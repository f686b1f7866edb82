"""The window of a position of format 1, which had two hashes for each row: of its cursor, and of its keys or all of it.

The rows that match become the new window. The hashes of the others are kept until the floor moves, as they may return.
"""

import base64
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.rollup.fingerprints import fingerprints
from lifecycle_pipeline.sources.database_comparison import paired
from lifecycle_pipeline.sources.database_table import FORMER, Table

KEY = "format 1"


@dataclass(frozen=True)
class Recognised:
    rows: pl.Series
    has_equal: bool
    # Whether other rows could be remembered ones that are now read in another way.
    leaves_doubt: bool
    rest: "OldWindow"


@dataclass(frozen=True)
class OldWindow:
    hashes: pl.DataFrame

    @classmethod
    def of(cls, stored: Any) -> Self | None:
        if stored is None:
            return None
        pairs = np.frombuffer(base64.b64decode(stored), "<i8").reshape(2, -1)
        return cls(pl.DataFrame({"cursor": pairs[0], "whole": pairs[1]}))

    def stored(self) -> str:
        return base64.b64encode(b"".join(each.to_numpy().astype("<i8").tobytes() for each in self.hashes)).decode()

    def among(self, table: Table, rows: pl.DataFrame, numbers: pl.Series) -> Recognised:
        def hashed(names: list[str]) -> pl.Series:
            columns = [rows[FORMER + name if FORMER + name in rows else name] for name in names]
            return fingerprints(list(map(_hashable if table.has_steady_types else as_text, columns)))

        cursor = hashed([table.cursor])
        found = pl.DataFrame(
            {"cursor": cursor, "whole": cursor * 31 + hashed(table.keys or table.read), "row": numbers}
        )
        known = self.hashes.with_row_index("old")
        equal = paired(known, found, ["whole"])
        known, found = (
            each.join(equal, on, "anti", maintain_order="left") for each, on in ((known, "old"), (found, "row"))
        )
        # Only a new row adds to those that have its cursor. But if none of them is equal, nothing tells which it is.
        updated = paired(known, found, ["cursor"])
        unknown, missing = found.join(updated, "row", "anti"), known.join(updated, "old", "anti")
        told_apart = self.hashes[equal["old"]]["cursor"].implode()
        is_blind = pl.col("cursor").is_in(known["cursor"].implode()) & ~pl.col("cursor").is_in(told_apart)
        is_unheard_of = ~pl.col("cursor").is_in(self.hashes["cursor"].implode())
        leaves_doubt = unknown.filter(is_blind | (is_unheard_of & (missing.height > 0))).height > 0
        # With keys, a row that differs under a known cursor has other keys, or they are read in another way.
        is_told = {*table.keys} <= {table.cursor} or updated.is_empty()
        collected = pl.concat([equal, updated] if is_told else [equal])["row"]
        return Recognised(collected, equal.height > 0, leaves_doubt or not is_told, OldWindow(missing.drop("old")))


def _hashable(values: pl.Series) -> pl.Series:
    """Format 1 could not read bytes, or numbers from 2⁶³ on. So rows with them are new, and any hash will do."""
    if values.dtype == pl.UInt64:
        return values.cast(pl.Int64, wrap_numerical=True)
    return as_text(values) if values.dtype == pl.Binary else values


def spelled_alike(one: str, other: str) -> bool:
    """Whether two cursors, as SQL, look like values of one type."""
    shapes = {re.sub(r"-?\d+(\.\d+)?", "0", each) for each in (one, other)}
    return len(shapes) == 1 or not any(re.fullmatch(r"'?0'?|'0+( 0:0:0)?(\+?0(:0)?)?'", each) for each in shapes)
