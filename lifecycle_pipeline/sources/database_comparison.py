"""Telling, among the rows that a table has now, those that were collected from those that were not.

A row under a known cursor is the *same* row, perhaps updated, or *other*: it has another time, or another series and
other values. An id is given out again only beyond the rows that are left, so an other row between two known ones was
updated too. At either end it is a *suspect*.
"""

from functools import cached_property

import polars as pl

from lifecycle_pipeline.model.periods import HOUR, MINUTE
from lifecycle_pipeline.sources.database_memory import PARTS, alike, stale_bit
from lifecycle_pipeline.sources.database_table import Table

_CONTENT = ("time", "series", "values")
# Rows of one cursor are paired by the most that they have in common.
_STAGES = (_CONTENT, ("time", "series"), ("time", "values"), ("series", "values"), ("series",), ("time",), ())
_SECOND = 1_000_000
_QUARTER_HOUR, _WIDEST_OFFSET = 15 * MINUTE, 14 * HOUR
# So many different rows do not come twice by chance.
_TOO_MANY_FOR_CHANCE = 8


def paired(known: pl.DataFrame, found: pl.DataFrame, on: list[str]) -> pl.DataFrame:
    """The numbers `old` and `row` of rows that agree in these columns. Each row is in one pair at most."""

    def numbered(rows: pl.DataFrame, number: str) -> pl.DataFrame:
        is_unique = rows[on[0]].n_unique() == rows.height
        return rows.select(*on, number, nth=pl.lit(0, pl.Int64) if is_unique else pl.int_range(pl.len()).over(on))

    return numbered(known, "old").join(numbered(found, "row"), [*on, "nth"])["old", "row"]


def _without(rows: pl.DataFrame, pairs: pl.DataFrame, number: str) -> pl.DataFrame:
    return rows.clear() if pairs.height == rows.height else rows.join(pairs, number, "anti", maintain_order="left")


def _is_stale(part: str) -> pl.Expr:
    return pl.col("stale") & stale_bit(part) > 0


def _matches(part: str) -> pl.Expr:
    return pl.col(part) == pl.col(f"{part}_now")


def _differs(part: str) -> pl.Expr:
    return ~_matches(part) & ~_is_stale(part)


