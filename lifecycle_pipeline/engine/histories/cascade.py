"""One summary at several scopes. Each comes from the coarsest one before it that fits, so raw rows are read once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from lifecycle_pipeline.model.layout import Layout, Table
from lifecycle_pipeline.model.periods import Grain
from lifecycle_pipeline.rollup.summaries import adapt, merge
from lifecycle_pipeline.store.tables.database import Database
from lifecycle_pipeline.store.tables.row_filter import RowFilter
from lifecycle_pipeline.store.tables.rows import Rows


def supplies(source: Layout, table: Table) -> bool:
    """Whether each bucket of the source lies in one of the table's. A whole week may straddle two months."""
    assert isinstance(source.grain, Grain)
    if source.whole_weeks and source.grain.unit == "week":
        return source.grain == table.grain
    return source.grain.fits_in(table.grain)


def finer_than(table: Table, tables: Sequence[Table]) -> list[Table]:
    """Those of a view's tables that supply this one, coarsest first."""
    return [each for each in reversed(tables) if each != table and supplies(each.layout, table)]


def base_layout(tables: Sequence[Table], row_filter: RowFilter | None) -> Layout:
    """What raw rows are summarised to: it supplies all these tables of one view, and has the filter's keys."""
    finest = tables[0].layout
    grain = finest.grain if all(supplies(finest, table) for table in tables) else Grain(1, "day")
    more = (key for key in row_filter.keys if not finest.has_keys([key])) if row_filter else ()
    return replace(finest, grain=grain, keys=(*finest.keys, *more))


def regrouped(states: pl.DataFrame, source: Layout, table: Table, row_filter: RowFilter | None = None) -> pl.DataFrame:
    states = row_filter.matching(states) if row_filter else states
    return states if source == table.layout else merge(adapt(states, source, table.layout), table.layout)


def cascade(states: pl.DataFrame, layout: Layout, tables: Sequence[Table]) -> Iterator[tuple[Table, pl.DataFrame]]:
    """For tables of one view, finest first, that the layout supplies."""
    done = [(states, layout)]
    for table in tables:
        source = next(each for each in reversed(done) if supplies(each[1], table))
        done.append((regrouped(*source, table), table.layout))
        yield table, done[-1][0]


def read_as(database: Database, source: Table, rows: Rows, table: Table) -> Iterator[pl.DataFrame]:
    for each in database.slices(source, rows):
        yield regrouped(database.read(source, each), source.layout, table)
