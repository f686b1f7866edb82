"""Fetching a table's pages. The server works on the next one while this one is judged and written."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import polars as pl

from lifecycle_pipeline.sources.database_table import Table

# A column whose bits tell whether a row is in the old window or in the new one, and whether it is to be passed over.
PLACE = "_place_in_window"
IN_OLD, IN_NEW, PASSED = 1, 2, 4


@dataclass(frozen=True)
class Start:
    """The old window, from which a page is read. Cursors are SQL."""

    floor: str | None
    top: str | None
    # Only the page's length depends on it.
    rows: int = field(compare=False)
    # Of the new window.
    least_floor: str | None
    passed_up_to: str | None
    is_of_format_1: bool


class Fetched(NamedTuple):
    rows: pl.DataFrame
    floor: str | None
    end: str | None
    is_full: bool


class Fetcher(ExitStack):
    def __init__(self, table: Table, late_rows: int) -> None:
        super().__init__()
        self.table, self.late_rows = table, late_rows
        self._coming: dict[Start, Future[Fetched]] = {}

    @cached_property
    def _ahead(self) -> tuple[Table, ThreadPoolExecutor] | None:
        """None if a second connection is refused, as an account may be allowed only one."""
        try:
            table = self.table.another()
        # Each driver has errors of its own. Any other cause stops the first connection too.
        except Exception:
            return None
        return self.enter_context(closing(table)), self.enter_context(ThreadPoolExecutor(1))

    def fetch(self, start: Start) -> Fetched:
        """Mostly the next page starts where this one ends. If not, it was fetched in vain."""
        coming, self._coming = self._coming.get(start), {}
        page = coming.result() if coming else self._fetched(self.table, start)
        if page.is_full and self._ahead:
            (table, pool), kept = self._ahead, int((page.rows[PLACE] & IN_NEW > 0).sum())
            likely = replace(start, floor=page.floor, top=page.end, rows=kept, least_floor=page.floor)
            self._coming = {likely: pool.submit(self._fetched, table, likely)}
        return page

    def _fetched(self, table: Table, start: Start) -> Fetched:
        full = table.cursor_at(start.rows + table.page_rows, "ASC", table.between(start.floor))
        if (end := full or table.cursor_at(0, "DESC", table.between(start.floor))) is None:
            return Fetched(table.no_rows.with_columns(pl.Series(PLACE, [], pl.Int8)), start.floor, None, False)
        floor = table.cursor_at(self.late_rows, "DESC", table.between(start.least_floor, end)) or start.least_floor
        bounds = {IN_OLD: ("<=", start.top), IN_NEW: (">=", floor), PASSED: ("<=", start.passed_up_to)}
        bits = {bit: (sign, value) for bit, (sign, value) in bounds.items() if value}
        rows = table.page(table.between(start.floor, end), bits, PLACE, with_former=start.is_of_format_1)
        return Fetched(rows if floor else rows.with_columns(pl.col(PLACE) | IN_NEW), floor, end, full is not None)