class Comparison:
    """`known` are the remembered rows, and `found` those of the table in their range, numbered by `row`."""

    def __init__(
        self, table: Table, known: pl.DataFrame, found: pl.DataFrame, *, are_events: bool = False, by_keys: bool = True
    ) -> None:
        known, found = alike(known, found)
        self._table, self._has_keys = table, by_keys and bool({*table.keys} - {table.cursor})
        self.known = known.with_row_index("old").with_columns(rank=pl.col("cursor").rle_id().cast(pl.Int64))
        pairs = self._classed(self._pairs(self.known.sort("gone", maintain_order=True), found), found)
        if table.cursor_is_time:
            # A time is no id: once a row has left it, it tells nothing of the next.
            pairs = pairs.filter(~pl.col("gone") | pl.col("is_equal" if are_events else "is_same"))
        self.pairs = pairs
        self.unknown, self.absent = _without(found, pairs, "row"), _without(self.known, pairs, "old")

    def _pairs(self, known: pl.DataFrame, found: pl.DataFrame) -> pl.DataFrame:
        pairs = [paired(known, found, ["cursor", *(("keys",) if self._has_keys else _CONTENT)])]
        for stage in _STAGES if self._has_keys else _STAGES[1:]:
            known, found = _without(known, pairs[-1], "old"), _without(found, pairs[-1], "row")
            known = known.filter(_is_stale("keys")) if self._has_keys else known
            if known.is_empty() or found.is_empty() or not found["cursor"].is_in(known["cursor"].implode()).any():
                break
            pairs.append(paired(known, found, ["cursor", *stage]))
        return pl.concat(pairs)

    def _classed(self, pairs: pl.DataFrame, found: pl.DataFrame) -> pl.DataFrame:
        now = pairs.join(found, "row", maintain_order="left").select(
            "row", *(pl.col(part).alias(f"{part}_now") for part in PARTS)
        )
        values = self.known["values"]
        kept_telling_values = _matches("values") & (values.min() != values.max())
        # Giving a column a time zone shifts it.
        shift = (pl.col("time_now") - pl.col("time")).abs()
        kept_time = _matches("time") | (_is_stale("time") & (shift % _QUARTER_HOUR == 0) & (shift <= _WIDEST_OFFSET))
        kept_keys = _matches("keys") & self._has_keys
        has_its_time = kept_time | (_is_stale("time") & (kept_telling_values | kept_keys))
        return pl.concat([self.known[pairs["old"]], now], how="horizontal").with_columns(
            is_equal=has_its_time & (kept_keys | ~(_differs("series") | _differs("values"))),
            is_same=has_its_time & (kept_keys | ~_differs("series") | kept_telling_values),
            kept_keys=kept_keys,
        )

    @cached_property
    def has_equal(self) -> bool:
        return bool(self.pairs["is_equal"].any())

    @cached_property
    def holds(self) -> bool:
        """Whether these are still the rows that were read. Updates alone show that only if the cursor never fell."""
        if self.has_equal or (same := self.pairs.filter("is_same")).is_empty():
            return self.has_equal
        highest = self.known.filter(~pl.col("gone"))["rank"].max()
        return not same["gone"].any() and self.pairs["rank"].max() == highest

    @cached_property
    def vanished(self) -> pl.DataFrame:
        """Since the last poll."""
        return self.absent.filter(~pl.col("gone"))

    @cached_property
    def displaced(self) -> pl.DataFrame:
        """The known rows that are no longer under their cursors."""
        return pl.concat([self.absent, self.pairs.filter(~pl.col("is_same")).select(self.absent.columns)])

    @cached_property
    def _ends(self) -> tuple[int, int]:
        """The ranks of the lowest and the highest row that is still there."""
        ranks = self.pairs.filter("is_same")["rank"].to_numpy()
        return (int(ranks.min()), int(ranks.max())) if self.holds else (-1, -1)

    @property
    def absent_at_top(self) -> pl.Series:
        return self.absent.filter(pl.col("rank") > self._ends[1])["old"]

    def suspects(self, newest: int, repeats: pl.Series, *, holds_below: bool = False) -> pl.DataFrame:
        """Pairs whose row may be new, with `is_new` if that is certain. `newest` is the latest time collected."""
        others = self.pairs.filter(~pl.col("is_same")) if self.holds else self.pairs
        if (others := others.filter(~pl.col("row").is_in(repeats.implode()))).is_empty():
            return others.with_columns(is_later=False, is_new=False)
        others = others.with_columns(
            is_later=(pl.col("time_now") >= newest) & (newest > 0) & ~_is_stale("time") & ~pl.col("is_same"),
            kept_values=self._kept_its_own("values"),
            kept_series=self._kept_its_own("series") & self._has_a_row_for_each_series(),
        )
        (low, high), rank, vanished = self._ends, pl.col("rank"), self.vanished["rank"]
        returned, stayed = others.filter("gone"), others.filter(~pl.col("gone"))
        # Where old rows were deleted, ids may start again below the rest.
        at_bottom = stayed.filter((rank < low) & pl.col("is_later") & bool((vanished < low).any()))
        at_top, were_deleted = stayed.filter(rank > high), bool((vanished > high).any()) or returned.height > 0
        if self.holds or holds_below:
            times_get_updated = not stayed.filter(rank.is_between(low, high)).is_empty()
            if _are_corrections(at_top) or (times_get_updated and not were_deleted):
                at_top = at_top.clear()
            were_deleted = at_bottom.is_empty() and (at_top.is_empty() or (were_deleted and not times_get_updated))
        else:
            were_deleted |= _most(others, _differs("values"))
        suspects = pl.concat([returned, at_top, at_bottom])
        # Rows that keep their values may have been loaded again with other times.
        is_certain = were_deleted and suspects["is_later"].all() and not _most(suspects, pl.col("kept_values"))
        return suspects.with_columns(is_new=is_certain)

    def keeps_values(self) -> bool:
        return _most(self.pairs, self._kept_its_own("values"))

    def _has_a_row_for_each_series(self) -> bool:
        return self.known["series"].n_unique() > max(_TOO_MANY_FOR_CHANCE, self.known.height / 2)

    def _kept_its_own(self, part: str) -> pl.Expr:
        hashes = self.known[part]
        own = hashes.filter(hashes.is_unique()) if len(hashes) > 1 else hashes.clear()
        return _matches(part) & pl.col(part).is_in(own.implode())

    def blind_ties(self) -> pl.DataFrame:
        """Unknown rows that could change places with a known one, as what told them apart can no longer be compared."""
        blind = self.pairs.filter(_is_stale("values") & ~_matches("values") & ~pl.col("kept_keys"))
        blind = blind.select("cursor", time="time_now", series="series_now", has_series=_matches("series"))
        on = ["cursor", "time", "series"] if blind["has_series"].all() else ["cursor", "time"]
        return self.unknown.join(blind, on, "semi")

    def repeats(self, rows: pl.DataFrame, newest: int) -> pl.Series:
        """Those of `rows` that have all the content of a displaced row."""
        pairs = paired(self.displaced, rows, [*_CONTENT])
        old = self.known[pairs["old"]]
        # An event of the newest instant may well happen twice.
        is_older = old["time"].n_unique() > 1 or (old["time"] < newest).any()
        return pairs["row"] if is_older or old["values"].n_unique() > _TOO_MANY_FOR_CHANCE else pairs["row"].clear()

    def times_were_rounded(self) -> bool:
        """Whether most rows have moved within their second, where the cursor is the time."""
        vanished = self.vanished
        if not self._table.cursor_is_time or min(vanished.height, self.unknown.height) < _TOO_MANY_FOR_CHANCE:
            return False

        def moved(rounding: int) -> int:
            second = (pl.col("time") + rounding) // _SECOND
            before, now = (each.with_columns(time=second) for each in (vanished, self.unknown))
            return paired(before, now, [*_CONTENT]).height

        return max(moved(0), moved(_SECOND // 2)) >= max(0.9 * vanished.height, self.pairs.height)


def _most(rows: pl.DataFrame, condition: pl.Expr) -> bool:
    return rows.filter(condition).height > rows.height / 2


def _are_corrections(pairs: pl.DataFrame) -> bool:
    """Each still has what no other row had, and they do not look like a run of new rows."""
    looks_new = pairs.height > 1 and pairs["is_later"].all()
    return pairs["kept_keys"].all() or ((pairs["kept_values"] | pairs["kept_series"]).all() and not looks_new)
