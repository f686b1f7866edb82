"""Where backups were written, so that `erase` can name them."""

from lifecycle_pipeline.store.catalog.writer import insert
from lifecycle_pipeline.store.home import Store


def add(store: Store, path: str) -> None:
    insert(store, "backups", "REPLACE", path=path, at=store.now())


def times(store: Store) -> dict[str, int]:
    return store.mapping("SELECT path, at FROM backups ORDER BY at")
