"""Which keyed records have left collected. This is how a late record is told from one that is sent again."""

from collections.abc import Sequence
from io import BytesIO

import polars as pl

from lifecycle_pipeline.model.dtypes import dtype_of, instants
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.plan import plan_cycle
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.rollup.fingerprints import fingerprints
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import Segment, segment_folder
from lifecycle_pipeline.store.segments import read_segment


def identifying(dataset: Dataset) -> list[Column]:
    return list(dict.fromkeys([*(dataset.columns[name] for name in dataset.definition.keys), dataset.time]))


def with_all_columns(rows: pl.DataFrame, columns: Sequence[Column]) -> pl.DataFrame:
    """A field may have had no values, or have been added or widened since."""
    schema = rows.schema
    mended = [
        (pl.col(column.id) if column.id in schema else pl.lit(None)).cast(dtype_of(column)).alias(column.id)
        for column in columns
        if schema.get(column.id) != dtype_of(column)
    ]
    return rows.with_columns(mended) if mended else rows


def _key_hashes(dataset: Dataset, rows: pl.DataFrame) -> pl.Series:
    keys = [column for column in identifying(dataset) if column != dataset.time]
    rows = with_all_columns(rows, keys)
    return fingerprints([rows[column.id] for column in keys] or [pl.zeros(rows.height, pl.Int64, eager=True)])


def _marks(dataset: Dataset, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(key=_key_hashes(dataset, rows), instant=instants(dataset.time))


def remember_aged(store: Store, dataset: Dataset, spent: Sequence[Segment]) -> None:
    """Before the rows of these segments that are older than `live_from` leave the disk."""
    columns = identifying(dataset)
    for segment in spent:
        rows = read_segment(
            segment_folder(store, dataset), segment, dataset.time, columns, end=segment.live_from, retired_too=True
        )
        _save(store, dataset, _marks(dataset, rows.plain(columns).collect()))
    if spent and dataset.active and dataset.rules[-1].delete:
        _forget_deleted(store, dataset, plan_cycle(dataset, {}, store.now())[-1].cutoff)


def _save(store: Store, dataset: Dataset, marks: pl.DataFrame) -> None:
    if marks.height:
        # In this order a regular series takes next to no space.
        marks.sort("key", "instant").write_parquet(content := BytesIO(), statistics=False)
        ends = marks["instant"].min(), marks["instant"].max()
        store.execute("INSERT INTO aged_records VALUES (NULL, ?, ?, ?, ?)", dataset.id, *ends, content.getvalue())


def _forget_deleted(store: Store, dataset: Dataset, cutoff: int) -> None:
    """What a delete rule has passed is remembered only as a range, so that this table levels off too."""
    with store.transaction():
        due = "FROM aged_records WHERE dataset = ? AND latest < ?"
        earliest, latest = store.rows(f"SELECT min(earliest), max(latest) {due}", dataset.id, cutoff)[0]
        if earliest is not None:
            store.execute(f"DELETE {due}", dataset.id, cutoff)
            store.execute("INSERT INTO aged_records VALUES (NULL, ?, ?, ?, NULL)", dataset.id, earliest, latest)


def have_aged(store: Store, dataset: Dataset, rows: pl.DataFrame) -> pl.Series:
    times = rows.select(instants(dataset.time)).to_series()
    found, marks = pl.repeat(False, rows.height, eager=True), None
    query = "SELECT earliest, latest, records FROM aged_records WHERE dataset = ? AND latest >= ? AND earliest <= ?"
    for earliest, latest, records in store.catalog.execute(query, (dataset.id, times.min(), times.max())):
        if records is None:
            found |= times.is_between(earliest, latest)
            continue
        marks = _marks(dataset, rows).with_row_index() if marks is None else marks
        found.scatter(marks.join(pl.read_parquet(records), on=["key", "instant"], how="semi")["index"].sort(), True)
    return found


def forget_aged(
    store: Store, dataset: Dataset, start: int = EARLIEST, end: int = LATEST, keys: pl.DataFrame | None = None
) -> None:
    """After the rows of this range were erased, their records may be collected again.

    `keys` has the erased combinations by field id, where not all were. Hashes can be found only by all of the keys.
    """
    erased = pl.col("instant").is_between(start, end - 1)
    if keys is not None:
        if {column.id for column in identifying(dataset) if column != dataset.time} != set(keys.columns):
            return
        erased &= pl.col("key").is_in(_key_hashes(dataset, keys).implode())
    with store.transaction():
        query = "SELECT id, earliest, latest FROM aged_records WHERE dataset = ? AND latest >= ? AND earliest < ?"
        for number, earliest, latest in store.rows(
            query + " AND records NOT NULL" * (keys is not None), dataset.id, start, end
        ):
            records = store.value("DELETE FROM aged_records WHERE id = ? RETURNING records", number)
            if records is not None:
                _save(store, dataset, pl.read_parquet(records).filter(~erased))
                continue
            for low, high in ((earliest, start - 1), (end, latest)):
                if low <= high:
                    store.execute("INSERT INTO aged_records VALUES (NULL, ?, ?, ?, NULL)", dataset.id, low, high)
