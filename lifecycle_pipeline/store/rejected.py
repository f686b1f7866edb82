"""Rows that could not be read, kept beside the dataset."""

from io import BytesIO
from pathlib import Path

import polars as pl

from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.errors import DamageError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.writer import Writer, store_of
from lifecycle_pipeline.store.files import make_folder, sync_folder, unique_name, write_synced
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.migrations.format_2 import REJECTED_KINDS
from lifecycle_pipeline.store.paths import rejected_folder

_COLUMNS = {"line": pl.Int64, "reason": pl.String, "text": pl.String, "kind": pl.String}


def read_rejected(store: Store, dataset: Dataset, file: str) -> pl.DataFrame:
    path = rejected_folder(store, dataset) / file
    try:
        rows = pl.read_parquet(path.read_bytes())
    except (OSError, pl.exceptions.PolarsError):
        advice = ("Put the file back from a backup; ", Action("verify"), " checks the rest.")
        raise DamageError(f"{path}, a file of rejected rows, is missing or cannot be read.", advice) from None
    return (
        rows
        if "kind" in rows
        else rows.with_columns(kind=pl.col("reason").replace_strict(REJECTED_KINDS, default=None))
    )


def write_rejected(store: Store, dataset: Dataset, rows: pl.DataFrame) -> Path:
    """The file counts for nothing until its folder is synced and the catalog lists it."""
    path, buffer = rejected_folder(store, dataset) / unique_name(), BytesIO()
    make_folder(path.parent)
    rows.select(pl.col(name).cast(dtype) for name, dtype in _COLUMNS.items()).write_parquet(buffer)
    write_synced(path, buffer.getbuffer())
    return path


def remove_rejected(writer: Writer, dataset: Dataset, file: str, chosen: pl.Series) -> None:
    staying, name = read_rejected(store_of(writer), dataset, file).filter(~chosen), None
    if staying.height:
        name = (path := write_rejected(store_of(writer), dataset, staying)).name
        sync_folder(path.parent)
    catalog.rejected_files.replace(writer, file, name, staying.height)
