"""Giving up the way back from commits."""

from lifecycle_pipeline.model.resolved import Dataset


def making_final(dataset: Dataset, through: int) -> list[tuple[str, int, int]]:
    """The statements, for `Store.execute` or `Commit.record`. Rows retired up to this commit may then go."""
    own_segments = "SELECT id FROM segments WHERE dataset = ?"
    return [
        ("UPDATE datasets SET final_commit = max(final_commit, ?) WHERE id = ?", through, dataset.id),
        (f"DELETE FROM cuts WHERE commit_id <= ? AND segment IN ({own_segments})", through, dataset.id),
    ]
