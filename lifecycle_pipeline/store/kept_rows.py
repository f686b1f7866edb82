"""Which raw rows an entry of `keep_raw` chooses, and the files in which the store keeps them."""

from collections.abc import Collection, Iterable

import polars as pl

from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.keep_raw import KeepRaw
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.kept_files import KeptFile
from lifecycle_pipeline.store.catalog.segments import SegmentFile
from lifecycle_pipeline.store.files import make_folder, sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.paths import kept_folder
from lifecycle_pipeline.store.segments.files import read_segment, write_segment
from lifecycle_pipeline.store.tables.expressions import Expression


def chosen_by(dataset: Dataset, entry: KeepRaw, rows: pl.DataFrame) -> pl.Series:
    """A row on which the condition fails is chosen: to lose it would be for good."""
    if entry.where is None or rows.is_empty():
        return pl.repeat(True, rows.height, eager=True)
    passes, has_failed = Expression(dataset, entry.where).of(rows)
    return passes.fill_null(False) | has_failed


def are_held(dataset: Dataset, rows: pl.DataFrame, but: Collection[str] = ()) -> pl.Series:
    held = pl.repeat(False, rows.height, eager=True)
    for name, hold in dataset.definition.holds.items():
        held |= name not in but and chosen_by(dataset, hold, rows)
    return held


def check_not_held(dataset: Dataset, pieces: Iterable[pl.DataFrame], what: str, instead: str = "") -> None:
    """`what` would take these rows. Without a hold they are not read."""
    for rows in pieces if dataset.definition.holds else ():
        for name, hold in dataset.definition.holds.items():
            if chosen_by(dataset, hold, rows).any():
                raise held_error(dataset, name, what, instead)


def held_error(dataset: Dataset, name: str, what: str, instead: str = "") -> RefusedError:
    advice = f"{instead} To end the hold, take it out of keep_raw.".lstrip()
    return RefusedError(f"{what} rows of '{dataset.name}' that are under the hold '{name}'.", advice)


def read_kept(dataset: Dataset, file: KeptFile) -> pl.DataFrame:
    """With every field, under its id."""
    columns = list(dataset.columns.values())
    return read_segment(file.segment, dataset.time, columns).plain(columns).collect()


def write_kept(store: Store, dataset: Dataset, rows: pl.DataFrame) -> SegmentFile:
    """In a changing session. The file counts for nothing until the ledger lists it."""
    make_folder(folder := kept_folder(store, dataset))
    file = write_segment(folder, dataset, rows.rechunk(), tightly=True)
    sync_folder(folder)
    return file


def staying_rows(dataset: Dataset, file: KeptFile, rows: pl.DataFrame, cutoff: int) -> pl.DataFrame:
    """Of the file's rows. A hold that came later has no copy of them, so those that it chooses stay past the cutoff."""
    is_due = rows.select(instants(dataset.time) < cutoff).to_series()
    return rows.filter(~is_due | are_held(dataset, rows, but=file.keeping.copied_to)) if is_due.any() else rows
