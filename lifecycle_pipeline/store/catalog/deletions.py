"""The accepted rows that no tier holds any more, with the reason."""

import json
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import Writer, insert
from lifecycle_pipeline.store.home import Store

_OF_COMMITS = "dataset = ? AND commit_id IN (SELECT value FROM json_each(?))"


Kind = Literal["rule", "drain", "archive", "unassign"]


class Removal(NamedTuple):
    """Of rows that stay in the histories. All were older than `until`."""

    kind: Kind
    until: int


def add(writer: Writer, dataset: Dataset, commit: int, rows: int, reason: str, removal: Removal | None = None) -> None:
    values = removal._asdict() if removal else {}
    insert(writer, "deletions", dataset=dataset.id, commit_id=commit, reason=reason, rows=rows, **values)


def total(store: Store, dataset: Dataset) -> int:
    return int(store.value("SELECT coalesce(sum(rows), 0) FROM deletions WHERE dataset = ?", dataset.id))


def until(store: Store, dataset: Dataset, kinds: Sequence[Kind] = get_args(Kind), through: int = 2**62) -> int:
    """Before this time, commits up to `through` have taken rows from the tiers that stayed in the histories."""
    chosen = "dataset = ? AND commit_id <= ? AND kind IN (SELECT value FROM json_each(?))"
    query = f"SELECT coalesce(max(until), ?) FROM deletions WHERE {chosen}"
    return int(store.value(query, EARLIEST, dataset.id, through, json.dumps(kinds)))


def by_reason(store: Store, dataset: Dataset, commits: Sequence[int]) -> dict[str, int]:
    query = f"SELECT reason, sum(rows) FROM deletions WHERE {_OF_COMMITS} GROUP BY 1"
    return store.mapping(query, dataset.id, json.dumps(commits))


def fold_final(store: Store, dataset: Dataset) -> None:
    """Those that cannot be taken back become one for each reason."""
    final = "FROM deletions WHERE dataset = ?1 AND commit_id <= (SELECT final_commit FROM datasets WHERE id = ?1)"
    columns = "max(commit_id) AS commit_id, reason, sum(rows) AS rows, max(until) AS until, kind"
    totals = store.rows(
        f"SELECT {columns} {final} GROUP BY reason, kind",
        dataset.id,
    )
    store.execute(f"DELETE {final}", dataset.id)
    for each in totals:
        insert(store, "deletions", dataset=dataset.id, **dict(each))


def forget_times(writer: Writer, dataset: Dataset, commits: Sequence[int]) -> None:
    writer.execute(f"UPDATE deletions SET until = NULL WHERE {_OF_COMMITS}", dataset.id, json.dumps(commits))
