"""Keys that the children have now, and that older summaries were made without."""

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import Writer, insert
from lifecycle_pipeline.store.home import Store


def until(store: Store, dataset: Dataset) -> dict[str, int]:
    """By the key's id: summaries before this time may lack it."""
    return store.mapping("SELECT field, max(until) FROM lost_keys WHERE dataset = ? GROUP BY field", dataset.id)


def add(writer: Writer, dataset: Dataset, key: str, until: int) -> None:
    insert(writer, "lost_keys", dataset=dataset.id, field=key, until=until)


def clear(writer: Writer, dataset: Dataset) -> None:
    writer.execute("DELETE FROM lost_keys WHERE dataset = ?", dataset.id)
