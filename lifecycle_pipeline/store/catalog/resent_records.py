"""The times and hashed identities, as Parquet, of stored records that a later batch sent again or replaced.

Such a record stays in the batch that first brought it. These keep it from being retracted with that one.
"""

from collections.abc import Iterator
from typing import NamedTuple

from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import insert
from lifecycle_pipeline.store.home import Store


class Resent(NamedTuple):
    earliest: int
    latest: int
    has_replaced: bool
    records: bytes


def add(store: Store, dataset: Dataset, batch: int, resent: Resent) -> None:
    insert(store, "resent_records", dataset=dataset.id, batch=batch, **resent._asdict())


def overlapping(store: Store, dataset: Dataset, earliest: object, latest: object) -> Iterator[tuple[int, bytes]]:
    """Each with the batch that sent it."""
    query = "SELECT rowid, batch FROM resent_records WHERE dataset = ? AND latest >= ? AND earliest <= ?"
    for number, batch in store.rows(query, dataset.id, earliest, latest):
        yield batch, store.value("SELECT records FROM resent_records WHERE rowid = ?", number)


def span(store: Store, batch: int) -> tuple[int, ...]:
    """Empty if the batch sent no stored record again."""
    [ends] = store.rows("SELECT min(earliest), max(latest) FROM resent_records WHERE batch = ?", batch)
    return tuple(end for end in ends if end is not None)


def has_replaced(store: Store, batch: int) -> bool:
    return bool(store.value("SELECT 1 FROM resent_records WHERE batch = ? AND has_replaced", batch))


def replaced_since(store: Store, dataset: Dataset, batch: int, earliest: int = EARLIEST, latest: int = LATEST) -> bool:
    later = "dataset = ? AND batch > ? AND has_replaced AND latest >= ? AND earliest <= ?"
    return bool(store.value(f"SELECT 1 FROM resent_records WHERE {later} LIMIT 1", dataset.id, batch, earliest, latest))


def remove_aged(store: Store, dataset: Dataset) -> None:
    """Those whose records have left the disk."""
    on_disk = "SELECT 1 FROM segments WHERE dataset = ?1 AND earliest <= own.latest AND latest >= own.earliest"
    store.execute(f"DELETE FROM resent_records AS own WHERE dataset = ?1 AND NOT EXISTS ({on_disk})", dataset.id)
