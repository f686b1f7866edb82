"""What webhooks have been told, and the messages that wait for them."""

from typing import NamedTuple

from lifecycle_pipeline.store.catalog.writer import insert
from lifecycle_pipeline.store.home import Store


class Message(NamedTuple):
    id: int
    dataset_id: int
    webhook: str
    body: str
    failures: int
    tried_at: int


def failing(store: Store, dataset_id: int, webhook: str) -> set[str]:
    query = "SELECT check_name FROM notified_failures WHERE dataset = ? AND webhook = ?"
    return set(store.column(query, dataset_id, webhook))


def add(store: Store, dataset_id: int, webhook: str, check: str, passed: bool, body: str) -> None:
    with store.transaction():
        if passed:
            own = "dataset = ? AND webhook = ? AND check_name = ?"
            store.execute(f"DELETE FROM notified_failures WHERE {own}", dataset_id, webhook, check)
        else:
            insert(store, "notified_failures", dataset=dataset_id, webhook=webhook, check_name=check)
        insert(store, "notifications", dataset=dataset_id, webhook=webhook, body=body)


def waiting(store: Store) -> dict[tuple[int, str], int]:
    """How many, by dataset and webhook."""
    found = store.rows("SELECT dataset, webhook, count(*) FROM notifications GROUP BY 1, 2")
    return {(dataset_id, webhook): count for dataset_id, webhook, count in found}


def first_of_each_webhook(store: Store) -> list[Message]:
    """Longest untried first."""
    firsts = "SELECT min(id) FROM notifications GROUP BY webhook"
    columns = "id, dataset, webhook, body, failures, tried_at"
    found = store.rows(f"SELECT {columns} FROM notifications WHERE id IN ({firsts}) ORDER BY tried_at, id")
    return [Message(*row) for row in found]


def is_waiting(store: Store, message: Message) -> bool:
    return bool(store.value("SELECT 1 FROM notifications WHERE id = ?", message.id))


def count_failure(store: Store, message: Message) -> None:
    query = "UPDATE notifications SET failures = failures + 1, tried_at = ? WHERE id = ?"
    store.execute(query, store.now(), message.id)


def remove(store: Store, message: Message) -> None:
    store.execute("DELETE FROM notifications WHERE id = ?", message.id)


def known_webhooks(store: Store) -> set[tuple[int, str]]:
    """Each with its dataset."""
    query = "SELECT dataset, webhook FROM notifications UNION SELECT dataset, webhook FROM notified_failures"
    return {(dataset_id, webhook) for dataset_id, webhook in store.rows(query)}


def forget(store: Store, dataset_id: int, webhook: str) -> None:
    with store.transaction():
        for table in ("notifications", "notified_failures"):
            store.execute(f"DELETE FROM {table} WHERE dataset = ? AND webhook = ?", dataset_id, webhook)
