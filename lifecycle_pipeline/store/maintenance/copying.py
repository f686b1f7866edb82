"""Copying a store's files at one moment, while everything runs."""

import shutil
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TypeVar

from lifecycle_pipeline.model.errors import NotFoundError, RefusedError
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.disk import if_writable
from lifecycle_pipeline.store.files import copy_synced, make_folder, sync_folder
from lifecycle_pipeline.store.home import CATALOG, Store
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.paths import database_path
from lifecycle_pipeline.store.places import listed_files
from lifecycle_pipeline.store.session import replay_pending_commit

_UNFINISHED = "unfinished-copy"
_DATASETS = "datasets"
Findings = TypeVar("Findings")


def copy_store(store: Store, target: Path, inspect: Callable[[Store], Findings]) -> Findings:
    return _copy(store.home, target, partial(_copy_running, store), inspect)


def copy_backup(source: Path, target: Path, inspect: Callable[[Store], Findings]) -> Findings:
    if not (source / CATALOG).is_file():
        problem = "is a backup that was never finished" if (source / _UNFINISHED).exists() else "holds no backup"
        raise NotFoundError(f"{source} {problem}.", "Name a folder that a backup has written.")
    files = [*source.glob(f"{CATALOG}*"), *(path for path in (source / _DATASETS).rglob("*") if path.is_file())]
    return _copy(source, target, partial(_copy_files, source, files), inspect)


def _copy(source: Path, target: Path, fill: Callable[[Path], None], inspect: Callable[[Store], Findings]) -> Findings:
    """The catalog arrives last, after the copy has been inspected, so a folder that has one is whole."""
    _make_room(source, target)
    if not target.exists():
        make_folder(target)
        target.chmod(source.stat().st_mode & 0o777 | 0o700)
    staging = target / _UNFINISHED
    make_folder(staging / _DATASETS)
    try:
        fill(staging)
        copy = Store(staging)
        with closing(copy.catalog):
            found = inspect(copy)
    except BaseException:
        shutil.rmtree(staging, ignore_errors=True)
        raise
    for name in (_DATASETS, CATALOG):
        (staging / name).rename(target / name)
        sync_folder(target)
    shutil.rmtree(staging)
    return found


def _make_room(source: Path, target: Path) -> None:
    if target.is_relative_to(source):
        raise RefusedError(f"{target} lies inside {source}.", "Choose a folder outside it, best on another disk.")
    if target.exists() and not target.is_dir():
        raise RefusedError(f"{target} is a file.", "Choose a new or empty folder.")
    present = {path.name for path in target.glob("*")} - {"lost+found"}
    if _UNFINISHED in present and present <= {_UNFINISHED, _DATASETS}:
        for name in sorted(present):
            shutil.rmtree(target / name)
    elif present:
        advice = "Choose a new or empty folder; for restore, that is LIFECYCLE_HOME."
        raise RefusedError(f"{target} is not empty, and nothing is ever copied over other files.", advice)


def _copy_files(home: Path, files: Iterable[Path], staging: Path) -> None:
    """A file that is missing is left for the inspection to name."""
    folders = set()
    for path in filter(Path.exists, sorted(files)):
        copy = staging / path.relative_to(home)
        make_folder(copy.parent)
        copy_synced(path, copy)
        folders.add(copy.parent)
    for folder in folders:
        sync_folder(folder)


def _copy_running(store: Store, staging: Path) -> None:
    unrecorded = "The store's disk is full or read-only, so this backup is not recorded, and 'erase' will not name it."
    with if_writable(otherwise=partial(store.notify, unrecorded)):
        catalog.backups.add(store, str(staging.parent))
    with closing(sqlite3.connect(staging / CATALOG)) as copy:
        shutil.copymode(store.home / CATALOG, staging / CATALOG)
        while not _copy_one_moment(store, copy, staging):
            store.notify("A dataset was added or removed meanwhile. Starting again.")


def _copy_one_moment(store: Store, copy: sqlite3.Connection, staging: Path) -> bool:
    names = catalog.definitions.names(store)
    with ExitStack() as locks:
        for name in names:
            locks.enter_context(Lock(store, name, "reading").shared())
        # A dataset's commits wait from here until its data.duckdb is copied. Collecting goes on.
        pauses = {name: locks.enter_context(ExitStack()) for name in names}
        for name, pause in pauses.items():
            pause.enter_context(Lock(store, name, "database").shared())
        for name in names:
            # Where that cannot be written, the copy replays it by itself.
            with if_writable():
                replay_pending_commit(store, name, wait=True)
        with store.transaction(read_only=True):
            if catalog.definitions.names(store) != names:
                return False
            files = {name: listed_files(store, catalog.definitions.load_dataset(store, name)) for name in names}
            store.catalog.backup(copy)
        for name, pause in pauses.items():
            with pause:
                changing = {path for path in files[name] if path.parent == database_path(store, name).parent}
                _copy_files(store.home, changing, staging)
                files[name] -= changing
        _copy_files(store.home, (path for listed in files.values() for path in listed), staging)
    return True
