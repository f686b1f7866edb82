"""Whether the published copy in a dataset's definition is behind its rows, from the catalog alone."""

from xxhash import xxh64_hexdigest

from lifecycle_pipeline.engine.publish_target import target_at
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store

# Rows may stream in all the time, and each publishing writes the newest month again.
LEAST_SECONDS_BETWEEN = 60


def defined_target(dataset: Dataset) -> str | None:
    return str(target_at(place)) if (place := dataset.definition.publish) else None


def rows_version(store: Store, dataset: Dataset) -> str:
    """It changes with the dataset's rows, their columns and the place that they go to."""
    with store.transaction(read_only=True):
        counters = catalog.datasets.state(store, dataset)
        rows = counters.accepted, counters.last_commit, catalog.batches.last_id(store, dataset)
        columns = dataset.id, dataset.definition.publish, dataset.layout("all")
        return xxh64_hexdigest(repr((columns, rows, catalog.corrections.numbers(store, dataset))).encode())


def is_due(store: Store, dataset: Dataset, published_version: str | None) -> bool:
    if not (target := defined_target(dataset)) or catalog.published.targets(store, dataset).get(target):
        return False
    # Unassigning empties the dataset, and promises to leave its copy alone.
    if not dataset.active and catalog.deletions.until(store, dataset, ("archive", "unassign")) > EARLIEST:
        return False
    if catalog.published.failure(store, dataset, target):
        return True
    return bool(catalog.datasets.state(store, dataset).accepted) and published_version != rows_version(store, dataset)
