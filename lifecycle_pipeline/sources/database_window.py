"""Moving the window along a table, one page at a time."""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.sources import database_format_1 as format_1
from lifecycle_pipeline.sources.database_comparison import Comparison
from lifecycle_pipeline.sources.database_continuity import NO_ROWS, Continuity, StartAgain, Verdict
from lifecycle_pipeline.sources.database_fetching import IN_NEW, IN_OLD, PASSED, PLACE, Fetcher, Start
from lifecycle_pipeline.sources.database_late_rows import known_as
from lifecycle_pipeline.sources.database_memory import (
    NO_TIME,
    Basis,
    Memory,
    alike,
    basis_of,
    described,
    in_order,
    latest_time,
    order_against,
    times,
)
from lifecycle_pipeline.sources.database_stretches import Rows

# However few rows the table keeps, so many of those that it had stay in the window.
LEAST_REMEMBERED = 2_000


@dataclass(frozen=True)
class Page:
    rows: pl.DataFrame  # the new ones
    top: str | None
    step: Position
    is_last: bool
    # From the old floor to the new: the rows that are there, and those that were.
    left_behind: tuple[str | None, str, Rows, Rows] | None


class Window:
    def __init__(self, fetcher: Fetcher, continuity: Continuity, position: Position) -> None:
        self._fetcher, self._table, self._late_rows = fetcher, fetcher.table, fetcher.late_rows
        self._continuity = continuity
        self._stored: dict[str, Any] = dict(position)
        self._memory = Memory.of(position.get("window"))
        continuity.check_cursor(self._memory)

    def next_page(self) -> Page | None:
        """None if the table is empty, and cannot be asked about the old cursor's values."""
        table, old, stored = self._table, self._memory, self._stored
        if old.top and table.cursor_type not in (None, stored.get("type")) and table.is_empty():
            return None
        rows, floor, end, full = self._fetcher.fetch(self._start())
        basis = basis_of(table, rows, old.basis)
        edges = rows[PLACE] & (IN_OLD | IN_NEW) > 0
        numbers, at_edges = edges.arg_true().alias("row"), rows.filter(edges)
        found = described(table, at_edges, basis).with_columns(numbers, place=at_edges[PLACE])
        step: dict[str, Any] = {}
        seen, verdict = self._compared(rows, at_edges, found, basis, full, step)
        is_new = (rows[PLACE] & IN_OLD == 0).scatter(pl.concat([seen.unknown["row"], verdict.taken]).sort(), True)
        is_new = is_new.scatter(verdict.passed.sort(), False) & ~self._are_passed(rows)

        is_higher = (rows[PLACE] & IN_OLD == 0).any() or (verdict.has_started_again and not full)
        kept = found.filter(pl.col("place") & IN_NEW > 0).drop("row", "place")
        absent, forgotten = self._absent(seen, verdict, found if full else None, kept, floor, basis)
        remembered = pl.concat(alike(kept, absent))
        remembered = remembered.sort(in_order(table, remembered), maintain_order=True)
        self._memory = Memory(floor, end if is_higher else old.top, remembered, basis)
        step |= self._step(old, seen, verdict, rows, full)
        self._stored = {key: value for key, value in (stored | step).items() if value is not None}

        left_behind = None
        if floor and floor != old.floor:
            leaving = rows[list(dict.fromkeys([table.cursor, *table.series]))].filter(rows[PLACE] & IN_NEW == 0)
            left_behind = (old.floor, floor, known_as(table, leaving), Rows(forgotten["cursor"]))
        return Page(rows.filter(is_new), self._memory.top, step, not full, left_behind)

    def _start(self) -> Start:
        """A table whose old rows are deleted never fills the window, so its floor rises to a former top: the mark."""
        old, mark, passing = self._memory, self._stored.get("mark"), self._stored.get("passing")
        enough = min(self._late_rows, max(old.present.height, LEAST_REMEMBERED))
        least_floor = old.floor
        # An empty SQLite table does not show how its cursors sort.
        if (
            mark
            and self._table.cursor_type
            and (order_against(self._table, old.rows, mark["cursor"]) > 0).sum() >= enough
        ):
            least_floor = mark["top"]
        return Start(
            old.floor,
            old.top,
            old.present.height,
            least_floor,
            passing and passing["up_to"],
            format_1.KEY in self._stored,
        )

    def _are_passed(self, rows: pl.DataFrame) -> pl.Series:
        passed, newest = rows[PLACE] & PASSED > 0, (self._stored.get("passing") or {}).get("newest")
        return passed if newest is None else passed & (times(self._table, rows) <= newest)

    def _compared(
        self,
        rows: pl.DataFrame,
        at_edges: pl.DataFrame,
        found: pl.DataFrame,
        basis: Basis,
        is_full: bool,
        step: dict[str, Any],
    ) -> tuple[Comparison, Verdict]:
        table, continuity, old = self._table, self._continuity, self._memory
        comparable = old.comparable(basis)
        if comparable != basis:
            found = described(table, at_edges, comparable).with_columns(found["row", "place"])
        if old.basis.get("time") != basis["time"]:
            continuity.newest = NO_TIME
        again = found.filter(pl.col("place") & IN_OLD > 0)
        seen = Comparison(table, old.under(comparable).rows, again, are_events=continuity.are_events)
        candidates, look_old = again.clear(), False
        if seen.displaced.height:
            moments = times(table, rows)
            could_repeat = moments.is_in(seen.displaced["time"].implode())
            could_repeat.scatter(seen.pairs.filter("is_same")["row"].sort(), False)
            candidates = described(table, rows.filter(could_repeat), comparable)
            candidates = candidates.with_columns(row=could_repeat.arg_true())
            look_old = is_full and again.height < rows.height and bool((moments < continuity.newest).all())
            look_old = look_old or (not seen.holds and self._look_forgotten(rows, comparable))
        verdict = continuity.judge(old, seen, candidates, look_old)
        if (earlier := format_1.OldWindow.of(self._stored.get(format_1.KEY))) is not None:
            passed = self._in_format_1(earlier, rows, seen, step)
            verdict = replace(verdict, passed=pl.concat([verdict.passed, passed]))
        return seen, verdict

    def _look_forgotten(self, rows: pl.DataFrame, basis: Basis) -> bool:
        """Whether most rows above a full window have the series and times of collected rows below it.

        A poll in the middle of a reload sees only those.
        """
        old, first = self._memory.rows, self._continuity.first.rows
        if old.height < self._late_rows or first.is_empty() or self._continuity.newest < 0:
            return False
        above = described(self._table, rows.filter(pl.col(PLACE) & IN_OLD == 0).head(LEAST_REMEMBERED), basis)
        earliest, latest = first["time"].to_numpy().min(), old["time"].to_numpy().min()
        is_known = above["series"].is_in(pl.concat([old["series"], first["series"]]).implode())
        return (is_known & above["time"].is_between(earliest, latest, "left")).sum() > above.height / 2

    def _in_format_1(
        self, earlier: format_1.OldWindow, rows: pl.DataFrame, seen: Comparison, step: dict[str, Any]
    ) -> pl.Series:
        """The unknown rows that were collected while the position had that format."""
        table, old, unknown = self._table, self._memory, seen.unknown["row"]
        problem = (
            f"The rows with a '{table.cursor}' of up to {old.top} are not those that the release before had read. "
            "Either the values have started again, or the rows were changed, or are now read in another way."
        )
        is_first = "type" not in self._stored
        if unknown.is_empty():
            below = table.below(None, old.floor) if old.floor and is_first and not table.cursor_is_time else None
            if below and table.cursor_at(0, "DESC", below) and self._continuity.is_new(problem):
                raise StartAgain
            return NO_ROWS
        known = earlier.among(table, rows[unknown], unknown)
        holds = known.has_equal or seen.holds or (old.rows.height > 0 and known.rows.is_empty())
        step[format_1.KEY] = known.rest.stored() if known.rest.hashes.height else None
        if holds and not (is_first and known.leaves_doubt):
            return known.rows
        if not self._continuity.is_new(problem):
            raise StartAgain(old.top)
        if not holds:
            raise StartAgain
        return known.rows

    def _absent(
        self,
        seen: Comparison,
        verdict: Verdict,
        part: pl.DataFrame | None,
        kept: pl.DataFrame,
        floor: str | None,
        basis: Basis,
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The rows that were not found: those that stay in the window, and those that it leaves behind.

        `part` is given for a page that may end before the window does.
        """
        table, old, mark = self._table, self._memory, self._stored.get("mark")
        numbers = seen.absent["old"]
        if verdict.has_started_again:
            numbers = numbers.filter(~numbers.is_in(seen.absent_at_top.implode()))
        absent = old.under(basis).rows[numbers]
        was_read: pl.Series | bool = True
        if part is not None and part.height:
            was_read = order_against(table, absent, part.sort(in_order(table, part))["cursor"][-1]) <= 0
        absent = absent.with_columns(gone=pl.col("gone") | was_read)
        if floor == old.floor or absent.is_empty() or (kept.is_empty() and not mark):
            return absent, absent.clear()
        if mark and (floor == mark["top"] or kept.is_empty()):
            lowest = mark["cursor"]
        else:
            lowest = kept.sort(in_order(table, kept))["cursor"][0]
        is_below = order_against(table, absent, lowest) < 0
        return absent.filter(~is_below), absent.filter(is_below)

    def _step(self, old: Memory, seen: Comparison, verdict: Verdict, rows: pl.DataFrame, is_full: bool) -> Position:
        """The entries that have changed."""
        table, continuity, new, stored = self._table, self._continuity, self._memory, self._stored
        newest = max(continuity.newest, latest_time(table, rows), new.present["time"].to_numpy().max(initial=NO_TIME))
        continuity.newest = int(newest)
        has_moved = new.floor != old.floor or verdict.has_started_again
        mark = None if has_moved else stored.get("mark")
        if not mark and new.rows["gone"].any():
            mark = {"top": new.top, "cursor": new.rows["cursor"][-1]}
        entries = {"cursor": table.cursor, "newest": continuity.newest, "mark": mark, "treat_as": None}
        entries |= {
            "type": table.cursor_type or stored.get("type"),
            "passing": stored.get("passing") if is_full else None,
        }
        if has_moved:
            entries[format_1.KEY] = None
        step = {key: value for key, value in entries.items() if value != stored.get(key)}
        if new.differs_from(old):
            step["window"] = new.stored()
        were_updated = seen.pairs.filter(~pl.col("is_equal")).height > seen.pairs.height / 2
        if new.top and (continuity.first.top is None or continuity.choice or verdict.has_started_again):
            step |= continuity.learn_first_rows(new.top)
        elif were_updated or new.basis != old.basis:
            step |= continuity.update_first_rows()
        continuity.choice = None
        return step
