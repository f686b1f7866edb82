"""The commits of each dataset's data.duckdb."""

import json
from collections.abc import Sequence
from typing import Literal, NamedTuple

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import Writer, insert, store_of
from lifecycle_pipeline.store.home import Store

CommitKind = Literal[
    "move", "load", "refresh", "retract", "erase", "undo", "rollback", "archive", "unassign", "reshape", "clean-up"
]


class CycleCommits(NamedTuple):
    cycle: int
    at: int
    who: str
    first_commit: int
    undone: bool
    is_final: bool


def add(writer: Writer, dataset: Dataset, commit: int, kind: CommitKind, cycle: int | None) -> None:
    insert(writer, "commits", dataset=dataset.id, id=commit, kind=kind, cycle=cycle, at=store_of(writer).now())


def mark_undone(writer: Writer, dataset: Dataset, commits: Sequence[int]) -> None:
    chosen = "dataset = ? AND id IN (SELECT value FROM json_each(?))"
    writer.execute(f"UPDATE commits SET kind = 'undone' WHERE {chosen}", dataset.id, json.dumps(commits))


def undoable_moves(store: Store, dataset: Dataset) -> dict[int, int]:
    """The commits that moved rows and are not final, each with its time."""
    final = "SELECT final_commit FROM datasets WHERE id = ?1"
    return store.mapping(
        f"SELECT id, at FROM commits WHERE dataset = ?1 AND kind = 'move' AND id > ({final})", dataset.id
    )


def newest_expired(store: Store, dataset: Dataset, window_start: int) -> int:
    """The newest commit that may have retired rows and is past the undo window with all before it, or 0."""
    expired, purged = 0, "SELECT purged_commit FROM datasets WHERE id = ?1"
    query = f"SELECT id, kind, at FROM commits WHERE dataset = ?1 AND id > ({purged}) ORDER BY id"
    for commit, kind, at in store.rows(query, dataset.id):
        if at > window_start:
            break
        expired = expired if kind == "clean-up" else commit
    return expired


def by_cycle(store: Store, dataset: Dataset) -> list[CycleCommits]:
    """The cycles that moved rows, oldest first."""
    found = store.rows(
        "SELECT cycle, min(commits.at), who, min(commits.id), kind = 'undone', min(commits.id) <= final_commit "
        "FROM commits JOIN cycles ON cycles.id = cycle JOIN datasets ON datasets.id = commits.dataset "
        "WHERE commits.dataset = ? GROUP BY cycle ORDER BY cycle",
        dataset.id,
    )
    return [CycleCommits(*row) for row in found]


def prune(store: Store, dataset: Dataset, before: int) -> None:
    purged = "id <= (SELECT purged_commit FROM datasets WHERE id = ?1) AND kind NOT IN ('erase', 'unassign')"
    store.execute(f"DELETE FROM commits WHERE dataset = ?1 AND at < ?2 AND {purged}", dataset.id, before)


def erasures(store: Store, dataset: Dataset) -> int:
    """How often it was erased from or emptied."""
    return int(
        store.value("SELECT count(*) FROM commits WHERE dataset = ? AND kind IN ('erase', 'unassign')", dataset.id)
    )
