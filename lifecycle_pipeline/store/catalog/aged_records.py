"""The times and hashed identities, as Parquet, of keyed records that have left collected."""

from collections.abc import Iterator
from typing import NamedTuple

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import insert
from lifecycle_pipeline.store.home import Store


class AgedRecords(NamedTuple):
    id: int
    earliest: int
    latest: int
    records: bytes | None  # None for all that lie in the range


def add(store: Store, dataset: Dataset, earliest: object, latest: object, records: bytes | None) -> None:
    insert(store, "aged_records", dataset=dataset.id, earliest=earliest, latest=latest, records=records)


def overlapping(store: Store, dataset: Dataset, start: int, end: int) -> Iterator[AgedRecords]:
    query = "SELECT id FROM aged_records WHERE dataset = ? AND latest >= ? AND earliest < ?"
    for number in store.column(query, dataset.id, start, end):
        yield AgedRecords(*store.rows("SELECT id, earliest, latest, records FROM aged_records WHERE id = ?", number)[0])


def remove(store: Store, records: AgedRecords) -> None:
    store.execute("DELETE FROM aged_records WHERE id = ?", records.id)


def keep_only_range(store: Store, dataset: Dataset, before: int) -> None:
    with store.transaction():
        due = "FROM aged_records WHERE dataset = ? AND latest < ?"
        [(earliest, latest)] = store.rows(f"SELECT min(earliest), max(latest) {due}", dataset.id, before)
        if earliest is not None:
            store.execute(f"DELETE {due}", dataset.id, before)
            add(store, dataset, earliest, latest, None)
