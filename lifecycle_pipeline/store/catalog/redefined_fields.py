"""The derived fields whose stored values may come from another expression than today's."""

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import upsert
from lifecycle_pipeline.store.home import Store


def until(store: Store, dataset: Dataset) -> dict[str, int]:
    """By a field's id: such rows are all older than this."""
    return store.mapping("SELECT field, until FROM redefined_fields WHERE dataset = ?", dataset.id)


def save(store: Store, dataset: Dataset, field: str, end: int) -> None:
    upsert(store, "redefined_fields", {"dataset": dataset.id, "field": field}, until=end)
