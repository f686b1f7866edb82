"""Writing the whole history as plain Parquet, for other tools."""

from pathlib import Path

from lifecycle_pipeline.engine import publishing
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import current_dataset


def publish(store: Store, dataset: str, to: str | Path | None = None) -> publishing.Published:
    """Brings the files in `to` (default: the definition's `publish`) up to date."""
    if not (place := to or current_dataset(store, dataset).definition.publish):
        raise InputError(f"'{dataset}' has no 'publish' folder in its definition.", "Name a folder.")
    return publishing.publish(store, dataset, place)
