"""Where Dagster serves a store, so that other processes can hand it work, and whose turn it is to notify."""

from contextlib import AbstractContextManager
from pathlib import Path

from lifecycle_pipeline.model.activity import Activity
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.locks import Lock


def dagster_home(store: Store) -> Path:
    return store.home / "dagster"


def serving_dagster(store: Store, address: str) -> AbstractContextManager[None]:
    return Lock(store, "store", "dagster").exclusive(Activity(address, address=address))


def turn_to_notify(store: Store) -> AbstractContextManager[bool]:
    """False while another process is telling the webhooks."""
    return Lock(store, "store", "notify").if_free("telling webhooks")


def running_dagster(store: Store) -> Activity | None:
    return Lock(store, "store", "dagster").activity()
