"""Connections to catalog.sqlite that stay safe when the file is copied, and that read on a disk which takes no write.

SQLite uses POSIX locks, and a process loses all of those on a file when any of its code closes that file, as
shutil.copytree does. Others would then take it for gone, and remove the log that it still writes to.
"""

import fcntl
import os
import sqlite3
import struct
import sys
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path

from lifecycle_pipeline.store.locks import held, in_order

_BUSY_SECONDS = 3600
# By suffix, the bytes that SQLite read-locks for as long as a connection is open. They are part of its file format.
_SHARED_LOCK_BYTES = {"": (2**30 + 2, 510), "-shm": (128, 1)}


def opening(path: Path, *, wait: bool = True) -> AbstractContextManager[bool]:
    """While it is held, no other connection opens, and none removes the log."""
    return held(path.parent / "locks" / "catalog-opening", wait=wait)


class _Anchor:
    """Holds SQLite's shared-lock bytes with OFD locks, which another close() cannot drop."""

    def __init__(self, path: Path) -> None:
        for suffix, (start, length) in _SHARED_LOCK_BYTES.items():
            file = os.open(f"{path}{suffix}", os.O_RDONLY)
            weakref.finalize(self, os.close, file).atexit = False
            if sys.platform == "darwin":
                # F_OFD_SETLK, which Python names only if it was built on a recent macOS.
                fcntl.fcntl(file, 90, struct.pack("qqihh", start, length, 0, fcntl.F_RDLCK, os.SEEK_SET))
            else:
                fcntl.fcntl(
                    file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, start, length, 0)
                )


# One for each file: closing a second would drop the locks of the process's other connections.
_anchors: weakref.WeakValueDictionary[tuple[int, int], _Anchor] = weakref.WeakValueDictionary()


class Catalog(sqlite3.Connection):
    """Make it within `opening`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        self.row_factory = sqlite3.Row
        self.is_open = True
        self._path, self._anchor = path, None
        try:
            self.executescript(
                "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON; "
                "PRAGMA secure_delete = ON; PRAGMA journal_mode = WAL; PRAGMA user_version"
            )
            # A reader that cannot rebuild a stale -shm must not vouch for it.
            if os.access(f"{path}-shm", os.W_OK):
                identity = (stat := path.stat()).st_dev, stat.st_ino
                self._anchor = _anchors[identity] = _anchors.get(identity) or _Anchor(path)
        except BaseException:
            super().close()
            raise

    def close(self) -> None:
        """The last to close empties the log into the file, which its own anchor would prevent."""
        if self.is_open:
            self.is_open = False
            # The garbage collector may call this in a thread that is opening another.
            with opening(self._path, wait=False) if self._path.exists() else nullcontext(False) as undisturbed:
                self._anchor = None if undisturbed else self._anchor
                super().close()
            self._anchor = None


@contextmanager
def turn_to_write(path: Path) -> Iterator[None]:
    """SQLite's own lock for this could be dropped in the middle of a transaction."""
    with in_order(lock := path.parent / "locks" / "catalog-writing", "catalog"), held(lock):
        yield


def copy_in_memory(catalog: sqlite3.Connection, *, read_only: bool = False) -> sqlite3.Connection:
    copy = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    catalog.backup(copy)
    copy.executescript(f"PRAGMA foreign_keys = ON; PRAGMA query_only = {read_only}")
    copy.row_factory = sqlite3.Row
    return copy


@contextmanager
def unshared(path: Path) -> Iterator[sqlite3.Connection]:
    """Reads without writing a byte, and without SQLite's locks.

    Use it within `opening`, after a `Catalog` has failed: that shows that no other connection is open.
    """
    log = Path(f"{path}-wal")
    way = "vfs=unix-none" if log.exists() and log.stat().st_size else "immutable=1"
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro&{way}", uri=True, isolation_level=None)) as connection:
        # This keeps the log's index in memory.
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        connection.row_factory = sqlite3.Row
        yield connection
