"""The page `data`: a query as a form, a chart of one result and a table."""

import copy
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import polars as pl

from lifecycle_pipeline.actions.querying.chart import key_names, number_names
from lifecycle_pipeline.actions.querying.query import query
from lifecycle_pipeline.engine.local_times import spelled
from lifecycle_pipeline.model.errors import InputError, suggest
from lifecycle_pipeline.model.field import QUANTILES
from lifecycle_pipeline.model.instants import EARLIEST, to_datetime
from lifecycle_pipeline.model.layout import ROWS
from lifecycle_pipeline.model.periods import DAY
from lifecycle_pipeline.model.query_times import pinned
from lifecycle_pipeline.pages.charts import result_chart
from lifecycle_pipeline.pages.query_process import have_one_ready, limited_query
from lifecycle_pipeline.pages.question import (
    FIRST_DAYS,
    GRAINS,
    QUERY_OPTIONS,
    Extent,
    Question,
    keys_given,
    question_of,
)
from lifecycle_pipeline.pages.tables import page_of
from lifecycle_pipeline.pages.visit import PAGING, Visit

OPTIONS = (*QUERY_OPTIONS, "chart", *PAGING)
MOST_CHARTED_ROWS = 500_000
_IN_THE_FIELDS_UNIT = ("SUM", "AVG", "WAVG", "TAVG", "MIN", "MAX", "FIRST", "LAST", "INCREASE", *QUANTILES)
_RANGES = {"Day": 1, "Week": 7, f"{FIRST_DAYS} days": FIRST_DAYS, "Year": 365}


def rows(visit: Visit) -> Iterator[pl.DataFrame]:
    question, _ = question_of(visit)
    zone = visit.zone if visit.is_on("local_times") else "UTC"
    pieces = limited_query(visit.store, visit.dataset.name, visit.offset, visit.download_rows, **vars(question))
    with closing(pieces):
        yield from (spelled(piece, zone) for piece in pieces)


def show(visit: Visit) -> None:
    dataset, shown, notes = visit.dataset, visit.shown, list[str]()
    all_keys = [key.name for key in dataset.layout("all").keys]
    shown |= {"grains": GRAINS, "all_keys": all_keys, "keys": keys_given(visit), "notes": notes}
    question, extent = question_of(visit)
    shown |= {"question": question, "keys": question.keys, "extent": extent}
    if extent:
        shown["ranges"] = _ranges(visit, question, extent)
    # If 'now-7d' or the first sight's days moved on between pages, rows would be passed over.
    ends, now = {"from": question.start, "to": question.end}, visit.store.now()
    visit.pinned.update({key: pinned(time, visit.zone, now, is_end=key == "to") for key, time in ends.items() if time})
    question = replace(question, start=visit.pinned.get("from"), end=visit.pinned.get("to"))
    shown["results"] = results = _chartable(visit, question)
    shown["charted"] = column = _charted(visit, results)
    telling = copy.copy(visit.store)
    telling.notify = notes.append
    # All results of all rows would take several times as long as one result of all rows, and all of a few.
    one_result = vars(replace(question, columns=[column], order_by=[]))
    charted = pl.concat(limited_query(telling, dataset.name, 0, MOST_CHARTED_ROWS + 1, **one_result))
    shown["keys"] = keys = key_names(dataset, charted)
    end = None if question.order_by else _end_of_page(visit, charted)
    few = replace(question, keys=keys, end=end or question.end)
    pieces = limited_query(visit.store, dataset.name, visit.offset, visit.page_rows + 1, **vars(few))
    shown["table"] = page_of(visit, pieces, plain=keys)
    shown["units"] = {
        result.name: dataset.definition.fields[result.column.name].unit
        for result in dataset.layout("all").results
        if result.operation in _IN_THE_FIELDS_UNIT
    }
    if 0 < charted.height <= MOST_CHARTED_ROWS:
        shown["chart"] = result_chart(dataset, charted, column)
    shown["has_rows"] = charted.height > 0
    if all_keys and extent:
        have_one_ready()


def _ranges(visit: Visit, question: Question, extent: Extent) -> list[tuple[str, str, bool]]:
    """Each with its name, its link, and whether it is shown."""
    ranges = {name: extent.last_days(days) for name, days in _RANGES.items()} | {"All": (None, None)}
    return [
        (name, visit.link(**{"from": start or "", "to": end}), (start, end) == (question.start, question.end))
        for name, (start, end) in ranges.items()
    ]


def _chartable(visit: Visit, question: Question) -> list[str]:
    start, end = to_datetime(EARLIEST), to_datetime(EARLIEST + DAY)
    no_rows = query(visit.store, visit.dataset.name, "raw", keys=[], columns=question.columns, start=start, end=end)
    return [*number_names(visit.dataset, no_rows), ROWS]


def _charted(visit: Visit, results: list[str]) -> str:
    """The form goes on sending a result after `columns` has left it out."""
    wanted = visit.options.get("chart") or results[0]
    if wanted in results:
        return wanted
    if any(wanted == result.name for result in visit.dataset.layout("all").results):
        return results[0]
    raise InputError(f"'{visit.dataset.name}' has no result '{wanted}' to chart.", suggest(wanted, results))


def _end_of_page(visit: Visit, charted: pl.DataFrame) -> str | None:
    """The start of a bucket after the table's last row. The table has every row that the chart has."""
    if visit.dataset.time.name not in charted.columns:
        return None
    times = charted[visit.dataset.time.name].rename("time").slice(visit.offset + visit.page_rows).unique().sort()
    return str(times[1]) if len(times) > 1 else None
