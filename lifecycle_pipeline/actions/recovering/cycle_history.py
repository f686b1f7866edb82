"""The cycles that moved rows, and which of them can still be undone."""

from dataclasses import dataclass
from datetime import datetime

from lifecycle_pipeline.model.calendar import before
from lifecycle_pipeline.model.instants import to_datetime, to_instant, to_text
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import current_dataset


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
    resolved, now = current_dataset(store, dataset), store.now()
    window = now - before(now, resolved.definition.undo_window)
    return [
        CycleRecord(
            *(cycle, to_datetime(at), who, first_commit, bool(undone)),
            None if is_final or undone or now >= at + window else to_datetime(at + window),
        )
        for cycle, at, who, first_commit, undone, is_final in catalog.commits.by_cycle(store, resolved)
    ]
