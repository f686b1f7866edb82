"""Commits that change the past, and so cannot run beside a reader who keeps to an earlier moment."""

from collections.abc import Iterator
from contextlib import contextmanager

from lifecycle_pipeline.actions.tables import writing
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.commit import Commit, committing
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.locks import Lock


@contextmanager
def rewriting(store: Store, dataset: Dataset, kind: str) -> Iterator[Commit]:
    """Waits for the readers that have begun. Later ones wait for it."""
    readers = Lock(store, dataset.name, "reading")
    if readers.is_shared_here():
        raise RefusedError(f"This thread is still reading '{dataset.name}'.", "Finish or close its iterator first.")
    if not readers.is_free():
        store.notify(f"Waiting for the readers of '{dataset.name}' to finish.")
    with readers.exclusive(kind), writing(store, dataset, kind) as database, committing(database, kind) as commit:
        commit.rewrites_history()
        yield commit
