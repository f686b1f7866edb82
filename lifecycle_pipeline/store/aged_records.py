"""Which keyed records have left collected. This is how a late record is told from one that is sent again.

Each is kept as its time and a hash of each identity field. Format 1 kept one hash of all those fields, as `key`.
"""

import polars as pl

from lifecycle_pipeline.model.dtypes import instants, time_span
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.rollup.buckets import bucket_starts
from lifecycle_pipeline.rollup.fingerprints import combined
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.record_marks import marks_of, packed
from lifecycle_pipeline.store.summary_places import summary_places
from lifecycle_pipeline.store.tables.database import Database, open_for_reading
from lifecycle_pipeline.store.tables.rows import Rows


def _comparable(dataset: Dataset, marks: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """The marks with only such columns as the stored ones have."""
    identity = [field.id for field in dataset.identity]
    if "key" not in stored or not identity:
        return marks
    is_whole = set(identity) <= set(marks.columns)
    return marks.select("instant", **{"key": combined([marks[field] for field in identity])} if is_whole else {})


def remember(store: Store, dataset: Dataset, rows: pl.DataFrame) -> None:
    """Before these retired rows leave the disk."""
    _save(store, dataset, marks_of(dataset, rows, dataset.identity))


def _save(store: Store, dataset: Dataset, marks: pl.DataFrame) -> None:
    if marks.height:
        catalog.aged_records.add(store, dataset, *packed(marks))


def have_aged(store: Store, dataset: Dataset, rows: pl.DataFrame) -> pl.Series:
    found, marks = pl.repeat(False, rows.height, eager=True), None
    earliest, latest = time_span(rows, dataset.time)
    for aged in catalog.aged_records.overlapping(store, dataset, earliest, latest + 1):
        if aged.records is None:
            found |= rows.select(instants(dataset.time).is_between(aged.earliest, aged.latest)).to_series()
            continue
        marks, stored = (
            marks_of(dataset, rows, dataset.identity) if marks is None else marks,
            pl.read_parquet(aged.records),
        )
        own = _comparable(dataset, marks, stored)
        found.scatter(own.with_row_index().join(stored, on=own.columns, how="semi")["index"].sort(), True)
    return found


def forget_erased(store: Store, dataset: Dataset) -> None:
    """Those in an erased range that no summary can still count. They may be collected again."""
    with open_for_reading(store, dataset) as database, store.transaction():
        if not (noted := catalog.erasures.records_to_forget(store, dataset)):
            return
        start, end, is_filtered = noted
        for aged in catalog.aged_records.overlapping(store, dataset, start, end):
            if aged.records is not None:
                stored = pl.read_parquet(aged.records)
                stays = ~stored["instant"].is_between(start, end - 1)
                catalog.aged_records.remove(store, aged)
                _save(
                    store, dataset, stored.filter(stays | _may_be_counted(database, stored) if is_filtered else stays)
                )
            elif not is_filtered:
                catalog.aged_records.remove(store, aged)
                for earliest, latest in ((aged.earliest, start - 1), (end, aged.latest)):
                    if earliest <= latest:
                        catalog.aged_records.add(store, dataset, earliest, latest, None)
        catalog.erasures.note_records_forgotten(store, dataset)


def _may_be_counted(database: Database, stored: pl.DataFrame) -> pl.Series:
    store, dataset, instant = database.store, database.dataset, pl.col("instant")
    earliest, latest = stored.select(earliest=instant.min(), latest=instant.max()).row(0)
    counted = pl.repeat(False, stored.height, eager=True)
    for table, start, end, lost in summary_places(store, dataset):
        known = [field for field in dataset.identity if table.layout.has_keys([field]) and field.id not in lost]
        marks = stored.with_row_index().filter(instant.is_between(start, end - 1))
        marks = marks.with_columns(instant=bucket_starts(instant, table.layout, earliest, latest))
        rows = Rows(table.calendar.start(earliest), latest + 1, versions="undoable")
        for part in database.slices(table, rows):
            held = database.read(table, part, [dataset.time.id, *(field.id for field in known)], distinct=True)
            held = _comparable(dataset, marks_of(dataset, held, known), stored)
            counted.scatter(marks.join(held, on=held.columns, how="semi")["index"].sort(), True)
    return counted
