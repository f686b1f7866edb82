"""Whether a table is still the one that was read, and what follows if not: going on, starting again, or a stop."""

from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import polars as pl

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.model.stops import Stop
from lifecycle_pipeline.sources import database_format_1 as format_1
from lifecycle_pipeline.sources.base import SourceStoppedError
from lifecycle_pipeline.sources.database_comparison import Comparison
from lifecycle_pipeline.sources.database_memory import (
    NO_TIME,
    Memory,
    alike,
    basis_of,
    cursors,
    described,
    in_order,
    times,
)
from lifecycle_pipeline.sources.database_retyping import last_collected
from lifecycle_pipeline.sources.database_stretches import Rows, Stretches
from lifecycle_pipeline.sources.database_table import Table

_FIRST_ROWS = 100
NO_ROWS = pl.Series("row", [], pl.UInt32)


@dataclass
class StartAgain(Exception):
    """The table is read from its start, to be learnt afresh. Rows up to a cursor count as collected."""

    up_to: str | None = None
    # Except those with a later time than this.
    newest: int | None = None
    # New rows that this would pass over.
    rows: pl.DataFrame = field(default_factory=pl.DataFrame)


@dataclass(frozen=True)
class Verdict:
    # Rows under known cursors that are new, and rows under unknown ones that are not.
    taken: pl.Series
    passed: pl.Series
    # Whether the remembered rows above the last that is still there are gone for good.
    has_started_again: bool = False


