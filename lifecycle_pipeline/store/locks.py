"""Locks between processes and threads. The system frees them when their holder dies, so none is ever stale.

A dataset has these, taken in this order:

- work: held by whatever changes rows that are already stored, for all of its run. Collecting and reading never take it.
- writing, reading: shared by those who write files that the ledger does not list yet, or read segments.
  Clean-up removes a file only after it has seen them free. Erasing waits for them.
- database: guards data.duckdb, which DuckDB opens for one writer or for many readers.
"""

from __future__ import annotations

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from lifecycle_pipeline.store.home import Store

# The thread and path of each shared lock that this process holds.
_shared: dict[object, tuple[int, Path]] = {}


class Lock:
    def __init__(self, store: Store, subject: str, name: str) -> None:
        # Outside the dataset's folder, so that removing a dataset cannot split a lock in two.
        self._path = store.home / "locks" / f"{subject}.{name}"
        self._gate = self._path.with_name(f"{self._path.name}.gate")
        self._subject = subject
        self._notify = store.notify

    @contextmanager
    def exclusive(self, activity: str) -> Iterator[None]:
        with self._hold(fcntl.LOCK_EX), self._described(activity):
            yield

    @contextmanager
    def if_free(self, activity: str) -> Iterator[bool]:
        """Holds it exclusively, or gives False at once if someone holds it or waits for it."""
        with _open(self._path) as file:
            with _open(self._gate) as gate:
                free = _try(gate, fcntl.LOCK_EX) and _try(file, fcntl.LOCK_EX)
            with self._described(activity) if free else nullcontext():
                yield free

    @contextmanager
    def _described(self, activity: str) -> Iterator[None]:
        self.describe(activity)
        try:
            yield
        finally:
            os.truncate(self._path, 0)

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._hold(fcntl.LOCK_SH):
            _shared[holder := object()] = threading.get_ident(), self._path
            try:
                yield
            finally:
                del _shared[holder]

    def describe(self, activity: str) -> None:
        """The exclusive holder says what it is doing now."""
        try:
            self._path.write_text(f"{activity} (process {os.getpid()})")
        except OSError:  # a full disk must not keep clean-up from getting the lock
            return

    def activity(self) -> str | None:
        """What the exclusive holder is doing, if there is one."""
        if not self._path.exists():
            return None
        with _open(self._path) as file:
            return None if _try(file, fcntl.LOCK_SH) else file.read().decode(errors="replace")

    def is_free(self) -> bool:
        with _open(self._path) as file:
            return _try(file, fcntl.LOCK_EX)

    def is_shared_here(self) -> bool:
        return (threading.get_ident(), self._path) in _shared.copy().values()

    @contextmanager
    def _hold(self, mode: int) -> Iterator[None]:
        with _open(self._path) as file:
            # Everyone queues at the gate, so that a stream of readers cannot starve a writer.
            with _open(self._gate) as gate:
                # A holder that queued again behind a writer would wait for itself.
                if not ((self.is_shared_here() or _try(gate, fcntl.LOCK_EX)) and _try(file, mode)):
                    if holder := self.activity():
                        self._notify(f"Waiting for {self._subject}: it is busy with {holder}.")
                    fcntl.flock(gate, fcntl.LOCK_EX)
                    fcntl.flock(file, mode)
            yield


def _open(path: Path) -> BinaryIO:
    if not path.parent.exists():
        path.parent.mkdir(exist_ok=True)
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_CREAT, 0o666), "rb")


def _try(file: BinaryIO, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
