"""Which of a service's rows were collected, in whatever order its pages come.

Up to the `floor`, all were. Above it, the `window` has each one. Both move only when a poll has seen the last page.
Until then each delivery stores the marks of its rows, so a poll that starts again passes over them.
"""

import base64
import io
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import polars as pl

from lifecycle_pipeline.model.input import EPOCHS
from lifecycle_pipeline.model.periods import MINUTE
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.sources.http import Since
from lifecycle_pipeline.sources.http_rows import Basis, Hashes, Rows

WINDOW_ROWS = 50_000
# Once an hour, a poll asks again for all since the last such poll, and for so many rows before.
FAR_ROWS, _FAR_EVERY = 10_000, 60 * MINUTE
_TAKEN = "taken "
_NONE = pl.DataFrame(schema={"order": pl.Null, "cursor": pl.String, "mark": pl.Int64, "identity": pl.Int64})


class CursorRetyped(Exception):
    """No cursor can be read as the remembered ones were."""


class Memory:
    """For one pass over the pages."""

    def __init__(self, stored: Any, wanted: Basis, are_events: bool) -> None:
        self.basis = Basis(**stored["basis"]) if "basis" in stored else wanted
        # Rows are judged as they were remembered, and then remembered as the definition now says.
        self._wanted = replace(wanted, type=self.basis.type)
        self._counts_twins = are_events and not self.basis.keys
        self._floor, self._window = stored.get("floor"), _unpacked(stored.get("window"))
        self.since = Since(**stored["since"]) if "since" in stored else None
        self._far = stored.get("far")
        self._taken_keys = [key for key in stored if key.startswith(_TAKEN)]
        marks = [np.frombuffer(base64.b64decode(stored[key]), "<i8") for key in self._taken_keys]
        self._known = np.sort(np.concatenate([self._window["mark"].to_numpy(), *marks]))
        # What this pass has met: the highest rows, which of the window's, and for counting twins the hashes of all.
        self._met = _unpacked(stored.get("resume", {}).get("met"))
        self._was_met = np.zeros(self._window.height, bool)
        self._contents: Hashes = np.empty(0, np.int64)
        self.has_met_rows_below_floor = self._has_met_window = False

    @property
    def columns(self) -> list[str]:
        """Those that steer, or did."""
        return [name for each in (self.basis, self._wanted) for name in (each.cursor, *each.keys)]

    @property
    def is_blank(self) -> bool:
        return not len(self._known)

    @property
    def has_lost_track(self) -> bool:
        """Whether ids may have started again."""
        return not (self.basis.cursor_is_time or self._window.is_empty() or self._has_met_window)

    def sift(self, rows: Rows) -> tuple[pl.DataFrame, pl.Series, pl.Series]:
        """Their description, the new ones, and those that may be new or may be remembered ones that have changed."""
        if self.basis.type is None:
            self.basis = self._wanted = rows.with_type(self._wanted)
        twins = self._twins(rows)
        found, window = rows.described(self.basis, twins), self._window
        if found["cursor"].count() > 1 and not found["order"].count():
            raise CursorRetyped
        met = found if self._wanted == self.basis else rows.described(self._wanted, twins)
        self._met = _highest(pl.concat([self._met, _highest(met)], how="vertical_relaxed").unique("mark"))
        is_new = pl.Series(_times_in(self._known, found["mark"].to_numpy()) == 0) & found["mark"].is_first_distinct()
        if self._floor is not None:
            is_below = (found["order"] <= self._floor).fill_null(False)
            is_new, self.has_met_rows_below_floor = is_new & ~is_below, self.has_met_rows_below_floor or is_below.any()
        if window.is_empty():
            return found, is_new, is_new & False
        self._was_met |= window["mark"].is_in(found["mark"].implode()).to_numpy()
        is_alike = found["identity"].is_in(window["identity"].implode())
        self._has_met_window |= is_alike.any()
        is_doubted = is_new & is_alike & (not self.basis.keys)
        self._known = _joined(self._known, found["mark"].filter(is_doubted).to_numpy())
        return found, is_new & ~is_doubted, is_doubted

    def _twins(self, rows: Rows) -> Hashes:
        """Equal rows on one page are all real. On a later page, a sample has only moved, and an event is real."""
        nth = np.zeros(len(rows.hashes), np.int64)
        if self.basis.keys and self._wanted.keys:
            return nth
        if pl.Series(rows.hashes).n_unique() < len(nth):
            alike = pl.DataFrame({"hash": rows.hashes, "page": rows.pages * (not self._counts_twins)})
            nth += alike.select(pl.int_range(pl.len()).over("hash", "page")).to_series().to_numpy()
        if self._counts_twins:
            nth += _times_in(self._contents, rows.hashes)
            self._contents = _joined(self._contents, rows.hashes)
        return nth

    def settle(self, doubted: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        """After the last page: which are new, and which cannot be told. The rest are remembered rows, changed."""
        missing = np.sort(self._window["identity"].to_numpy()[~self._was_met])
        identities = doubted["identity"].to_numpy()
        gone, come = _times_in(missing, identities), _times_in(np.sort(identities), identities)
        is_replaced = self._window["identity"].is_in(doubted["identity"].implode()).to_numpy() & ~self._was_met
        # Or each version of a row would count as one more that has gone.
        self._window, self._was_met = self._window.filter(~is_replaced), self._was_met[~is_replaced]
        return pl.Series(gone == 0), pl.Series((gone > 0) & (come > gone))

    def taking(self, marks: pl.Series) -> Position:
        self._known = _joined(self._known, marks.to_numpy())
        self._taken_keys.append(key := f"{_TAKEN}{len(self._taken_keys)}")
        return {key: base64.b64encode(marks.to_numpy().astype("<i8").tobytes()).decode(), "basis": asdict(self.basis)}

    def pausing(self, bookmark: Any) -> Any:
        """What a later pass needs to go on from there. None if rows could only be judged by a whole pass."""
        can_pause = self._wanted == self.basis and (self.basis.keys or self._window.is_empty()) and self.basis.type
        return (
            {"at": bookmark, "met": _packed(self._met)} if bookmark and can_pause and not self._counts_twins else None
        )

    def finishing(self, late_rows: int, now: int, *, looks_far: bool) -> Position:
        since, floor, earlier = self._since(late_rows, now), self._floor, self._window
        if self._wanted != self.basis and earlier.height:
            # Rows that this pass did not ask for cannot be known by the new columns.
            floor, earlier = self.since.order if self.since and not self._was_met.all() else floor, earlier.clear()
        window = pl.concat([earlier, self._met], how="vertical_relaxed").unique("mark", maintain_order=True)
        if since and (cut := _cut(window["order"], WINDOW_ROWS - 1)) is not None:
            floor = min(cut, since.order) if floor is None else max(floor, min(cut, since.order))
        ordered = window.filter(pl.col("order").is_not_null() if floor is None else pl.col("order") > floor)
        window = pl.concat([window.filter(pl.col("order").is_null()).tail(WINDOW_ROWS), ordered])
        step: dict[str, Any] = dict.fromkeys(self._taken_keys) | {"floor": floor, "since": since and asdict(since)}
        step["basis"] = asdict(self._wanted) if self._wanted.type else None
        step |= self._looking_far(late_rows, now) if looks_far else {"far": None}
        return step | {"window": _packed(window.with_columns(cursor=pl.lit(None, pl.String)))}

    def _looking_far(self, late_rows: int, now: int) -> Position:
        """Notes where the next far poll starts or, once that is due, has the next poll start there."""
        if self._far and self.since and asdict(self.since) != self._far["since"]:
            return {"since": self._far["since"]} if abs(now - self._far["at"]) >= _FAR_EVERY else {}
        rows = max(late_rows, FAR_ROWS)
        since = self._since(rows, now) if self._met.height > rows else self.since
        return {"far": {"since": asdict(since) if since else None, "at": now}}

    def _since(self, late_rows: int, now: int) -> Since | None:
        """Below the newest rows: more may come with their cursor, and a service may leave out those that equal it."""
        orders = self._met["order"].drop_nulls()
        unit = {"time": 1, "number": EPOCHS.get(str(self.basis.format))}.get(str(self.basis.type))
        if unit and len(orders):
            # Rows that are dated in the future say nothing of how far the others have got.
            orders = orders.filter(orders <= now / unit)
        order = _cut(orders, late_rows)
        if order is None and not self.since and orders.n_unique() > 1:
            order = orders.min()
        if order is None or (self.since and order <= self.since.order):
            return self.since
        return Since(self._met.filter(pl.col("order") == order)["cursor"][0], order)


def _cut(orders: pl.Series, rows: int) -> Any:
    """The highest value that has more than so many rows above it."""
    if (orders := orders.drop_nulls()).len() <= rows:
        return None
    return orders.filter(orders < orders.top_k(rows + 1).min()).max()


def _highest(rows: pl.DataFrame) -> pl.DataFrame:
    cut = _cut(rows["order"], WINDOW_ROWS - 1)
    return rows if cut is None else rows.filter((pl.col("order") >= cut).fill_null(True))


def _times_in(rising: Hashes, wanted: Hashes) -> Hashes:
    # A search is many times quicker for values in order.
    order, times = np.argsort(wanted), np.empty(len(wanted), np.int64)
    times[order] = np.searchsorted(rising, wanted[order], "right") - np.searchsorted(rising, wanted[order])
    return times


def _joined(rising: Hashes, more: Hashes) -> Hashes:
    more = np.sort(more)
    return np.insert(rising, np.searchsorted(rising, more), more)


def _packed(rows: pl.DataFrame) -> str:
    rows.write_parquet(packed := io.BytesIO(), compression="lz4", statistics=False)
    return base64.b64encode(packed.getvalue()).decode()


def _unpacked(text: str | None) -> pl.DataFrame:
    return pl.read_parquet(base64.b64decode(text)) if text else _NONE
