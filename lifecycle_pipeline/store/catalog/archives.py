"""Which dataset each archive was made from."""

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import insert
from lifecycle_pipeline.store.home import Store


def add(store: Store, archive: Dataset, source: Dataset) -> None:
    insert(store, "archives", archive=archive.id, source=source.name)


def made_from(store: Store, source: str) -> list[str]:
    """From any dataset of this name, unfinished ones included."""
    return store.column(
        "SELECT name FROM archives JOIN datasets ON id = archive WHERE source = ? ORDER BY name", source
    )
