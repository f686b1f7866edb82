"""Rows that Polars makes, as a table for DuckDB to scan. They are made anew for each scan, with only its columns."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.dataset


@dataclass(frozen=True)
class _Scan:
    """Arrow's own scanner reads ahead on threads that outlive the query, and that hang or abort Python as it exits."""

    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]

    def to_reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.schema, self.batches)


class Stream(pyarrow.dataset.Dataset):  # type: ignore[misc]
    """DuckDB asks an Arrow dataset for its `schema`, and for a `scanner` of some columns."""

    def __init__(
        self, dtypes: Mapping[str, pl.DataType], frames: Callable[[list[str]], Iterator[pl.DataFrame]]
    ) -> None:
        self._empty, self._frames = pl.DataFrame(schema=dtypes), frames
        # Only the text of an error comes through DuckDB.
        self.errors: list[Exception] = []

    @property
    def schema(self) -> pa.Schema:
        return self._empty.to_arrow().schema

    def scanner(self, columns: list[str] | None = None, filter: Any = None) -> _Scan:
        # The filter names its columns only in its text.
        columns = columns or self._empty.columns
        names = [name for name in self._empty.columns if name in columns or name in str(filter)]
        return _Scan(self._empty[columns].to_arrow().schema, self._batches(names, columns, filter))

    def _batches(self, names: list[str], columns: list[str], filter: Any) -> Iterator[pa.RecordBatch]:
        try:
            for rows in map(pl.DataFrame.to_arrow, self._frames(names)):
                yield from (rows if filter is None else rows.filter(filter)).select(columns).to_batches()
        except Exception as error:
            self.errors.append(error)
            raise
