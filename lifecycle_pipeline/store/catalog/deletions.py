"""The accepted rows that no tier holds any more, with the reason."""

import json
from collections.abc import Sequence

from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import Writer, insert
from lifecycle_pipeline.store.home import Store

_OF_COMMITS = "dataset = ? AND commit_id IN (SELECT value FROM json_each(?))"


def add(writer: Writer, dataset: Dataset, commit: int, rows: int, reason: str, until: int | None = None) -> None:
    insert(writer, "deletions", dataset=dataset.id, commit_id=commit, reason=reason, rows=rows, until=until)


def total(store: Store, dataset: Dataset) -> int:
    return int(store.value("SELECT coalesce(sum(rows), 0) FROM deletions WHERE dataset = ?", dataset.id))


def until(store: Store, dataset: Dataset) -> int:
    """Before this time, rows have left the tiers and stayed in the histories."""
    return int(store.value("SELECT coalesce(max(until), ?) FROM deletions WHERE dataset = ?", EARLIEST, dataset.id))


def by_reason(store: Store, dataset: Dataset, commits: Sequence[int]) -> dict[str, int]:
    query = f"SELECT reason, sum(rows) FROM deletions WHERE {_OF_COMMITS} GROUP BY 1"
    return store.mapping(query, dataset.id, json.dumps(commits))


def forget_times(writer: Writer, dataset: Dataset, commits: Sequence[int]) -> None:
    writer.execute(f"UPDATE deletions SET until = NULL WHERE {_OF_COMMITS}", dataset.id, json.dumps(commits))
