"""The cycles that moved rows, and which of them can still be undone."""

from dataclasses import dataclass
from datetime import datetime

from lifecycle_pipeline.actions.crash_recovery import recover
from lifecycle_pipeline.model.calendar import before
from lifecycle_pipeline.model.instants import to_datetime, to_instant, to_text
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog import load_dataset
from lifecycle_pipeline.store.home import Store


@dataclass(frozen=True)
class CycleRecord:
    cycle: int
    at: datetime
    who: str
    first_commit: int
    undone: bool
    undo_until: datetime | None  # None once it cannot be undone

    def __str__(self) -> str:
        return f"cycle {self.cycle}, run at {to_text(to_instant(self.at))} by {self.who}"


def cycles(store: Store, dataset: str) -> list[CycleRecord]:
    """The cycles that moved rows, oldest first."""
    resolved = load_dataset(store, dataset)
    recover(store, resolved, wait=False)
    now = store.now()
    window = now - before(now, resolved.definition.undo_window)
    found = store.rows(
        "SELECT cycle, min(commits.at), who, min(commits.id), kind = 'undone', min(commits.id) > final_commit "
        "FROM commits JOIN cycles ON cycles.id = cycle JOIN datasets ON datasets.id = commits.dataset "
        "WHERE commits.dataset = ? AND kind IN ('move', 'undone') GROUP BY cycle ORDER BY cycle",
        resolved.id,
    )
    return [
        CycleRecord(
            *(cycle, to_datetime(at), who, first, bool(undone)),
            to_datetime(at + window) if kept and not undone and now < at + window else None,
        )
        for cycle, at, who, first, undone, kept in found
    ]


def undoable_moves(store: Store, dataset: Dataset) -> dict[int, int]:
    """The commits that moved rows and are not final, each with its time."""
    query = (
        "SELECT id, at FROM commits "
        "WHERE dataset = ?1 AND kind = 'move' AND id > (SELECT final_commit FROM datasets WHERE id = ?1)"
    )
    return dict(map(tuple, store.rows(query, dataset.id)))
