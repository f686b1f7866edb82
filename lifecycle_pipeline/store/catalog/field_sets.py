"""Which fields each batch delivered. A missing value of another field says nothing about its rows."""

from collections.abc import Collection
from typing import NamedTuple

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.home import Store

_UNKNOWN = "?"


class FieldSet(NamedTuple):
    fields: frozenset[str] | None  # their ids, which format 1 did not record
    # Of all rows that came with these fields:
    earliest: int
    latest: int


def add(store: Store, dataset: Dataset, fields: Collection[str], earliest: int, latest: int) -> int:
    return int(
        store.value(
            "INSERT INTO field_sets (dataset, fields, earliest, latest) VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
            "earliest = min(earliest, excluded.earliest), latest = max(latest, excluded.latest) RETURNING id",
            *(dataset.id, " ".join(sorted(fields)), earliest, latest),
        )
    )


def widen(store: Store, batch: int, earliest: int, latest: int) -> None:
    own = "id = (SELECT field_set FROM batches WHERE id = ?)"
    store.execute(
        f"UPDATE field_sets SET earliest = min(earliest, ?), latest = max(latest, ?) WHERE {own}",
        earliest,
        latest,
        batch,
    )


def by_id(store: Store, dataset: Dataset) -> dict[int, FieldSet]:
    found = store.rows("SELECT id, fields, earliest, latest FROM field_sets WHERE dataset = ?", dataset.id)
    return {
        number: FieldSet(None if fields == _UNKNOWN else frozenset(fields.split()), earliest, latest)
        for number, fields, earliest, latest in found
    }


def newest_of_format_1(store: Store, dataset: Dataset) -> int | None:
    """The time of the newest row that was collected under that format."""
    return next((each.latest for each in by_id(store, dataset).values() if each.fields is None), None)
