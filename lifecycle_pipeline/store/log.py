"""The log of what was done to each dataset, and by whom."""

from typing import Literal

from lifecycle_pipeline.store.home import Store

Level = Literal["INFO", "WARNING", "ERROR"]


def log(store: Store, dataset_id: int | None, message: str, level: Level = "INFO", rule: int | None = None) -> None:
    store.execute(*log_entry(store, dataset_id, message, level, rule))


def log_entry(
    store: Store, dataset_id: int | None, message: str, level: Level = "INFO", rule: int | None = None
) -> tuple[str, *tuple[str | int | None, ...]]:
    """The statement alone, for `Commit.record`."""
    insert = "INSERT INTO log (dataset, rule, at, level, who, message) VALUES (?, ?, ?, ?, ?, ?)"
    return insert, dataset_id, rule, store.now(), level, store.who, message
