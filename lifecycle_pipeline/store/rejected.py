"""Rows that could not be read, kept beside the dataset."""

from pathlib import Path

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.home import Store


def rejected_folder(store: Store, dataset: Dataset) -> Path:
    return store.folder_of(dataset.name) / "rejected"
