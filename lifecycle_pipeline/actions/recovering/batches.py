"""The deliveries that a dataset has accepted."""

from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.batches import BatchRecord
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import current_dataset


def batches(store: Store, dataset: str | None = None, *, last: int | None = None) -> list[BatchRecord]:
    """The batches of one dataset or of all, oldest first. `last` keeps only so many of each dataset's newest."""
    names = catalog.definitions.names(store) if dataset is None else [dataset]
    found = (each for name in names for each in catalog.batches.newest(store, current_dataset(store, name), last))
    return sorted(found, key=lambda each: each.batch)
