"""The page `log`: what was done to a dataset, and by whom."""

from collections.abc import Iterator
from itertools import chain

import polars as pl

from lifecycle_pipeline.actions.querying.paging import rows_from
from lifecycle_pipeline.actions.watching.logs import wanted_entries
from lifecycle_pipeline.model.dtypes import TIME
from lifecycle_pipeline.model.instants import EARLIEST, to_datetime
from lifecycle_pipeline.pages.tables import page_of
from lifecycle_pipeline.pages.visit import PAGING, Visit
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.log import LogEntry, Wanted

OPTIONS = ("since", "level", "rule", *PAGING)
_COLUMNS = {"time": pl.Int64, "level": str, "dataset": str, "rule": pl.Int64, "who": str, "message": str}


def rows(visit: Visit) -> Iterator[pl.DataFrame]:
    pieces = chain([[]], catalog.log.in_pieces(visit.store, _wanted(visit)))
    return rows_from(map(_frame, pieces), visit.offset, visit.download_rows)


def show(visit: Visit) -> None:
    entries = _frame(catalog.log.newest(visit.store, _wanted(visit), visit.page_rows + 1, visit.offset))
    visit.shown["table"] = page_of(visit, [entries.drop("dataset")], to_the_second=True)


def _wanted(visit: Visit) -> Wanted:
    since, level = visit.given("since") or to_datetime(EARLIEST), visit.given("level") or "info"
    return wanted_entries(
        visit.store, visit.dataset.name, since=since, level=level, rule=visit.given("rule"), zone=visit.zone
    )


def _frame(entries: list[LogEntry]) -> pl.DataFrame:
    found = pl.DataFrame([tuple(vars(entry).values()) for entry in entries], _COLUMNS, orient="row")
    return found.cast({"time": TIME})
