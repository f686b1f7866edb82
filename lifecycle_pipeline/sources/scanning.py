"""Taking each row of a table once, where rows come in no order of their cursor.

A scan reads all rows from the *floor* on, and leaves out those that the position remembers. Before it starts it fixes
the next floor: the table's newest cursor, less the lateness. A row that is written behind the scan's back lies above
that, so the next scan finds it. Only rows above the next floor need be remembered. The rest are counted, and from time
to time counted again: see `scan_tally`.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from xxhash import xxh3_64_intdigest

from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.model.stops import Stop
from lifecycle_pipeline.reading.chunk import numbered
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.frames import FrameReader, chunk_of
from lifecycle_pipeline.rollup.distinct import value_hashes
from lifecycle_pipeline.rollup.fingerprints import combined
from lifecycle_pipeline.sources.base import Delivery, SourceStoppedError, Step
from lifecycle_pipeline.sources.fitting import check_fit
from lifecycle_pipeline.sources.scan_recount import recount
from lifecycle_pipeline.sources.scan_tally import Tally, packed, unpacked

_MEMORY = "memory "
_MOST_MEMORIES = 100
_LOWEST = -(2**63)
_MARKS = pl.Schema({"identity": pl.Int64, "cursor": pl.Int64})
_CHANGES = {
    "unit": "The cursor has another type than the one that was read",
    "keys": "Other columns tell its rows apart than when they were read",
    "id": "The table has been made anew, or is on another cluster",
}


@dataclass(frozen=True)
class Page:
    rows: pl.DataFrame
    identities: pl.Series
    cursors: pl.Series
    resume: Any  # where the scan goes on
    # Where a change moves a row's cursor: the one that it had when it was new.
    first_cursors: pl.Series | None = None
    # For a recount, where the table knows when each was written.
    written: pl.Series | None = None

    @property
    def marks(self) -> pl.DataFrame:
        """Each row by its first cursor."""
        cursors = self.cursors if self.first_cursors is None else self.first_cursors
        return pl.DataFrame({"identity": self.identities, "cursor": cursors})


class ScannedTable(ABC):
    """Cursors are whole numbers, in a unit of the table's choosing."""

    # What the position rests on, under the keys of _CHANGES.
    basis: Mapping[str, str]
    lateness: int
    # Cursors above this lie in the future. Their rows are taken, and say nothing of how far the others have got.
    now: int

    @abstractmethod
    def newest(self, known: int | None) -> int | None:
        """A cursor up to `now` that a row has, and few rows exceed. It need not look below `known`."""

    @abstractmethod
    def pages(self, floor: int | None, resume: Any, *, is_recount: bool = False) -> Iterator[Page]:
        """All rows from that cursor on, in pages that are not empty. It ends only once it has seen the end."""

    @abstractmethod
    def spelled(self, cursor: int) -> str: ...

    @abstractmethod
    def has_rows(self) -> bool: ...

    @abstractmethod
    def close(self) -> None: ...


def identities_of(columns: Sequence[pl.Series]) -> pl.Series:
    """Hashes that no library's version changes."""

    def hashes(values: pl.Series) -> pl.Series:
        if values.dtype not in (pl.String, pl.Binary):
            return value_hashes(values)
        # Keys seldom repeat, and for such this is several times faster.
        digests = map(xxh3_64_intdigest, values.cast(pl.Binary).fill_null(b"").to_list())
        return pl.Series(np.fromiter(digests, np.uint64, len(values)).view(np.int64))

    return combined(list(map(hashes, columns)))


def check_columns_fit(rows: pl.DataFrame, columns: Columns) -> None:
    check_fit(chunk_of(rows, numbered(1, rows.height)), FrameReader(rows), columns)


def check_basis(table: ScannedTable, position: Position) -> None:
    former: Any = position.get("basis", table.basis)
    for key, change in _CHANGES.items():
        if former.get(key) != table.basis.get(key) and "treat_as" not in position:
            problem = f"{change}. Its rows may be new ones, or copies of those that were collected."
            raise SourceStoppedError(Stop(problem, may_be_same=key != "unit"))


