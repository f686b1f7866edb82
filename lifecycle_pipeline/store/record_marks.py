"""Records as their time and a hash of each field that identifies them. The catalog keeps these, and no values."""

from collections.abc import Sequence
from io import BytesIO

import polars as pl

from lifecycle_pipeline.model.dtypes import instants, with_all_columns
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.rollup.distinct import value_hashes
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.resent_records import Resent
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.segments.files import BATCH


def marks_of(dataset: Dataset, rows: pl.DataFrame, fields: Sequence[Column]) -> pl.DataFrame:
    rows = with_all_columns(rows, fields)
    hashes = [value_hashes(rows[field.id]).fill_null(0).alias(field.id) for field in fields]
    return rows.select(*hashes, instant=instants(dataset.time))


def packed(marks: pl.DataFrame) -> tuple[int, int, bytes]:
    """The earliest and latest time of at least one mark, and all of them as Parquet."""
    # In this order a regular series takes next to no space.
    marks.sort(pl.exclude("instant"), "instant").write_parquet(content := BytesIO(), statistics=False)
    earliest, latest = marks.select(earliest=pl.min("instant"), latest=pl.max("instant")).row(0)
    return earliest, latest, content.getvalue()


def _resent_marks(dataset: Dataset, rows: pl.DataFrame) -> pl.DataFrame:
    """Without `keys`, a sample is known by its series and by which fields it has values for."""
    if dataset.definition.keys:
        return marks_of(dataset, rows, dataset.identity)
    present = (
        pl.col(each.id).is_not_null().cast(pl.Int64) * each.number**3
        for each in dataset.columns.values()
        if each.id in rows
    )
    return marks_of(dataset, rows, dataset.layout("all").keys).hstack(rows.select(present=pl.sum_horizontal(present)))


def resent(dataset: Dataset, rows: pl.DataFrame, *, has_replaced: bool) -> Resent:
    earliest, latest, content = packed(_resent_marks(dataset, rows))
    return Resent(earliest, latest, has_replaced, content)


def were_resent(store: Store, dataset: Dataset, rows: pl.DataFrame, batch: int) -> tuple[pl.Series, pl.Series]:
    """Which of these stored rows the batch has sent again, and which any other has."""
    by = {is_own: pl.repeat(False, rows.height, eager=True) for is_own in (True, False)}
    times, marks = rows.select(instants(dataset.time)).to_series(), None
    for sender, content in catalog.resent_records.overlapping(store, dataset, times.min(), times.max()):
        marks, sent = _resent_marks(dataset, rows) if marks is None else marks, pl.read_parquet(content)
        shared = [name for name in marks.columns if name in sent]
        # A row of a later batch only has the same time and keys.
        earlier = marks.with_row_index().filter(rows[BATCH] <= sender)
        by[sender == batch].scatter(earlier.join(sent, on=shared, how="semi")["index"].sort(), True)
    return by[True], by[False]
