"""The files of kept rows outside the store. One that does not count is *withdrawn*, until it has been removed."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import Writer, insert
from lifecycle_pipeline.store.home import Store


class Export(NamedTuple):
    """The schema explains each."""

    file: str
    name: str
    commit_id: int | None
    target: str
    home: str
    rows: int
    columns: str
    earliest: int
    latest: int


def _where(store: Store, dataset: Dataset, condition: str, *parameters: int) -> list[Export]:
    query = f"SELECT {', '.join(Export._fields)} FROM exports WHERE dataset = ? AND {condition} ORDER BY file"
    return [Export(*row) for row in store.rows(query, dataset.id, *parameters)]


def counting(store: Store, dataset: Dataset, start: int, end: int) -> list[Export]:
    """Those that overlap the range."""
    return _where(store, dataset, "commit_id NOT NULL AND earliest < ? AND latest >= ?", end, start)


def withdrawn(store: Store, dataset: Dataset) -> list[Export]:
    return _where(store, dataset, "commit_id IS NULL")


def rows_by_target(store: Store, dataset: Dataset) -> dict[str, int]:
    query = "SELECT target, sum(rows) FROM exports WHERE dataset = ? AND commit_id NOT NULL GROUP BY 1"
    return store.mapping(query, dataset.id)


def holdings(store: Store, dataset: Dataset) -> dict[str, Holding]:
    """By the names of the entries that have exported rows. Those take none of the store's bytes."""
    totals = "sum(rows), sum(rows), 0, min(earliest), max(latest)"
    query = f"SELECT name, {totals} FROM exports WHERE dataset = ? AND commit_id NOT NULL GROUP BY name"
    return {name: Holding(*held) for name, *held in store.rows(query, dataset.id)}


def add(store: Store, dataset: Dataset, export: Export) -> None:
    insert(store, "exports", dataset=dataset.id, **export._asdict())


def set_commit(writer: Writer, export: Export, commit: int | None) -> None:
    writer.execute("UPDATE exports SET commit_id = ? WHERE file = ?", commit, export.file)


def take_back(writer: Writer, dataset: Dataset, commits: Sequence[int]) -> None:
    chosen = "dataset = ? AND commit_id IN (SELECT value FROM json_each(?))"
    writer.execute(f"UPDATE exports SET commit_id = NULL WHERE {chosen}", dataset.id, json.dumps(commits))


def remove(store: Store, export: Export) -> None:
    store.execute("DELETE FROM exports WHERE file = ?", export.file)
