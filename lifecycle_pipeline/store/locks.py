"""Locks between processes and threads. The system frees them when their holder dies, so none is ever stale."""

from __future__ import annotations

import fcntl
import json
import os
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, field
from functools import lru_cache, wraps
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, TypeVar, cast

from lifecycle_pipeline.model.activity import Activity
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.store.disk import is_unwritable

if TYPE_CHECKING:
    from lifecycle_pipeline.store.home import Store

# A thread waits for a lock only if all that it holds come earlier. Those of one name go by their dataset's name.
# docs/architecture.md says what each guards.
ORDER = ("load", "work", "source", "stream", "collectors", "publish", "writing", "reading", "database", "catalog")

Options = ParamSpec("Options")
Item = TypeVar("Item")


@dataclass(eq=False)
class _Hold:
    path: Path
    rank: tuple[int, str] | None
    is_shared: bool
    thread: int = field(default_factory=threading.get_ident)
    is_paused: bool = False


_holds: list[_Hold] = []


def _own_holds() -> list[_Hold]:
    return [hold for hold in _holds.copy() if hold.thread == threading.get_ident()]


@contextmanager
def in_order(path: Path, name: str, subject: str = "", *, shared: bool = False, waits: bool = True) -> Iterator[None]:
    """Notes that this thread holds the lock. One that is not in ORDER is a sign of life, which nobody queues for."""
    hold = _Hold(path, (ORDER.index(name), subject) if name in ORDER else None, shared)
    if waits and hold.rank:
        same = [each for each in _own_holds() if each.path == path]
        if not all(each.is_shared and shared for each in same):
            raise RefusedError(f"This thread is still using '{subject}'.", "Finish or close its iterator first.")
        of_this_store = (each for each in _own_holds() if each.path.parent == path.parent and not each.is_paused)
        later = [each.path.name for each in of_this_store if each.rank and each.rank > hold.rank]
        if later and not same:
            raise AssertionError(f"The lock {path.name} must be taken before {later[0]}.")
    _holds.append(hold)
    try:
        yield
    finally:
        _holds.remove(hold)


def pausing_lock_order(steps: Callable[Options, Iterator[Item]]) -> Callable[Options, Iterator[Item]]:
    """For a generator that holds locks: between its items, its consumer may begin other work."""

    @wraps(steps)
    def pausing(*arguments: Options.args, **options: Options.kwargs) -> Iterator[Item]:
        others = _own_holds()
        with closing(cast("Generator[Item]", steps(*arguments, **options))) as items:
            for item in items:
                own = [hold for hold in _own_holds() if hold not in others]
                for hold in own:
                    hold.is_paused = True
                yield item
                others = [hold for hold in _own_holds() if hold not in own]
                for hold in own:
                    hold.is_paused, hold.thread = False, threading.get_ident()

    return pausing


@lru_cache(4096)
def _files(home: Path, name: str) -> tuple[Path, ...]:
    return tuple(home / "locks" / f"{name}{suffix}" for suffix in ("", ".gate", ".earlier"))


