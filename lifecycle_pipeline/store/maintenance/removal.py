"""Datasets without a definition: those that are being removed, and archives until their source gives its rows up."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from lifecycle_pipeline.model.errors import DamageError, RefusedError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.session import Changing, replay_pending_commit


def remove_undefined_datasets(store: Store) -> None:
    """Those that killed processes left. Whatever a live one is working on is left to it."""
    for name in catalog.datasets.undefined_names(store):
        with Lock(store, name, "work").if_free("removing its files") as is_held, suppress(DamageError):
            if is_held:
                _remove_if_undefined(store, name)


def remove_files(session: Changing) -> None:
    """And all of its records but its log, once its definition is gone."""
    _remove_if_undefined(session.store, session.dataset.name)


def _remove_if_undefined(store: Store, name: str) -> None:
    # If the source's last commit went through, an archive holds the only copy, and this gives it its definition.
    replay_pending_commit(store, name, wait=True)
    if name not in catalog.datasets.undefined_names(store):
        return
    with ExitStack() as locks:
        for lock in ("writing", "reading", "database"):
            locks.enter_context(Lock(store, name, lock).exclusive("removing its files"))
        if (folder := store.folder_of(name)).exists():
            shutil.rmtree(folder)
            sync_folder(folder.parent)
        with store.transaction():
            catalog.log.name_dataset_in_entries(store, name)
            catalog.datasets.remove(store, name)


@contextmanager
def new_archive(source: Changing, archive: Dataset) -> Iterator[Changing]:
    """Unless it has been given its definition by the end, it is removed again."""
    store = source.store
    with Lock(store, archive.name, "work").if_free(f"taking the rows of {source.dataset.name}") as is_held:
        with store.transaction():
            if not is_held or catalog.datasets.ids_of(store, archive.name).dataset:
                raise RefusedError(f"There is a dataset '{archive.name}' already.", "Choose another name.")
            archive = replace(archive, id=catalog.datasets.save_ids(store, archive))
            catalog.archives.add(store, archive, source.dataset)
            for key, until in catalog.lost_keys.until(store, source.dataset).items():
                catalog.lost_keys.add(store, archive, key, until)
        try:
            yield Changing(store, archive)
        finally:
            _remove_if_undefined(store, archive.name)
