"""Which rows each history table has yet to load. It changes only with the commit that changes the table."""

from __future__ import annotations

import json
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from lifecycle_pipeline.model.areas import NO_LAST_BATCH, Area
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset, is_history
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import Segment, deleted_rows, segments_where

if TYPE_CHECKING:
    from lifecycle_pipeline.store.commit import Commit

Pending = tuple[Area, ...] | None  # None until a table that was added to an aged dataset is first loaded
EVERYTHING = (Area(),)


@dataclass(frozen=True)
class Progress:
    created: int
    pending: Pending


def progress_of(store: Store, dataset: Dataset) -> dict[str, Progress]:
    """By the table's name."""
    found = store.rows("SELECT name, created, coalesce(pending, 'null') FROM histories WHERE dataset = ?", dataset.id)
    return {name: Progress(created, as_pending(json.loads(pending))) for name, created, pending in found}


def as_pending(decoded: Sequence[Sequence[int]] | None) -> Pending:
    return None if decoded is None else tuple(Area(*area) for area in decoded)


def first_batch(pending: Pending) -> int:
    return min(area.first_batch for area in pending) if pending else 0


def set_pending(commit: Commit, name: str, pending: Pending) -> None:
    commit.record(
        "UPDATE histories SET pending = ?, first_batch = ? WHERE dataset = ? AND name = ?",
        *(pending and json.dumps(pending), first_batch(pending), commit.dataset.id, name),
    )


def follow_tables(commit: Commit, stored: Set[str], wanted: Set[str]) -> None:
    """For the commit that creates and drops tables: a new history starts from the tiers as they are now."""
    dataset_id = commit.dataset.id
    aged = any(held.rows for name, held in commit.held_before.items() if name != COLLECTED and not is_history(name))
    pending = None if aged or deleted_rows(commit.database.store, commit.dataset) else EVERYTHING
    for name in stored - wanted:
        commit.record("DELETE FROM histories WHERE dataset = ? AND name = ?", dataset_id, name)
    for view, scopes in commit.dataset.histories.items():
        for table in scopes.values():
            if table.name not in stored:
                commit.record(
                    "INSERT INTO histories VALUES (?, ?, ?, ?, NULL, 0)", dataset_id, table.name, view, commit.id
                )
                set_pending(commit, table.name, pending)
    views = "SELECT view FROM histories WHERE dataset = ?1"
    commit.record(f"DELETE FROM loads WHERE dataset = ?1 AND view NOT IN ({views})", dataset_id)


def still_possible(store: Store, dataset: Dataset, areas: Sequence[Area]) -> tuple[Area, ...]:
    """Without those in which no batch has rows or ever will, as they would hold segments for nothing."""
    has_rows = (
        "SELECT 1 FROM batches WHERE id BETWEEN ? AND ? AND latest >= ? AND earliest < ? AND +dataset = ? LIMIT 1"
    )
    return tuple(area for area in areas if area.last_batch == NO_LAST_BATCH or store.value(has_rows, *area, dataset.id))


def segments_at(store: Store, dataset: Dataset, commit: int) -> list[Segment]:
    """Every segment, with the rows live that no commit up to this one had retired."""
    cuts = store.rows(
        "SELECT segment, cuts.live_from, cuts.live_rows, min(commit_id) FROM cuts JOIN segments ON id = segment "
        "WHERE dataset = ? AND commit_id > ? GROUP BY segment",
        *(dataset.id, commit),
    )
    then = {segment: {"live_from": live_from, "live_rows": live_rows} for segment, live_from, live_rows, _ in cuts}
    return [replace(segment, **then.get(segment.id, {})) for segment in segments_where(store, dataset)]


def whole_segments(store: Store, dataset: Dataset, condition: str, *parameters: int) -> list[Segment]:
    """As if none of their rows had aged or been deleted."""
    found = segments_where(store, dataset, condition, *parameters)
    return [replace(segment, live_from=segment.earliest, live_rows=segment.rows) for segment in found]
