"""Has published copies follow their rows where no Dagster does."""

from contextlib import suppress

from lifecycle_pipeline.engine.publish_due import is_due, rows_version
from lifecycle_pipeline.engine.publishing import publish_unless_copied
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.store.catalog.definitions import load_datasets
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.servers import running_dagster


def keep_published(store: Store, versions: dict[str, str]) -> None:
    """One round. `versions` remembers what each dataset's copy holds. A failure shows in the dataset's check."""
    if running_dagster(store):
        return
    for dataset in load_datasets(store):
        if (place := dataset.definition.publish) and is_due(store, dataset, versions.get(dataset.name)):
            # Read first: rows that arrive in between are published again, and never missed.
            version = rows_version(store, dataset)
            with suppress(LifecycleError):
                publish_unless_copied(store, dataset, place)
                versions[dataset.name] = version
