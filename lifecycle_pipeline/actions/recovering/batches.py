"""The deliveries that a dataset has accepted."""

from dataclasses import dataclass
from datetime import datetime

from lifecycle_pipeline.actions.crash_recovery import recover
from lifecycle_pipeline.model.instants import to_datetime
from lifecycle_pipeline.store.catalog import dataset_names, load_dataset
from lifecycle_pipeline.store.home import Store


@dataclass(frozen=True)
class BatchRecord:
    dataset: str
    batch: int
    source: str
    rows: int
    rejected: int
    earliest: datetime | None
    latest: datetime | None
    collected_at: datetime
    who: str


def batches(store: Store, dataset: str | None = None, *, last: int | None = None) -> list[BatchRecord]:
    """The batches of one dataset or of all, oldest first. `last` keeps only so many of each dataset's newest."""
    found = []
    for name in dataset_names(store) if dataset is None else [dataset]:
        resolved = load_dataset(store, name)
        recover(store, resolved, wait=False)
        query = "SELECT * FROM batches WHERE dataset = ? ORDER BY id DESC LIMIT coalesce(?, -1)"
        for row in store.rows(query, resolved.id, last):
            earliest, latest = (None if row[end] is None else to_datetime(row[end]) for end in ("earliest", "latest"))
            counts = row["rows"], row["rejected"]
            found.append(
                BatchRecord(
                    name, row["id"], row["source"], *counts, earliest, latest, to_datetime(row["at"]), row["who"]
                )
            )
    return sorted(found, key=lambda each: each.batch)
