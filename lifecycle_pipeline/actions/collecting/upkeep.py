"""What collecting leaves to be done under the work lock: replacing changed records, and merging tiny segments."""

from contextlib import suppress

from lifecycle_pipeline.actions.collecting.compaction import compact, crowded
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog import load_dataset
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.sparing import remove_unlisted_files


def needs_upkeep(store: Store, dataset: Dataset) -> bool:
    return _has_replacements(store, dataset) or bool(crowded(store, dataset))


def keep_up(store: Store, dataset: Dataset) -> None:
    """For collectors. If the dataset is busy or damaged they go on, and leave this to the next clean-up."""
    if not needs_upkeep(store, dataset):
        return
    with suppress(LifecycleError, OSError), Lock(store, dataset.name, "work").if_free("upkeep") as held:
        # Recovering from a killed commit could mean waiting for a reader.
        if held and not store.value("SELECT committing FROM datasets WHERE id = ?", dataset.id):
            dataset = load_dataset(store, dataset.name)
            keep_up_locked(store, dataset)
            remove_unlisted_files(store, dataset)


def keep_up_locked(store: Store, dataset: Dataset) -> None:
    """Under the work lock, after recovery."""
    if _has_replacements(store, dataset):
        from lifecycle_pipeline.actions.collecting.replacements import apply_replacements

        apply_replacements(store, dataset)
    compact(store, dataset)


def _has_replacements(store: Store, dataset: Dataset) -> bool:
    return bool(store.value("SELECT 1 FROM replacements WHERE dataset = ? LIMIT 1", dataset.id))
