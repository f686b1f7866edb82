"""Which rules are in error, and when each last moved rows."""

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import Writer, upsert
from lifecycle_pipeline.store.home import Store


def errors(store: Store, dataset: Dataset) -> dict[int, str]:
    query = "SELECT rule, error FROM rule_states WHERE dataset = ? AND error NOT NULL AND rule <= ?"
    return store.mapping(query, dataset.id, len(dataset.rules))


def last_runs(store: Store, dataset: Dataset) -> dict[int, int | None]:
    return store.mapping("SELECT rule, ran_at FROM rule_states WHERE dataset = ?", dataset.id)


def update(store: Store, dataset: Dataset, rule: int, **values: str | int | None) -> None:
    upsert(store, "rule_states", {"dataset": dataset.id, "rule": rule}, **values)


def forget_runs(writer: Writer, dataset: Dataset) -> None:
    writer.execute("UPDATE rule_states SET ran_at = NULL WHERE dataset = ?", dataset.id)


def clear(writer: Writer, dataset_id: int) -> None:
    writer.execute("DELETE FROM rule_states WHERE dataset = ?", dataset_id)
