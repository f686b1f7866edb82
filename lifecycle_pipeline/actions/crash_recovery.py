"""Finishing what a killed process left half told."""

from collections.abc import Iterator
from contextlib import contextmanager

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog import load_dataset
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.locks import Lock


def recover(store: Store, dataset: Dataset, *, wait: bool = True) -> None:
    """Brings the ledger up to the last commit. Without `wait`, a commit that is still under way is left to itself."""
    if not store.value("SELECT committing FROM datasets WHERE id = ?", dataset.id):
        return
    if wait or Lock(store, dataset.name, "database").activity() is None:
        from lifecycle_pipeline.store.database import open_for_reading

        with open_for_reading(store, dataset):
            pass


@contextmanager
def working_on(store: Store, name: str, activity: str) -> Iterator[Dataset]:
    """The dataset with its ledger up to date, while nobody else changes its stored rows."""
    # Loaded first, so that only a real dataset's name goes into a lock's path.
    with Lock(store, load_dataset(store, name).name, "work").exclusive(activity):
        dataset = load_dataset(store, name)
        recover(store, dataset)
        yield dataset
