"""The state of each history table. It changes with the commit that changes the table."""

from functools import cache

from pydantic import TypeAdapter

from lifecycle_pipeline.model.history_state import HistoryState
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import Writer, insert
from lifecycle_pipeline.store.home import Store


@cache
def as_json() -> TypeAdapter[HistoryState]:
    return TypeAdapter(HistoryState)


def states(store: Store, dataset: Dataset) -> dict[str, HistoryState]:
    """By the table's name."""
    found = store.rows("SELECT name, state FROM histories WHERE dataset = ?", dataset.id)
    return {name: as_json().validate_json(state) for name, state in found}


def save(writer: Writer, dataset: Dataset, name: str, state: HistoryState) -> None:
    # Stale buckets are computed again from the rows of any batch.
    values = {
        "first_batch": 1 if state.stale else state.first_pending_batch,
        "state": as_json().dump_json(state).decode(),
    }
    insert(writer, "histories", "REPLACE", dataset=dataset.id, name=name, view=name.split("/")[1], **values)


def remove(writer: Writer, dataset: Dataset, name: str) -> None:
    writer.execute("DELETE FROM histories WHERE dataset = ? AND name = ?", dataset.id, name)


def first_held_batch(store: Store, dataset: Dataset) -> float:
    """Rows of this batch on stay on disk for a load view: 0 until each has said what it needs, and else infinite."""
    holds = store.mapping("SELECT view, first_batch FROM holds WHERE dataset = ?", dataset.id)
    return float(min((holds.get(view, 0) for view in dataset.views), default=float("inf")))
