"""`unfinished_erasures`: rows or fields have been erased, and traces of them are still to be removed."""

import json
from typing import Any

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import Writer
from lifecycle_pipeline.store.home import Store


def add(writer: Writer, dataset: Dataset, *, republish: bool, records: object = None) -> None:
    """`records` says which aged records are to be forgotten."""
    writer.execute(
        "INSERT INTO unfinished_erasures (dataset, republish, records) VALUES (?, ?, ?) ON CONFLICT DO UPDATE "
        "SET republish = max(republish, excluded.republish), records = coalesce(excluded.records, records)",
        *(dataset.id, republish, records and json.dumps(records)),
    )


def is_unfinished(store: Store, dataset: Dataset) -> bool:
    return bool(store.value("SELECT 1 FROM unfinished_erasures WHERE dataset = ?", dataset.id))


def needs_publishing(store: Store, dataset: Dataset) -> bool:
    return bool(store.value("SELECT republish FROM unfinished_erasures WHERE dataset = ?", dataset.id))


def records_to_forget(store: Store, dataset: Dataset) -> Any:
    return json.loads(store.value("SELECT records FROM unfinished_erasures WHERE dataset = ?", dataset.id) or "null")


def note_records_forgotten(store: Store, dataset: Dataset) -> None:
    store.execute("UPDATE unfinished_erasures SET records = NULL WHERE dataset = ?", dataset.id)


def finish(store: Store, dataset: Dataset) -> None:
    store.execute("DELETE FROM unfinished_erasures WHERE dataset = ?", dataset.id)
