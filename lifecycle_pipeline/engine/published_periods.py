"""A published copy holds each period under a name: as a Parquet file, or as rows of an HBase table."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Protocol

import polars as pl

from lifecycle_pipeline.engine.output import encode
from lifecycle_pipeline.engine.publish_target import Folder, RemoteFolder, target_at
from lifecycle_pipeline.model.layout import Layout

HBASE_SCHEMES = {"hbase": "http", "hbase+https": "https"}


class Periods(Protocol):
    """Its text is that of its target. Whatever goes wrong there is an OSError."""

    noun: str
    suffix: str
    # What holds after a failure.
    assurance: str

    def present(self, names: Collection[str]) -> set[str]: ...

    def replace(self, name: str, rows: Iterable[pl.DataFrame], layout: Layout) -> None: ...

    def remove(self, name: str) -> None: ...


class ParquetFiles:
    noun, suffix, assurance = "file", ".parquet", "Each file there is whole, old or new."

    def __init__(self, folder: Folder | RemoteFolder) -> None:
        self._folder = folder

    def __str__(self) -> str:
        return str(self._folder)

    def present(self, names: Collection[str]) -> set[str]:
        return self._folder.names().intersection(names)

    def replace(self, name: str, rows: Iterable[pl.DataFrame], layout: Layout) -> None:
        self._folder.replace(name, encode(rows, "parquet"))

    def remove(self, name: str) -> None:
        self._folder.remove(name)


def periods_at(place: str | Path) -> Periods:
    target = target_at(place)
    if isinstance(target, RemoteFolder) and str(target).partition("://")[0] in HBASE_SCHEMES:
        from lifecycle_pipeline.engine.published_hbase import HBaseRows

        return HBaseRows(str(target))
    return ParquetFiles(target)
