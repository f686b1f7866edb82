"""Reading a file of rejected rows."""

import polars as pl

from lifecycle_pipeline.model.errors import DamageError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.rejected import rejected_folder


def read_rejected(store: Store, dataset: Dataset, file: str) -> pl.DataFrame:
    path = rejected_folder(store, dataset) / file
    try:
        return pl.read_parquet(path.read_bytes())
    except (OSError, pl.exceptions.PolarsError):
        advice = "Put the file back from a backup; 'lifecycle verify' checks the rest."
        raise DamageError(f"{path}, a file of rejected rows, is missing or cannot be read.", advice) from None
