"""Copying a store at one moment while everything runs, and bringing such a copy back."""

import shutil
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lifecycle_pipeline.actions.crash_recovery import recover
from lifecycle_pipeline.actions.recovering.verify import Verdict, raise_damage, verdicts
from lifecycle_pipeline.model.errors import DamageError, NotFoundError, RefusedError
from lifecycle_pipeline.model.paths import expanded
from lifecycle_pipeline.store.catalog import dataset_names, load_dataset
from lifecycle_pipeline.store.disk import if_writable
from lifecycle_pipeline.store.files import copy_synced, make_folder, sync_folder
from lifecycle_pipeline.store.home import CATALOG, Store, default_home
from lifecycle_pipeline.store.ledger import database_path
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.log import log
from lifecycle_pipeline.store.sparing import listing_tables

_UNFINISHED = "unfinished-copy"
_DATASETS = "datasets"


@dataclass(frozen=True)
class Copied:
    source: Path
    target: Path
    datasets: tuple[Verdict, ...]

    def __str__(self) -> str:
        return (
            f"Copied {self.source} to {self.target}, and verified the copy. Datasets: {len(self.datasets):,}. "
            f"Accepted rows held: {sum(each.held for each in self.datasets):,}."
        )


def backup(store: Store, to: str | Path) -> Copied:
    """Copies definitions, rows, undo files, log and users into a new or empty folder. Dagster's runs stay behind."""
    copied = _copy(store.home, expanded(to).resolve(), partial(_copy_running, store))
    with if_writable():
        log(store, None, f"Backed up to {copied.target}.")
    return copied


def restore(backup: str | Path, home: str | Path | None = None) -> Copied:
    """Makes a store from a backup, in a new or empty folder (default: $LIFECYCLE_HOME). The backup is only read."""
    source = expanded(backup).resolve()
    if not (source / CATALOG).is_file():
        problem = "is a backup that was never finished" if (source / _UNFINISHED).exists() else "holds no backup"
        raise NotFoundError(f"{source} {problem}.", "Name a folder that 'lifecycle backup' has written.")
    files = [*source.glob(f"{CATALOG}*"), *(path for path in (source / _DATASETS).rglob("*") if path.is_file())]
    return _copy(source, expanded(home or default_home()).resolve(), partial(_copy_files, source, files))


def _copy(source: Path, target: Path, fill: Callable[[Path], None]) -> Copied:
    """The catalog arrives last, so a folder that has one is whole."""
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
            found = verdicts(copy)
    except BaseException:
        shutil.rmtree(staging, ignore_errors=True)
        raise
    for name in (_DATASETS, CATALOG):
        (staging / name).rename(target / name)
        sync_folder(target)
    shutil.rmtree(staging)
    try:
        raise_damage(found)
    except DamageError as error:
        # A copy with one bad file is still worth far more than none.
        problem = error.problem.replace(str(staging), str(source))
        raise DamageError(problem, error.advice, changed=f"All the rest was copied to {target}.") from None
    return Copied(source, target, tuple(found))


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
    """A file that is missing is left for the verification to name."""
    folders = set()
    for path in filter(Path.exists, files):
        copy = staging / path.relative_to(home)
        make_folder(copy.parent)
        copy_synced(path, copy)
        folders.add(copy.parent)
    for folder in folders:
        sync_folder(folder)


def _copy_running(store: Store, staging: Path) -> None:
    unrecorded = "The store's disk is full or read-only, so this backup is not recorded, and 'erase' will not name it."
    with if_writable(otherwise=partial(store.notify, unrecorded)):
        store.execute("INSERT OR REPLACE INTO backups VALUES (?, ?)", str(staging.parent), store.now())
    with closing(sqlite3.connect(staging / CATALOG)) as catalog:
        shutil.copymode(store.home / CATALOG, staging / CATALOG)
        while not _copy_one_moment(store, catalog, staging):
            store.notify("A dataset was added or removed meanwhile. Starting again.")


def _copy_one_moment(store: Store, catalog: sqlite3.Connection, staging: Path) -> bool:
    with store.transaction(read_only=True):
        datasets = [load_dataset(store, name) for name in dataset_names(store)]
    with ExitStack() as locks:
        for dataset in datasets:
            locks.enter_context(Lock(store, dataset.name, "reading").shared())
        # A dataset's commits wait from here until its data.duckdb is copied. Collecting goes on.
        pauses = [locks.enter_context(ExitStack()) for _ in datasets]
        for dataset, pause in zip(datasets, pauses, strict=True):
            pause.enter_context(Lock(store, dataset.name, "database").shared())
            # Where that cannot be written, the copy recovers by itself.
            with if_writable():
                recover(store, dataset)
        with store.transaction(read_only=True):
            store.catalog.backup(catalog)
        defined = "SELECT id FROM datasets JOIN definitions USING (name) WHERE kind = 'datasets' ORDER BY name"
        if catalog.execute(defined).fetchall() != [(dataset.id,) for dataset in datasets]:
            return False
        for dataset, pause in zip(datasets, pauses, strict=True):
            with pause:
                path = database_path(store, dataset)
                _copy_files(store.home, [path, path.with_name(f"{path.name}.wal")], staging)
        for dataset in datasets:
            for table, folder in listing_tables(store, dataset).items():
                listed = catalog.execute(f"SELECT file FROM {table} WHERE dataset = ?", [dataset.id])
                _copy_files(store.home, [folder / file for (file,) in listed], staging)
    return True
