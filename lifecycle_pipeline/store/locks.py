"""Locks between processes and threads. The system frees them when their holder dies, so none is ever stale.

A dataset has these, taken in this order:

- work: held by whatever changes rows that are already stored, for all of its run. Collecting and reading never take it.
- writing: shared by collectors, and by others who write files that the ledger does not list yet. Nothing queues for it.
- reading: shared by those who keep to one moment. Undoing and erasing wait for them.
- database: guards data.duckdb, which DuckDB opens for one writer or for many readers.

Clean-up spares what the holders of writing and reading may still use: see `sparing`.
"""

from __future__ import annotations

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from lifecycle_pipeline.store.disk import is_unwritable

if TYPE_CHECKING:
    from lifecycle_pipeline.store.home import Store

# The thread and path of each shared lock that this process holds.
_shared: dict[object, tuple[int, Path]] = {}


class Lock:
    def __init__(self, store: Store, subject: str, name: str) -> None:
        # Outside the dataset's folder, so that removing a dataset cannot split a lock in two.
        self._path = store.home / "locks" / f"{subject}.{name}"
        self._gate = self._path.with_name(f"{self._path.name}.gate")
        self._earlier = self._path.with_name(f"{self._path.name}.earlier")
        self._subject = subject
        self._is_for_readers = name in ("reading", "database")
        self._notify = store.notify

    @contextmanager
    def exclusive(self, activity: str) -> Iterator[None]:
        with self._hold(fcntl.LOCK_EX), self._described(activity):
            yield

    @contextmanager
    def if_free(self, activity: str) -> Iterator[bool]:
        """Holds it exclusively, or gives False at once if someone holds it or waits for it."""
        with _opened(self._path, needed=True) as file:
            with held(self._gate, wait=False) as is_first:
                free = is_first and _take(file, fcntl.LOCK_EX, wait=False)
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
        with _opened(self._path) as file:
            return None if _take(file, fcntl.LOCK_SH, wait=False) else self._path.read_text(errors="replace")

    def is_free(self) -> bool:
        with held(self._path, wait=False) as free:
            return free and self.earlier_are_gone()

    def is_shared_here(self) -> bool:
        return (threading.get_ident(), self._path) in _shared.copy().values()

    def set_holders_apart(self) -> None:
        """Those who share it now become the earlier holders. Call it under the work lock, once the former are gone."""
        with held(self._gate), _opened(self._path, needed=True):
            self._path.replace(self._earlier)
            self._path.touch()

    def earlier_are_gone(self, *, wait: bool = False) -> bool:
        """Waiting for them holds up nobody who comes later."""
        with held(self._earlier, wait=wait) if self._earlier.exists() else nullcontext(True) as gone:
            return gone

    @contextmanager
    def _hold(self, mode: int) -> Iterator[None]:
        with ExitStack() as holding:
            # Everyone queues at the gate, so that a stream of readers cannot starve a writer.
            with _opened(self._gate) as gate:
                # A holder that queued again behind a writer would wait for itself.
                told = not (self.is_shared_here() or _take(gate, fcntl.LOCK_EX, wait=False)) and self._queue(gate)
                if mode == fcntl.LOCK_EX:
                    self.earlier_are_gone(wait=True)
                needed = mode == fcntl.LOCK_EX or not self._is_for_readers
                file = holding.enter_context(_opened(self._path, needed=needed))
                if not _take(file, mode, wait=False):
                    self._queue(file, mode, told)
            yield

    def _queue(self, file: int | None, mode: int = fcntl.LOCK_EX, told: bool = False) -> bool:
        """Returns whether the user has been told why."""
        if not told and (holder := self.activity()):
            self._notify(f"Waiting for {self._subject}: it is busy with {holder}.")
            told = True
        _take(file, mode)
        return told


@contextmanager
def held(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """A plain exclusive lock. Without `wait` it gives False if someone else has it."""
    with _opened(path) as file:
        yield _take(file, fcntl.LOCK_EX, wait=wait)


@contextmanager
def _opened(path: Path, *, needed: bool = False) -> Iterator[int | None]:
    """None if the file is not there and the disk takes none. Then nobody holds it, and readers go on without."""
    try:
        if not path.parent.exists():
            path.parent.mkdir(exist_ok=True)
        file = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
    except OSError as error:
        if needed or not is_unwritable(error) or path.exists():
            raise
        file = None
    try:
        yield file
    finally:
        if file is not None:
            os.close(file)


def _take(file: int | None, mode: int, *, wait: bool = True) -> bool:
    try:
        if file is not None:
            fcntl.flock(file, mode if wait else mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