class Lock:
    def __init__(self, store: Store, subject: str, name: str, part: str = "") -> None:
        # Outside the dataset's folder, so that removing a dataset cannot split a lock in two.
        self._path, self._gate, self._earlier = _files(store.home, f"{subject}.{name}{part and f'-{part}'}")
        self._subject, self._name, self._notify = subject, name, store.notify

    @contextmanager
    def exclusive(self, activity: Activity | str) -> Iterator[None]:
        with self._hold(fcntl.LOCK_EX), self._described(activity):
            yield

    def shared(self) -> AbstractContextManager[None]:
        return self._hold(fcntl.LOCK_SH)

    @contextmanager
    def if_free(self, activity: Activity | str) -> Iterator[bool]:
        """Holds it exclusively, or gives False at once if someone holds it or waits for it. It may be out of order."""
        with _opened(self._path, needed=True) as file, ExitStack() as holding:
            with held(self._gate, wait=False) as is_first:
                free = is_first and _take(file, fcntl.LOCK_EX, wait=False)
            if free:
                holding.enter_context(in_order(self._path, self._name, self._subject, waits=False))
                holding.enter_context(self._described(activity))
            yield free

    @contextmanager
    def _described(self, activity: Activity | str) -> Iterator[None]:
        self.describe(activity)
        try:
            yield
        finally:
            self._overwrite(b"")

    def describe(self, activity: Activity | str) -> None:
        """The exclusive holder says what it is doing now."""
        told = asdict(Activity(activity) if isinstance(activity, str) else activity)
        told["description"] += f" (process {os.getpid()})"
        self._overwrite(json.dumps(told).encode())

    def _overwrite(self, text: bytes) -> None:
        """With spaces over the rest, as shortening a file takes as long as writing a small batch."""
        # A full disk must not keep clean-up from getting the lock.
        with suppress(OSError), self._path.open("r+b", buffering=0) as file:
            file.write(text.ljust(os.fstat(file.fileno()).st_size))

    def activity(self) -> Activity | None:
        """What the exclusive holder is doing, if there is one."""
        if not self._path.exists():
            return None
        with _opened(self._path) as file:
            if _take(file, fcntl.LOCK_SH, wait=False):
                return None
        try:
            return Activity(**json.loads(self._path.read_bytes()))
        except ValueError:  # it has not said yet
            return Activity("other work")

    def is_free(self) -> bool:
        with held(self._path, wait=False) as free:
            return free and self.earlier_are_gone()

    def set_holders_apart(self) -> None:
        """Those who share it now become the earlier holders. Call it under the work lock, once the former are gone."""
        with held(self._gate), _opened(self._path, needed=True):
            self._path.replace(self._earlier)
            self._path.touch()

    def earlier_are_gone(self) -> bool:
        with held(self._earlier, wait=False) if self._earlier.exists() else nullcontext(True) as gone:
            return gone

    def wait_for_earlier(self) -> None:
        """This holds up nobody who comes later."""
        with in_order(self._path, self._name, self._subject), held(self._earlier):
            pass

    @contextmanager
    def _hold(self, mode: int) -> Iterator[None]:
        # A holder that queued again behind a writer would wait for itself.
        is_holder = any(hold.path == self._path for hold in _own_holds())
        with in_order(self._path, self._name, self._subject, shared=mode == fcntl.LOCK_SH), ExitStack() as holding:
            # Everyone queues at the gate, so that a stream of readers cannot starve a writer.
            with _opened(self._gate) as gate:
                told = not (is_holder or _take(gate, fcntl.LOCK_EX, wait=False)) and self._queue(gate)
                if mode == fcntl.LOCK_EX and self._earlier.exists():
                    with held(self._earlier):
                        pass
                needed = mode == fcntl.LOCK_EX or self._name not in ("reading", "database")
                file = holding.enter_context(_opened(self._path, needed=needed))
                if not _take(file, mode, wait=False):
                    self._queue(file, mode, told)
            yield

    def _queue(self, file: int | None, mode: int = fcntl.LOCK_EX, told: bool = False) -> bool:
        """Returns whether the user has been told why."""
        if not told and (holder := self.activity()):
            self._notify(f"Waiting for {self._subject}: it is busy with {holder.description}.")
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
        file = _open_or_create(path)
    except OSError as error:
        if needed or not is_unwritable(error) or path.exists():
            raise
        file = None
    try:
        yield file
    finally:
        if file is not None:
            os.close(file)


def _open_or_create(path: Path) -> int:
    try:
        return os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
    except FileNotFoundError:
        path.parent.mkdir(exist_ok=True)
        return os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)


def _take(file: int | None, mode: int, *, wait: bool = True) -> bool:
    try:
        if file is not None:
            fcntl.flock(file, mode if wait else mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
