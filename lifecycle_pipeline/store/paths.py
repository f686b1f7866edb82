"""Where a dataset's files are."""

from pathlib import Path

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.home import Store


def segment_folder(store: Store, dataset: Dataset) -> Path:
    return store.folder_of(dataset.name) / "collected"


def kept_folder(store: Store, dataset: Dataset) -> Path:
    return store.folder_of(dataset.name) / "kept"


def rejected_folder(store: Store, dataset: Dataset) -> Path:
    return store.folder_of(dataset.name) / "rejected"


def database_path(store: Store, name: str) -> Path:
    return store.folder_of(name) / "data.duckdb"
