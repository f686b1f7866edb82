"""Keys that a tier has now, but that some of its rows were summarised without."""

from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.home import Store


def lost_until(store: Store, dataset: Dataset, key: Column) -> int | None:
    """Summaries before this time may lack the key. None if all have it."""
    query = "SELECT max(until) FROM lost_keys WHERE dataset = ? AND field = ?"
    until: int | None = store.value(query, dataset.id, key.id)
    return until