class Continuity:
    """For one poll. A person's choice settles whatever is in doubt on its first page, and nothing later."""

    def __init__(self, table: Table, definition: DatasetDefinition, position: Position, stretches: Stretches) -> None:
        stored: Any = position
        self._table, self._stored, self._stretches = table, stored, stretches
        self._is_keyed, self.are_events = bool(definition.keys), definition.input.rows == "events"
        self.choice: str | None = stored.get("treat_as")
        # The latest time that was collected, and the table's lowest rows, where ids start again.
        self.newest: int = stored.get("newest", NO_TIME)
        self.first = Memory.of(stored.get("first"))

    def is_new(self, problem: str) -> bool:
        """What a person has chosen for rows in doubt."""
        if self.choice is None:
            raise SourceStoppedError(Stop(problem, has_cursor=True))
        return self.choice == "new"

    def check_cursor(self, window: Memory) -> None:
        table, stored = self._table, self._stored
        if (after := stored.get("after")) is not None:
            if (cursor := table.cursor_equal_to(after)) is None:
                raise SourceStoppedError(Stop(f"No row has {after} as its '{table.cursor}'.", has_cursor=True))
            raise StartAgain(cursor)
        if window.top is None or table.cursor_type in (None, stored.get("type")):
            return
        highest = table.cursor_at(0, "DESC", table.between())
        if highest is None or ("type" not in stored and format_1.spelled_alike(window.top, highest)):
            return
        self._find_again(window, f"The cursor '{table.cursor}' has changed its type")

    def _find_again(self, window: Memory, change: str) -> NoReturn:
        if found := last_collected(self._table, window, sum(each.rows for each in self._stretches.all)):
            raise StartAgain(found[0], rows=found[1])
        if self.choice == "new":
            raise StartAgain
        problem = f"{change}, and the rows do not show which were collected. It had been read up to {window.top}."
        raise SourceStoppedError(Stop(problem, may_be_same=False, has_cursor=True))

    def judge(self, window: Memory, seen: Comparison, candidates: pl.DataFrame, look_old: bool) -> Verdict:
        """`candidates` are the page's rows that could repeat a displaced one. `look_old`: by their times."""
        table, repeats = self._table, NO_ROWS
        if seen.times_were_rounded():
            self._find_again(window, f"The values of the cursor '{table.cursor}' have been rounded")
        # A keyed dataset knows its repeats, and an earlier value that comes again is a correction.
        if not self._is_keyed:
            repeats = self._repeats(window, seen, seen.repeats(candidates, self.newest), look_old)
        holds_below = window.floor is not None and self._holds_below(window, seen, repeats)
        suspects, passed = seen.suspects(self.newest, repeats, holds_below=holds_below), repeats
        if (ties := seen.blind_ties()).height and not self.is_new(
            f"The columns have changed, and {counted(ties.height, 'new row')} can no longer be told from collected "
            f"ones with the same '{table.cursor}'."
        ):
            passed = pl.concat([repeats, ties["row"]])
        # Under a time of update, records take each other's places all the while. A keyed dataset tells them apart.
        are_new = suspects["is_new"].all() or (self._is_keyed and not table.counts_in_numbers)
        if suspects.is_empty() or not (are_new or self.is_new(self._replaced(window))):
            return Verdict(NO_ROWS, passed)
        return Verdict(suspects["row"], passed, has_started_again=True)

    def _replaced(self, window: Memory) -> str:
        return (
            f"The table has other rows than before under values of '{self._table.cursor}' that were collected (up to "
            f"{window.top}). Either those values have started again, or the rows were changed."
        )

    def _repeats(self, window: Memory, seen: Comparison, repeats: pl.Series, look_old: bool) -> pl.Series:
        """Samples that come again under other cursors are passed over. Events, or rows with keys, may only look so."""
        may_be_twins = self.are_events or bool({*self._table.keys} - {self._table.cursor})
        if seen.holds or not (may_be_twins or window.floor):
            return NO_ROWS if may_be_twins else repeats
        if (repeats.is_empty() and not (look_old and window.floor)) or self.is_new(self._reloaded()):
            return NO_ROWS
        if window.floor:
            self._go_by_time()
        return repeats

    def _reloaded(self) -> str:
        return (
            "The rows that were read last are gone, and rows like them have come under other values of "
            f"'{self._table.cursor}', as if the table had been loaded again."
        )

    def _go_by_time(self) -> NoReturn:
        highest = self._table.cursor_at(0, "DESC", self._table.between())
        raise StartAgain(highest, self.newest if self.newest > 0 else None)

    def _holds_below(self, window: Memory, seen: Comparison, repeats: pl.Series) -> bool:
        """Whether the first rows are still there. Ids that start again do not reach the window for a long time."""
        table = self._table
        if table.cursor_is_time or not window.floor:
            return False
        if seen.holds or window.rows.is_empty():
            self._check_first_rows_stay(window)
            return False
        under_floor = table.below(None, window.floor)
        if (highest := table.first(1, "DESC", under_floor)).is_empty():
            return False
        was_collected = self._stretches.may_have_had(Rows(cursors(table, highest)))
        if not was_collected and not self._is_keyed:
            rows = self._described(window, table.first(table.page_rows, "DESC", under_floor))
            if len(seen.repeats(rows, self.newest)) and not self.is_new(self._reloaded()):
                self._go_by_time()
        first, suspects = self._first_rows(), seen.suspects(self.newest, repeats)
        # Where later rows have come, first rows that still have their times were only updated.
        has_later = self._are_later(highest) or suspects["is_later"].any()
        holds = first.has_equal or (has_later and first.pairs["is_same"].any())
        is_replaced = not holds and (first.pairs.height > 0 or not suspects["is_later"].all())
        if not (is_replaced or self._are_later(highest)):
            return holds
        earliest = table.first(1, "ASC", table.between(None, window.top), table.times)
        if self._are_later(earliest) and suspects["is_new"].all() and not first.keeps_values():
            raise StartAgain
        if (is_replaced or was_collected) and self.is_new(self._replaced(window)):
            if is_replaced:
                raise StartAgain
            self._go_by_time()
        self.newest = max(self.newest, times(table, highest).item())
        return holds

    def _check_first_rows_stay(self, window: Memory) -> None:
        """Once old rows are deleted, ids can start again while the newest rows are still there."""
        table, first = self._table, self.first
        if first.top is None or self.newest < 0:
            return
        rows = table.frame(f"{table.between(first.floor, first.top)} LIMIT {2 * _FIRST_ROWS}")
        if not (times(table, rows) > self.newest).any():
            return
        stretch, suspects = self._stretches.all[0], self._first_rows().suspects(self.newest, NO_ROWS)
        were_deleted = suspects.height and table.count(table.below(stretch.low, stretch.high)) != stretch.rows
        if were_deleted and self.is_new(self._replaced(window)):
            self._go_by_time()

    def _are_later(self, rows: pl.DataFrame) -> bool:
        return self.newest > 0 and bool((times(self._table, rows) > self.newest).all())

    def _described(self, memory: Memory, rows: pl.DataFrame) -> pl.DataFrame:
        basis = memory.comparable(basis_of(self._table, rows, memory.basis))
        return described(self._table, rows, basis).with_row_index("row")

    def _first_rows(self) -> Comparison:
        table, first = self._table, self.first
        rows = table.first(2 * _FIRST_ROWS if first.top else 0, "ASC", table.between(first.floor, first.top))
        known = first.under(first.comparable(basis_of(table, rows, first.basis))).rows
        return Comparison(table, known, self._described(first, rows), by_keys=False)

    def learn_first_rows(self, top: str) -> Position:
        table = self._table
        if table.cursor_is_time or (floor := table.cursor_at(0, "ASC", table.between())) is None:
            return {}
        top = table.cursor_at(_FIRST_ROWS - 1, "ASC", table.between(None, top)) or top
        self.first = replace(Memory.of(None), floor=floor, top=top)
        return self.update_first_rows()

    def update_first_rows(self) -> Position:
        """Those that were deleted stay, as ids start again where they were."""
        table, first = self._table, self.first
        if first.top is None:
            return {}
        rows = table.first(_FIRST_ROWS, "ASC", table.between(first.floor, first.top))
        basis = basis_of(table, rows, first.basis)
        known, found = alike(first.under(basis).rows, described(table, rows, basis))
        rows = pl.concat([known.join(found, "cursor", "anti"), found])
        self.first = replace(first, rows=rows.sort(in_order(table, rows)).head(_FIRST_ROWS), basis=basis)
        return {"first": self.first.stored()}
