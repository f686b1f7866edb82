"""Rows that could not be read, kept beside the dataset."""

from pathlib import Path
from typing import TYPE_CHECKING

from lifecycle_pipeline.model.errors import DamageError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.home import Store

if TYPE_CHECKING:
    import polars as pl


def rejected_folder(store: Store, dataset: Dataset) -> Path:
    return store.folder_of(dataset.name) / "rejected"


def read_rejected(store: Store, dataset: Dataset, file: str) -> "pl.DataFrame":
    import polars as pl  # not at the top: a cycle with nothing to do comes through this module

    path = rejected_folder(store, dataset) / file
    try:
        return pl.read_parquet(path.read_bytes())
    except (OSError, pl.exceptions.PolarsError):
        advice = "Put the file back from a backup; 'lifecycle verify' checks the rest."
        raise DamageError(f"{path}, a file of rejected rows, is missing or cannot be read.", advice) from None
