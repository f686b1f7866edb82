"""Reading a table a page at a time, and each row once.

The position is a window: the cursor values from `floor` to `top`, with what is remembered of each row that was in it.
Every page starts at the floor again, so it finds the rows that tied with the top or committed late, and shows whether
the table is still the same: see `database_continuity`. Rows that come below the floor are found by counting: see
`database_late_rows`.
"""

import os
import random
from collections.abc import Iterator
from typing import Any, cast

import polars as pl

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.sources.base import Delivery, SourceError, Step
from lifecycle_pipeline.sources.database import OLD_TEXT, DatabaseSource
from lifecycle_pipeline.sources.database_continuity import Continuity, StartAgain
from lifecycle_pipeline.sources.database_fetching import Fetcher
from lifecycle_pipeline.sources.database_late_rows import late_rows_in
from lifecycle_pipeline.sources.database_memory import NO_TIME, latest_time, times
from lifecycle_pipeline.sources.database_rows import TableRows
from lifecycle_pipeline.sources.database_stretches import Stretches
from lifecycle_pipeline.sources.database_table import Table
from lifecycle_pipeline.sources.database_window import Window


class Pages:
    def __init__(self, source: DatabaseSource, table: Table, definition: DatasetDefinition, now: int) -> None:
        self._source, self._table, self._definition, self._now = source, table, definition, now

    def _check_cursor_name(self, position: Position) -> None:
        if (former := position.get("cursor", self._table.cursor)) != self._table.cursor:
            problem = f"Its position is a value of '{former}', and the cursor is now '{self._table.cursor}'."
            raise SourceError(problem, "Change it back, or give the source a new name to read it from the start.")

    def backlog(self, position: Position) -> int:
        """At least 1 where the table has changed in a way that only reading it can judge."""
        self._check_cursor_name(position)
        table, stored = self._table, cast(Any, position)
        window = stored.get("window", {})
        if window.get("top") and table.cursor_type not in (None, stored.get("type", table.cursor_type)):
            return int(not table.is_empty())
        rows, newer = table.count_above(window.get("floor"), window.get("top"))
        in_window = rows - window.get("present", rows - newer)
        # Nothing is stored here, so an older stretch is chosen by chance rather than in turn.
        stretches = Stretches(position).all
        sample = [*stretches[-1:], *random.sample(stretches[:-1], len(stretches) > 1)]
        gained = [max(newer, in_window) or in_window]
        gained += [table.count(table.below(each.low, each.high)) - each.rows for each in sample]
        # Where rows were deleted the count proves nothing, so they are read once more.
        waiting = max(sum(each for each in gained if each > 0), min(gained) < 0)
        is_unsettled = any(key in position for key in ("treat_as", "after", "passing"))
        return int(waiting or is_unsettled or self._ends_otherwise(window, stored.get("newest", NO_TIME)))

    def _ends_otherwise(self, window: Any, newest: int) -> bool:
        """As many other rows may have taken the place of those that were read."""
        table = self._table
        if not window.get("top") or (last := table.first(1, "DESC", table.between(None, window["top"]))).is_empty():
            return False
        if "last_times" not in window:
            return True
        time, (earliest, latest) = times(table, last).item(), window["last_times"]
        return bool(time > newest > 0 if earliest is None else not earliest <= time <= latest)

    def after(self, position: Position) -> Iterator[Delivery | Step]:
        self._check_cursor_name(position)
        position = dict(position)
        while True:
            try:
                with Fetcher(self._table, self._source.late_rows) as fetcher:
                    for each in self._poll(position, fetcher):
                        position.update(each.step)
                        yield each
                return
            except StartAgain as again:
                passing: Any = {"up_to": again.up_to, "newest": again.newest} if again.up_to else None
                step = dict.fromkeys(position.keys() - {OLD_TEXT}) | {"cursor": self._table.cursor, "passing": passing}
                yield self._delivery(f"at {again.up_to}", again.rows, step) if again.rows.height else Step(step)
                position = {key: value for key, value in step.items() if value is not None}

    def _poll(self, position: Position, fetcher: Fetcher) -> Iterator[Delivery | Step]:
        table, stretches = self._table, Stretches(position)
        if "type" not in position and table.cursor_was_read_otherwise:
            # Format 1 packed other values for these rows, so all would look new.
            yield from (Step(stretches.put(each.forgotten())) for each in stretches.all if each.cursors)
        continuity = Continuity(table, self._definition, position, stretches)
        window, newest = Window(fetcher, continuity, position), continuity.newest
        # First the window, as nothing may be taken from a table that is not the same.
        if (page := window.next_page()) is None:
            return
        due, checked = stretches.due(self._now)
        for stretch in [stretches.all[number] for number in due]:
            for rows, step, warning in late_rows_in(stretch, stretches, table, newest):
                if rows.height:
                    continuity.newest = max(continuity.newest, latest_time(table, rows))
                    yield self._delivery(f"late, below {stretch.high}", rows, {**step, "newest": continuity.newest})
                else:
                    yield Step(step, warning and self._warning(warning))
        if checked:
            yield Step(checked)
        while page:
            step = {**page.step, **(stretches.extend(*page.left_behind) if page.left_behind else {})}
            step |= {"newest": continuity.newest} if "newest" in step else {}
            if page.rows.height:
                yield self._delivery(f"up to {page.top}", page.rows, step)
            elif step:
                yield Step(step)
            page = None if page.is_last else window.next_page()

    def _delivery(self, which: str, rows: pl.DataFrame, step: Position) -> Delivery:
        # The position alone says what was read: equal pages are different rows.
        table = self._table
        reader = TableRows(rows, table.delivered, list(dict.fromkeys([table.cursor, *table.keys])))
        return Delivery(f"{self._source.label} {which}", reader, os.urandom(16).hex(), step, tolerant=True)

    def _warning(self, missed: str) -> str:
        return (
            f"The source '{self._source.label}' has NOT collected {missed}, which came more than late_rows "
            f"({self._source.late_rows:,}) behind and cannot be told from the earlier rows there. Unless they are "
            "those, loaded again, collect them from a file; to prevent it, use a unique id as the cursor, or raise "
            "late_rows."
        )
