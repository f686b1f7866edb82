"""Picking a table's rows by the values in a frame."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from lifecycle_pipeline.store.connections import registered
from lifecycle_pipeline.store.database import Database


@contextmanager
def among(database: Database, wanted: pl.DataFrame) -> Iterator[str]:
    """The SQL condition that a row equals one of these in their columns. A missing value equals another."""
    same = " AND ".join(f"wanted_{name} IS NOT DISTINCT FROM {name}" for name in wanted.columns)
    with registered(database.connection, view := f"wanted_{id(wanted)}", wanted.rename(lambda name: f"wanted_{name}")):
        yield f"EXISTS (FROM {view} WHERE {same})"
