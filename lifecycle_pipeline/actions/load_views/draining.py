"""Emptying an orphan's collected of the rows that all of its load views have."""

from collections.abc import Iterable, Sequence

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.histories import Pending, first_batch
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import Segment, segments_where

_REASON = "drained by a load view"


def drainable(store: Store, dataset: Dataset, pending: Iterable[Pending]) -> list[Segment]:
    """`pending` is that of every history table of the dataset."""
    if dataset.rules or not any(view.drain for view in dataset.views.values()):
        return []
    return segments_where(store, dataset, "live_rows > 0 AND last_batch < ?", min(map(first_batch, pending)))


def drain(commit: Commit, segments: Sequence[Segment]) -> None:
    for segment in segments:
        commit.cut(segment, segment.latest + 1, 0)
    if segments:
        until = max(segment.latest for segment in segments) + 1
        commit.count_deleted(sum(segment.live_rows for segment in segments), _REASON, until)


def refill(commit: Commit, drained_by: int) -> None:
    """Puts back the rows that a commit drained. It must not be final."""
    store, dataset, back = commit.database.store, commit.dataset, 0
    for segment in segments_where(store, dataset, "id IN (SELECT segment FROM cuts WHERE commit_id = ?)", drained_by):
        its_cut = "FROM cuts WHERE segment = ? AND commit_id = ?"
        live_from, live_rows = store.rows(f"SELECT live_from, live_rows {its_cut}", segment.id, drained_by)[0]
        commit.set_live(segment, live_from, live_rows)
        commit.record(f"DELETE {its_cut}", segment.id, drained_by)
        back += live_rows
    if back:
        commit.record("UPDATE deletions SET until = NULL WHERE dataset = ? AND commit_id = ?", dataset.id, drained_by)
        commit.count_deleted(-back, _REASON)
