"""Rows that Polars makes, as a table for DuckDB to scan. They are made anew for each scan, with only its columns."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.dataset

from lifecycle_pipeline.model.errors import LifecycleError


class Stream(pyarrow.dataset.Dataset):  # type: ignore[misc]
    """DuckDB asks an Arrow dataset for its `schema`, and for a `scanner` of some columns."""

    def __init__(
        self, dtypes: Mapping[str, pl.DataType], frames: Callable[[list[str]], Iterator[pl.DataFrame]]
    ) -> None:
        self._empty, self._frames = pl.DataFrame(schema=dtypes), frames
        # Only the text of an error comes through DuckDB.
        self.errors: list[LifecycleError] = []

    @property
    def schema(self) -> pa.Schema:
        return self._empty.to_arrow().schema

    def scanner(self, columns: list[str] | None = None, filter: Any = None) -> Any:
        # The filter names its columns only in its text. A frame without any would have no rows.
        names = [name for name in self._empty.columns if columns is None or name in columns or name in str(filter)]
        names = names or self._empty.columns[:1]
        schema = self._empty[names].to_arrow().schema
        return pyarrow.dataset.Scanner.from_batches(
            self._batches(names), schema=schema, columns=columns, filter=filter, batch_readahead=1
        )

    def _batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        try:
            for frame in self._frames(names):
                yield from frame.to_arrow().to_batches()
        except LifecycleError as error:
            self.errors.append(error)
            raise
