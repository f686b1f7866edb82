"""The positions of sources, from format 1 to format 2."""

from lifecycle_pipeline.store.home import Store


def migrate(store: Store) -> None:
    store.execute("ALTER TABLE sources_read ADD stop TEXT")
