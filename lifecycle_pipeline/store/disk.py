"""A disk that is full or read-only, and the little room that a store keeps back for getting out of a full one."""

import errno
import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from lifecycle_pipeline.store.files import sync_folder, write_synced

_RESERVE = "reserve"
_RESERVE_BYTES = 500_000
_SYSTEMS = (errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOSPC, errno.EDQUOT)
# By the starts of their names. A full disk or quota can show as an I/O error of writing.
_SQLITES = tuple(
    f"SQLITE_{name}" for name in ("READONLY", "CANTOPEN", "FULL", "IOERR_SHM", "IOERR_WRITE", "IOERR_FSYNC")
)


def is_unwritable(error: BaseException) -> bool:
    if isinstance(error, sqlite3.OperationalError):
        return error.sqlite_errorname.startswith(_SQLITES)
    return isinstance(error, OSError) and error.errno in _SYSTEMS


# What a disk that cannot be used raises, outside DuckDB.
STORAGE_ERRORS = (OSError, sqlite3.OperationalError)


def is_about_the_disk(error: Exception) -> bool:
    """DuckDB gives no code: it fails a commit or a checkpoint that it cannot write with a type of its own."""
    if (duckdb := sys.modules.get("duckdb")) and isinstance(error, duckdb.Error):
        return isinstance(error, duckdb.IOException | duckdb.TransactionException | duckdb.FatalException)
    return (
        is_unwritable(error) or getattr(error, "errno", 0) == errno.EIO or isinstance(error, sqlite3.OperationalError)
    )


@contextmanager
def if_writable(otherwise: Callable[[], object] = lambda: None) -> Iterator[None]:
    """For writes that a reader can do without."""
    try:
        yield
    except STORAGE_ERRORS as error:
        if not is_unwritable(error):
            raise
        otherwise()


def keep_reserve(home: Path) -> None:
    """Unless that would take much of what is left."""
    if not (home / _RESERVE).exists() and free_bytes(home) > 20 * _RESERVE_BYTES:
        with if_writable(), suppress(FileExistsError):
            # A file system that compresses would keep no room for zeros.
            write_synced(home / _RESERVE, os.urandom(_RESERVE_BYTES))
            sync_folder(home)


def free_bytes(home: Path) -> int:
    return shutil.disk_usage(home).free


def has_room(home: Path, size: int) -> bool:
    """For work that can wait: it must not be what fills the disk."""
    return free_bytes(home) > 2 * size + 20 * _RESERVE_BYTES


def release_reserve(home: Path) -> None:
    (home / _RESERVE).unlink(missing_ok=True)


def drawing_on_reserve(home: Path, work: Callable[[], object]) -> None:
    """For work that can be repeated, and that a user needs in order to get out of a full disk."""
    with if_writable():
        work()
        return
    release_reserve(home)
    work()


def bytes_of_datasets(home: Path) -> int:
    return sum(path.stat().st_size for path in (home / "datasets").rglob("*") if path.is_file())


def scratch_file(folder: Path) -> IO[bytes]:
    """It has no name, so a kill leaves nothing behind.

    The system's own folder for such files may be in memory, but a reader's disk may take no write.
    """
    with if_writable():
        return tempfile.TemporaryFile(dir=folder)
    return tempfile.TemporaryFile()
