"""Which keyed records have left collected. This is how a late record is told from one that is sent again.

Each is kept as its time and a hash of each identity field. Format 1 kept one hash of all those fields, as `key`.
"""

from collections.abc import Sequence
from io import BytesIO

import polars as pl

from lifecycle_pipeline.model.dtypes import instants, time_span, with_all_columns
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.rollup.distinct import value_hashes
from lifecycle_pipeline.rollup.fingerprints import combined
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.writer import Writer
from lifecycle_pipeline.store.home import Store


def _hashes(rows: pl.DataFrame, fields: Sequence[Column]) -> list[pl.Series]:
    rows = with_all_columns(rows, fields)
    return [value_hashes(rows[field.id]).fill_null(0).alias(field.id) for field in fields]


def _marks(dataset: Dataset, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(*_hashes(rows, dataset.identity), instant=instants(dataset.time))


def _comparable(dataset: Dataset, marks: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame | None:
    """The marks with such columns as the stored ones have. None if those cannot be told by so few fields."""
    identity = [field.id for field in dataset.identity]
    if "key" not in stored or not identity:
        return marks
    if not set(identity) <= set(marks.columns):
        return None
    return marks.drop(identity).with_columns(key=combined([marks[field] for field in identity]))


def remember(store: Store, dataset: Dataset, rows: pl.DataFrame) -> None:
    """Before these retired rows leave the disk."""
    _save(store, dataset, _marks(dataset, rows))


def _save(store: Store, dataset: Dataset, marks: pl.DataFrame) -> None:
    if marks.height:
        # In this order a regular series takes next to no space.
        marks.sort(pl.exclude("instant"), "instant").write_parquet(content := BytesIO(), statistics=False)
        catalog.aged_records.add(store, dataset, marks["instant"].min(), marks["instant"].max(), content.getvalue())


def have_aged(store: Store, dataset: Dataset, rows: pl.DataFrame) -> pl.Series:
    found, marks = pl.repeat(False, rows.height, eager=True), None
    earliest, latest = time_span(rows, dataset.time)
    for aged in catalog.aged_records.overlapping(store, dataset, earliest, latest + 1):
        if aged.records is None:
            found |= rows.select(instants(dataset.time).is_between(aged.earliest, aged.latest)).to_series()
            continue
        marks, stored = _marks(dataset, rows) if marks is None else marks, pl.read_parquet(aged.records)
        own = _comparable(dataset, marks, stored)
        assert own is not None
        found.scatter(own.with_row_index().join(stored, on=own.columns, how="semi")["index"].sort(), True)
    return found


def note_erased(writer: Writer, dataset: Dataset, start: int, end: int, identities: pl.DataFrame | None) -> None:
    """Their records may be collected again. `identities` has values of identity fields, or else all go."""
    fields = [field for field in dataset.identity if identities is not None and field.id in identities]
    hashes = {} if identities is None else {each.name: each.to_list() for each in _hashes(identities, fields)}
    catalog.erasures.add(writer, dataset, republish=True, records=[start, end, hashes])


def forget_erased(store: Store, dataset: Dataset) -> None:
    with store.transaction():
        if not (noted := catalog.erasures.records_to_forget(store, dataset)):
            return
        start, end, hashes = noted
        erased = pl.DataFrame(hashes, dict.fromkeys(hashes, pl.Int64))
        for aged in catalog.aged_records.overlapping(store, dataset, start, end):
            if aged.records is not None:
                stored = pl.read_parquet(aged.records)
                if (own := _comparable(dataset, erased, stored) if hashes else erased) is not None:
                    is_erased = pl.struct(own.columns).is_in(own.to_struct().implode()) if hashes else pl.lit(True)
                    catalog.aged_records.remove(store, aged)
                    _save(store, dataset, stored.filter(~(is_erased & pl.col("instant").is_between(start, end - 1))))
            elif not hashes:
                catalog.aged_records.remove(store, aged)
                for earliest, latest in ((aged.earliest, start - 1), (end, aged.latest)):
                    if earliest <= latest:
                        catalog.aged_records.add(store, dataset, earliest, latest, None)
        catalog.erasures.note_records_forgotten(store, dataset)
