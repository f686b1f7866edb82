"""Changed rows, as Parquet, which wait to replace the stored ones."""

from collections.abc import Iterator

from lifecycle_pipeline.model.instants import LATEST
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import insert
from lifecycle_pipeline.store.home import Store


def add(store: Store, dataset: Dataset, batch: int, earliest: int, records: bytes) -> None:
    insert(store, "corrections", dataset=dataset.id, batch=batch, earliest=earliest, records=records)


def are_waiting(store: Store, dataset: Dataset, before: int = LATEST) -> bool:
    return bool(store.value("SELECT 1 FROM corrections WHERE dataset = ? AND earliest < ? LIMIT 1", dataset.id, before))


def waiting(store: Store, dataset: Dataset) -> Iterator[tuple[int, int, bytes]]:
    """Oldest first: each one's number, batch and records."""
    for number, batch in store.rows("SELECT id, batch FROM corrections WHERE dataset = ? ORDER BY id", dataset.id):
        yield number, batch, store.value("SELECT records FROM corrections WHERE id = ?", number)


def numbers(store: Store, dataset: Dataset) -> list[int]:
    return store.column("SELECT id FROM corrections WHERE dataset = ? ORDER BY id", dataset.id)


def remove(store: Store, dataset: Dataset, through: int) -> None:
    store.execute("DELETE FROM corrections WHERE dataset = ? AND id <= ?", dataset.id, through)
