"""The rows that a stretch below the window has gained."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.sources.database_memory import cursors, times
from lifecycle_pipeline.sources.database_stretches import Rows, Stretch, Stretches
from lifecycle_pipeline.sources.database_table import Table


def known_as(table: Table, rows: pl.DataFrame) -> Rows:
    return Rows(cursors(table, rows), [rows[name] for name in table.series])


def late_rows_in(
    stretch: Stretch, stretches: Stretches, table: Table, newest: int
) -> Iterator[tuple[pl.DataFrame, Position, str]]:
    """New rows, the step that stores them, and a description of any that cannot be told from earlier ones."""
    nothing = pl.DataFrame()
    if (count := table.count(table.below(stretch.low, stretch.high))) == stretch.rows:
        return
    if stretch.cursors is None:
        where = f"from {stretch.low or 'the start'} up to {stretch.high}"
        yield nothing, stretches.put(replace(stretch, rows=count)), _described(table, count - stretch.rows, where)
        return
    low, count = stretch.low, 0
    while low != stretch.high:
        part = table.below(low, high := _end_of_part(table, low, stretch.high))
        rows = table.frame(part, [table.cursor])
        # Mostly rows were only deleted, and their cursors show that.
        if stretch.surplus(Rows(cursors(table, rows))).any():
            known = known_as(table, rows := table.frame(part))
            are_later = (times(table, rows) > newest) & (newest > 0)
            if (new := stretch.certainly_new(known, are_later.to_numpy())).any():
                stretch = stretch.adding(known, new)
                yield rows.filter(new), stretches.put(stretch), ""
            if (missed := stretch.surplus(known)).any():
                # Which of them are new is not known, so no identity is learnt.
                stretch = replace(stretch.adding(known, missed), ties=stretch.ties)
                first, last = as_text(rows[table.cursor].filter(missed).sort()).gather([0, -1])
                where = f"of {first}" if first == last else f"from {first} to {last}"
                yield nothing, stretches.put(stretch), _described(table, int(missed.sum()), where)
        low, count = high, count + rows.height
    yield nothing, stretches.put(replace(stretch, rows=count)), ""


def _end_of_part(table: Table, low: str | None, high: str) -> str:
    """A stretch may have gained any number of rows. Those with equal cursors stay together."""
    if (last := table.cursor_at(table.page_rows, "ASC", table.below(low, high))) is None:
        return high
    return table.cursor_at(0, "ASC", f"{table.below(low, high)} AND {table.cursor_is('>', last)}") or high


def _described(table: Table, rows: int, where: str) -> str:
    return f"{counted(rows, 'row')} with a '{table.cursor}' {where}" if rows > 0 else ""
