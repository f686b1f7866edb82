"""The files that `publish` has written. A copy of the store must leave those of its original alone."""

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import insert
from lifecycle_pipeline.store.home import Store


def fingerprints(store: Store, dataset: Dataset, target: str) -> dict[str, str]:
    return store.mapping("SELECT file, fingerprint FROM published WHERE dataset = ? AND target = ?", dataset.id, target)


def targets(store: Store, dataset: Dataset) -> dict[str, str | None]:
    """Each with the folder of the store that wrote it, if that is another than this one."""
    query = "SELECT target, max(nullif(home, ?)) FROM published WHERE dataset = ? GROUP BY target"
    return store.mapping(query, str(store.home), dataset.id)


def save(store: Store, dataset: Dataset, target: str, file: str, fingerprint: str) -> None:
    written = {"target": target, "file": file, "fingerprint": fingerprint, "home": str(store.home)}
    insert(store, "published", "REPLACE", dataset=dataset.id, **written)


def remove(store: Store, dataset: Dataset, target: str, file: str) -> None:
    store.execute("DELETE FROM published WHERE dataset = ? AND target = ? AND file = ?", dataset.id, target, file)


def take_over(store: Store, dataset: Dataset, target: str) -> None:
    store.execute("UPDATE published SET home = ? WHERE dataset = ? AND target = ?", str(store.home), dataset.id, target)


def failure(store: Store, dataset: Dataset, target: str) -> str | None:
    query = "SELECT target, problem FROM publish_failures WHERE dataset = ?"
    problems: dict[str, str] = store.mapping(query, dataset.id)
    return problems.get(target)


def save_failure(store: Store, dataset: Dataset, target: str, problem: str) -> None:
    insert(store, "publish_failures", "REPLACE", dataset=dataset.id, target=target, problem=problem)


def clear_failure(store: Store, dataset: Dataset, target: str) -> None:
    store.execute("DELETE FROM publish_failures WHERE dataset = ? AND target = ?", dataset.id, target)
