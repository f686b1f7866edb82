"""The log of what was done to each dataset, and by whom."""

from typing import Literal

from lifecycle_pipeline.store.home import Store

Level = Literal["INFO", "WARNING", "ERROR"]


def log(store: Store, dataset_id: int | None, message: str, level: Level = "INFO", rule: int | None = None) -> None:
    store.execute(
        "INSERT INTO log (dataset, rule, at, level, who, message) VALUES (?, ?, ?, ?, ?, ?)",
        *(dataset_id, rule, store.now(), level, store.who, message),
    )
