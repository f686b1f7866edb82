"""What a cycle would add to each entry of `keep_raw`, and take from it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from lifecycle_pipeline.engine.keeping.copies import rows_to_keep
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.keep_raw import KeepRaw, kept_name
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store.maintenance.kept_files import expiring, expiring_rows
from lifecycle_pipeline.store.snapshot import Snapshot


@dataclass(frozen=True)
class PlannedKeep:
    name: str
    entry: KeepRaw
    rows: int  # that are copied
    expiring: int
    is_too_short: bool  # rows are past its age before they leave collected

    def __str__(self) -> str:
        copy = f"{'export' if self.entry.to else 'keep'} {counted(self.rows, 'row')}"
        delete = f", and DELETE {self.expiring:,} that are past that age" * bool(self.expiring)
        note = " (rows are past that age before they leave collected)" * self.is_too_short
        return f"{kept_name(self.name)} ({self.entry}): {copy}{delete}{note}"


def planned_keeps(snapshot: Snapshot, cutoff: int, now: int) -> Iterator[PlannedKeep]:
    """Rows leave collected before the `cutoff`."""
    dataset, copied, expired = snapshot.dataset, Counter[str](), Counter[str]()
    leaving = {segment: cutoff for segment in snapshot.segments if segment.live_from < cutoff}
    for name, rows in rows_to_keep(dataset, leaving, now):
        copied[name] += rows.height
    for file, kept_from in expiring(snapshot.store, dataset, now).items():
        expired[file.keeping.name] += expiring_rows(dataset, file, kept_from)
    for name, entry in dataset.definition.keep_raw.items():
        is_too_short = EARLIEST < cutoff <= entry.cutoff(now, dataset.definition.timezone)
        yield PlannedKeep(name, entry, copied[name], expired[name], is_too_short)