class Scans:
    _tally: Tally

    def __init__(self, table: ScannedTable, label: str, position: Position, now: int) -> None:
        self._table, self._label, self._now = table, label, now
        self._position: dict[str, Any] = dict(position)

    def __iter__(self) -> Iterator[Delivery | Step]:
        position = self._position
        check_basis(self._table, position)
        if "treat_as" in position:
            yield Step(self._taking(self._chosen(position["treat_as"])))
        started_at = None if "basis" in position else self._now
        self._tally = Tally.of(position.get("tally"), self._table.lateness, dict(self._table.basis), started_at)
        if "scan" in position:
            yield from self._scan(position["scan"])
        has_floor = "floor" in position
        yield from self._scan(self._next_scan())
        if has_floor:
            yield from self._recount(position["floor"])

    def _taking(self, step: dict[str, Any]) -> Position:
        self._position.update(step)
        for key in (key for key, value in step.items() if value is None):
            del self._position[key]
        return step

    def _chosen(self, treat_as: str) -> dict[str, Any]:
        position, basis = self._position, self._table.basis
        if treat_as == "new":
            return dict.fromkeys(position)
        # Under other keys the memory knows no row again, so all up to the newest count as collected.
        passed = position.get("newest") if position["basis"].get("keys") != basis.get("keys") else None
        return {"treat_as": None, "basis": dict(basis), "newest": None, "passed": passed, "tally": None}

    def _next_scan(self) -> dict[str, Any]:
        table, newest = self._table, self._position.get("newest")
        if newest is None or newest < table.now - table.lateness:
            newest = _highest(newest, table.newest(newest))
        floor = _highest(self._position.get("floor"), None if newest is None else newest - table.lateness)
        return {"next_floor": floor, "resume": None}

    def _scan(self, scan: dict[str, Any]) -> Iterator[Delivery | Step]:
        table, position, next_floor = self._table, self._position, scan["next_floor"]
        known, has_met_rows = self._remembered().sort("identity", "cursor"), scan["resume"] is not None
        lowest = max(position.get("floor", _LOWEST), _LOWEST)
        for page in table.pages(position.get("floor"), scan["resume"]):
            marks, has_met_rows = pl.DataFrame({"identity": page.identities, "cursor": page.cursors}), True
            cursor, earlier = marks["cursor"], _cursors_in(known, marks["identity"])
            # The other rows have only been changed, and were there to be taken before.
            is_put = (page.marks["cursor"] > earlier).fill_null(True) & (page.marks["cursor"] >= lowest)
            is_new = is_put & earlier.is_null()
            if "passed" in position:
                is_new &= cursor > position["passed"]
            newest = _highest(position.get("newest"), cursor.filter(cursor <= table.now).max())
            step = {"basis": dict(table.basis), "newest": newest, "scan": scan | {"resume": page.resume}}
            # A row whose cursor has moved stays in reach for longer.
            step |= _memory_of(_from(marks.filter((cursor > earlier).fill_null(True)), next_floor))
            step |= self._counting(self._tally.adding(page.marks.filter(is_put))) if is_put.any() else {}
            if is_new.any():
                yield self._delivery(page.rows if is_new.all() else page.rows.filter(is_new), step)
            else:
                yield Step(self._taking(step))
        if not has_met_rows and "newest" in position and self._has_fallen_back():
            problem = (
                "The table's newest rows are gone, and it has older ones, which may or may not have been collected."
            )
            raise SourceStoppedError(Stop(problem))
        ending = {"floor": next_floor, "scan": None, "scanned_at": self._now, "basis": dict(table.basis)}
        yield Step(self._taking(self._forgetting(next_floor) | ending | self._counting(self._tally)))

    def _delivery(self, rows: pl.DataFrame, step: dict[str, Any]) -> Delivery:
        # The position alone says what was read: equal pages are different rows.
        return Delivery(self._label, rows, os.urandom(16).hex(), self._taking(step), tolerant=True)

    def _counting(self, tally: Tally) -> dict[str, Any]:
        self._tally = tally
        return {"tally": tally.stored()}

    def _recount(self, floor: int) -> Iterator[Delivery | Step]:
        """Finds the rows that came below the floor."""
        if not (tally := self._tally.within_reach(floor)).is_due(self._now):
            return
        found = recount(tally, partial(self._settled, tally, floor))
        step = self._counting(replace(found.tally, recounted_at=self._now))
        if found.missed is not None:
            yield Step({}, self._warning(found.missed, tally))
        yield Step(self._taking(step)) if found.late_rows is None else self._delivery(found.late_rows, step)

    def _settled(self, tally: Tally, floor: int) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Rows and their marks, without those that the next scan will take."""
        known = self._remembered().sort("identity", "cursor")
        for page in self._table.pages(tally.lowest, None, is_recount=True):
            marks = page.marks.with_columns(written=pl.lit(None, pl.Int64) if page.written is None else page.written)
            was_met = (marks["cursor"] <= _cursors_in(known, page.identities)).fill_null(False)
            is_settled = was_met | (marks["cursor"] < max(floor, _LOWEST))
            yield page.rows.filter(is_settled), marks.filter(is_settled)

    def _warning(self, missed: pl.DataFrame, tally: Tally) -> str:
        first, last = missed["stretch"].sort()[[0, -1]]
        start = "" if first == tally.first else f"from {self._table.spelled(first * tally.width)} "
        rows = counted(int(missed["gained"].clip(1).sum()), "row")
        return (
            f"The source '{self._label}' has NOT collected at least {rows} {start}up to "
            f"{self._table.spelled((last + 1) * tally.width)}, which came more than its lateness behind and cannot be "
            "told from the earlier rows there. Collect them from a file; to prevent it, raise lateness."
        )

    def _has_fallen_back(self) -> bool:
        # It is asked once more, as an emptied table may have gained a new row just now.
        return self._table.has_rows() and not any(self._table.pages(self._position.get("floor"), None))

    def _memories(self) -> dict[str, Any]:
        return {key: value for key, value in self._position.items() if key.startswith(_MEMORY)}

    def _remembered(self) -> pl.DataFrame:
        parts = (unpacked(each["rows"]) for each in self._memories().values())
        return pl.concat([_MARKS.to_frame(), *parts])

    def _forgetting(self, floor: int | None) -> dict[str, Any]:
        memories = self._memories()
        gone = [key for key, each in memories.items() if floor is not None and each["top"] < floor]
        if len(memories) - len(gone) > _MOST_MEMORIES:
            return dict.fromkeys(memories) | _memory_of(_from(self._remembered(), floor))
        return dict.fromkeys(gone)


def _highest(*cursors: Any) -> int | None:
    return max((each for each in cursors if each is not None), default=None)


def _from(marks: pl.DataFrame, floor: int | None) -> pl.DataFrame:
    return marks if floor is None else marks.filter(pl.col("cursor") >= floor)


def _cursors_in(known: pl.DataFrame, identities: pl.Series) -> pl.Series:
    """The last cursor that each was remembered with. `known` is sorted."""
    if known.is_empty():
        return identities.clear(len(identities))
    at = np.searchsorted(known["identity"].to_numpy(), identities.to_numpy(), "right") - 1
    found = known[at.clip(0)]
    return found["cursor"].set(found["identity"] != identities, None)


def _memory_of(marks: pl.DataFrame) -> dict[str, Any]:
    """An entry of its own, so that a poll writes only what it adds."""
    if marks.is_empty():
        return {}
    return {_MEMORY + os.urandom(8).hex(): {"top": marks["cursor"].max(), "rows": packed(marks)}}
