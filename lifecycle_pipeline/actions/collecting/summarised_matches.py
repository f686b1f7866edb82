"""New rows that a stored summary may hold already: they lie between its first and its last raw time."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from lifecycle_pipeline.actions.collecting.collected_matches import Mask
from lifecycle_pipeline.actions.collecting.delivered import Delivered, has_any
from lifecycle_pipeline.actions.collecting.stored_rows import StoredRows
from lifecycle_pipeline.model.dtypes import instants, time_span, times
from lifecycle_pipeline.model.layout import ROWS, SPAN_END, SPAN_START
from lifecycle_pipeline.rollup.buckets import bucket_starts
from lifecycle_pipeline.rollup.states import Count
from lifecycle_pipeline.store.summary_places import SummaryPlace, summary_places
from lifecycle_pipeline.store.tables.rows import Rows

_AT, _SUMMARY, _IS_FULL = "_at", "_summary", "_has_all_measures"


def within_summaries(stored: StoredRows, new: Delivered, chosen: Mask) -> Mask:
    time, found = new.dataset.time, np.zeros(new.rows.height, bool)
    rows = new.rows.select(time.id, *(key.id for key in new.keys), instants(time).alias(_AT)).with_row_index()
    # No summary can hold a row of a time at which nothing with its measures has ever come.
    spans = [
        pl.col(_AT).is_between(each.earliest, each.latest)
        for each in stored.field_sets.values()
        if new.may_meet(each.fields)
    ]
    rows = rows.filter(pl.lit(pl.Series(chosen)) & pl.any_horizontal(False, *spans))
    for place in summary_places(stored.store, stored.snapshot.dataset):
        held = stored.snapshot.holding(place.table)
        start, end = max(place.start, held.earliest or 0), min(place.end, place.table.end_of(held))
        if (own := rows.filter(pl.col(_AT).is_between(start, end - 1))).height:
            for places in _held_in(stored, new, place, own):
                found[places.to_numpy()] = True
    return found


def has_later_summary(stored: StoredRows, instant: int, series: pl.DataFrame) -> bool:
    for table, *_ in summary_places(stored.store, stored.snapshot.dataset):
        known = [key.id for key in table.layout.keys if key.id in series]
        rows = Rows(table.calendar.start(instant), groups=series[known].unique() if known else None)
        for spans in stored.snapshot.states(table, rows, [table.layout.time.id, SPAN_END]):
            if spans.select((instants(table.layout.time) + pl.col(SPAN_END) > instant).any()).item():
                return True
    return False


def _held_in(stored: StoredRows, new: Delivered, place: SummaryPlace, rows: pl.DataFrame) -> Iterator[pl.Series]:
    layout, (earliest, latest) = place.table.layout, time_span(rows, new.dataset.time)
    keys = [key.id for key in new.keys if layout.has_keys([key])]
    # Where one of these is missing in a summary, its rows may have had any value.
    vague = [
        key
        for key in keys
        if key in place.lost_keys
        or any(
            key not in (each.fields or ()) and each.earliest <= latest and each.latest >= earliest
            for each in stored.field_sets.values()
        )
    ]
    firm = [layout.time.id, *(key for key in keys if key not in vague)]
    bucket = bucket_starts(pl.col(_AT), layout, earliest, latest)
    rows = rows.with_columns(times(bucket, layout.time), pl.col(_AT) - bucket)
    counts = {each.column.id: Count(each.column).name for each in layout.results if each.column.id in new.all_measures}
    columns = [*firm, *vague, ROWS, SPAN_START, SPAN_END, *counts.values()]
    wanted = Rows(place.table.calendar.start(earliest), latest + 1, groups=rows[firm].unique())
    for summaries in stored.snapshot.states(place.table, wanted, columns):
        missing = [pl.col(key).is_null() for key in vague]
        for are_missing, alike in summaries.group_by(pl.lit(True), *missing):
            on = [*firm, *(key for key, is_missing in zip(vague, are_missing[1:], strict=True) if not is_missing)]
            alike = _merged(alike, on, list(counts.values())) if len(on) < len(layout.group_ids) else alike
            is_full = pl.all_horizontal(
                True, *(pl.col(counts[name]).ne_missing(0) for name in new.measures if name in counts)
            )
            spans = alike.with_row_index(_SUMMARY).select(*on, SPAN_START, SPAN_END, _SUMMARY, is_full.alias(_IS_FULL))
            joined = rows.lazy().join(
                spans.cast({name: rows.schema[name] for name in on}).lazy(), on=on, nulls_equal=True
            )
            met = (
                joined.filter(pl.col(_AT).is_between(SPAN_START, SPAN_END))
                .select("index", _SUMMARY, _IS_FULL)
                .collect()
            )
            yield met["index"].filter(met[_IS_FULL])
            if (met := met.filter(~pl.col(_IS_FULL))).height:
                yield met["index"].filter(_may_hold(alike[met[_SUMMARY]], new.rows[new.measures][met["index"]], counts))


def _merged(summaries: pl.DataFrame, on: list[str], counts: list[str]) -> pl.DataFrame:
    """Of series that the new rows cannot tell apart."""
    totals = (pl.col(name).fill_null(pl.col(ROWS)).sum() for name in counts)
    return summaries.group_by(on).agg(pl.sum(ROWS), pl.min(SPAN_START), pl.max(SPAN_END), *totals)


def _may_hold(summaries: pl.DataFrame, values: pl.DataFrame, counts: dict[str, str]) -> pl.Series:
    """Whether each row's summary has values of one of its measures, or either has a row without any."""
    may = ~has_any(values, values.columns)
    for each in values:
        may |= each.is_not_null() & (summaries[counts[each.name]].ne_missing(0) if each.name in counts else True)
    return may | summaries.select(pl.sum_horizontal(0, *counts.values()) < pl.col(ROWS)).to_series()
