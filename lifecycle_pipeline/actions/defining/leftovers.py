"""Removing the files and records of what has no definition: removed datasets, and archives that were never finished."""

import shutil
from contextlib import ExitStack, suppress

from lifecycle_pipeline.actions.crash_recovery import recover
from lifecycle_pipeline.model.errors import DamageError
from lifecycle_pipeline.store.catalog import dataset_names, load_dataset, undefined_names
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.locks import Lock


def sweep(store: Store) -> None:
    """Finishes what killed processes left. Whatever a live one is working on is left to it."""
    for name in undefined_names(store):
        work = Lock(store, name, "work")
        if work.activity() is None:
            with work.exclusive("removing its files"), suppress(DamageError):
                discard(store, name)


def discard(store: Store, name: str) -> None:
    """Call it holding that name's work lock."""
    # If the source's last commit went through, the archive holds the only copy, and recovery gives it its definition.
    source = store.value("SELECT source FROM archives JOIN datasets ON id = archive WHERE name = ?", name)
    if source in dataset_names(store):
        recover(store, load_dataset(store, source))
    if name not in undefined_names(store):
        return
    with ExitStack() as locks:
        for lock in ("writing", "reading", "database"):
            locks.enter_context(Lock(store, name, lock).exclusive("removing its files"))
        if (folder := store.folder_of(name)).exists():
            shutil.rmtree(folder)
            sync_folder(folder.parent)
        with store.transaction():
            own_log = "dataset = (SELECT id FROM datasets WHERE name = ?1)"
            store.execute(f"UPDATE log SET message = ?1 || ': ' || message WHERE {own_log}", name)
            store.execute("DELETE FROM datasets WHERE name = ?", name)
