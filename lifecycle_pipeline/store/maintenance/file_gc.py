"""Removing unlisted files, and finding the retired rows that nobody still reads, without holding anybody up.

A busy dataset is never without a reader or a collector. So clean-up notes what it would remove, sets apart those who
hold the locks at that moment, and comes back for it when they are gone. A file takes two such turns: one for its
writer, who may yet list it, and one for those who read it while it was listed.
"""

import json
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.disk import if_writable
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.paths import database_path, kept_folder, rejected_folder, segment_folder
from lifecycle_pipeline.store.places import listed_files

_UNLISTED, _ABANDONED, _UNUSED = range(3)


@dataclass(frozen=True)
class _Note:
    """How things stood when the holders were last set apart."""

    stages: dict[str, int] = field(default_factory=dict)  # of each unlisted file
    commit: int = 0
    oldest_commit_read: int = 0


def _unlisted_files(store: Store, dataset: Dataset) -> tuple[set[Path], bool]:
    """And whether it is certain that none of them is still to be listed."""
    # In this order: a file whose writer is gone before the ledger is read is listed by then, or never will be.
    folders = segment_folder(store, dataset), rejected_folder(store, dataset), kept_folder(store, dataset)
    files = {path for folder in folders for path in folder.glob("*.parquet")}
    no_writer = Lock(store, dataset.name, "writing").is_free()
    return files - listed_files(store, dataset), no_writer


def remove_unlisted_files(store: Store, dataset: Dataset, *, wait: bool = False) -> None:
    """In a changing session. Those that may be being written or read stay for now, unless it is to `wait` for them."""
    shutil.rmtree(store.folder_of(dataset.name) / "partials", ignore_errors=True)  # left by a killed run on workers
    if not (files := _unused_files(store, dataset, wait)):
        return
    if database_path(store, dataset.name).exists():
        from lifecycle_pipeline.store.tables.database import open_for_reading

        # This refuses an old catalog that was put back alone. The files that it does not list hold the newer rows.
        with open_for_reading(store, dataset):
            pass
    for path in files:
        path.unlink(missing_ok=True)
    for folder in {path.parent for path in files}:
        sync_folder(folder)


def remove_unfinished_tables(store: Store, dataset: Dataset) -> None:
    """A killed packing leaves a copy of data.duckdb, which may take the very room that the next one waits for."""
    if any((path := database_path(store, dataset.name)).parent.glob("unfinished.duckdb*")):
        from lifecycle_pipeline.store.tables.database import unfinished_beside

        with Lock(store, dataset.name, "database").exclusive("clean-up"):
            unfinished_beside(path)


def _unused_files(store: Store, dataset: Dataset, wait: bool) -> set[Path]:
    files, no_writer = _unlisted_files(store, dataset)
    if not files or (no_writer and all(lock.is_free() for lock in _locks(store, dataset))):
        return files
    stages = _take_turns(store, dataset, wait).stages
    return {path for path in files if stages.get(path.name) == _UNUSED}


def oldest_commit_read(store: Store, dataset: Dataset) -> int:
    """In a changing session. No reader keeps to a moment before it."""
    if Lock(store, dataset.name, "reading").is_free():
        return catalog.datasets.state(store, dataset).last_commit
    return _take_turns(store, dataset, wait=False).oldest_commit_read


def has_unlisted_files(store: Store, dataset: Dataset) -> bool:
    """Left by a killed process, or spared earlier. Those that a collector is writing are no reason to clean up."""
    files, no_writer = _unlisted_files(store, dataset)
    return bool(files) and (no_writer or bool({path.name for path in files} & _read_note(store, dataset).stages.keys()))


def _note_path(store: Store, dataset: Dataset) -> Path:
    return store.home / "locks" / f"{dataset.name}.spared-{dataset.id}"


def _read_note(store: Store, dataset: Dataset) -> _Note:
    try:
        return _Note(**json.loads(_note_path(store, dataset).read_bytes()))
    except (FileNotFoundError, ValueError):  # to have lost it only costs time
        return _Note()


def _take_turns(store: Store, dataset: Dataset, wait: bool) -> _Note:
    path, locks, note = _note_path(store, dataset), _locks(store, dataset), _read_note(store, dataset)
    for _ in (_UNLISTED, _ABANDONED, _UNUSED):
        for lock in locks if wait else ():
            lock.wait_for_earlier()
        if not wait and not all(lock.earlier_are_gone() for lock in locks):
            break
        files, no_writer = _unlisted_files(store, dataset)
        least = _ABANDONED if no_writer else _UNLISTED
        stages = {file.name: min(_UNUSED, max(least, note.stages.get(file.name, -1) + 1)) for file in files}
        note = _Note(stages, catalog.datasets.state(store, dataset).last_commit, note.commit)
        path.unlink(missing_ok=True)
        for lock in locks:
            lock.set_holders_apart()
        with if_writable():
            path.write_text(json.dumps(asdict(note)))
    return note


def _locks(store: Store, dataset: Dataset) -> list[Lock]:
    return [Lock(store, dataset.name, name) for name in ("writing", "reading")]
