"""Queries with a `where` run in a process of their own, which is ended at a limit of time or memory.

DuckDB's own limits do not reach into one call of a function, and any link can bring a condition here.
"""

import subprocess
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue
from typing import Any

import polars as pl
import psutil

from lifecycle_pipeline.actions.querying.paging import rows_from
from lifecycle_pipeline.actions.querying.query import query_batches
from lifecycle_pipeline.model.errors import InputError, LifecycleError, RefusedError
from lifecycle_pipeline.model.sizes import size_text
from lifecycle_pipeline.store.disk import STORAGE_ERRORS
from lifecycle_pipeline.store.home import Store

SECONDS = 15.0  # for each piece of the result
MEMORY = 1_500_000_000
_ADVICE = "Make the condition simpler or the range shorter, or use the command 'lifecycle query'."
_turns = threading.BoundedSemaphore(3)
# Starting one takes longer than most queries.
_idle: SimpleQueue["_Process"] = SimpleQueue()


def limited_query(
    store: Store, dataset: str, offset: int, limit: int | None, **options: Any
) -> Generator[pl.DataFrame, None, None]:
    """So many rows of `query_batches`."""
    options["limit"] = limit and offset + limit
    if not options["where"]:
        yield from rows_from(query_batches(store, dataset, **options), offset, limit)
        return
    if not _turns.acquire(timeout=SECONDS):
        raise RefusedError("Other queries with a condition are still running.", "Try again when they have ended.")
    try:
        process = _taken()
        try:
            yield from process.answer(store, dataset, offset, limit, options)
        finally:
            process.give_back()
    finally:
        _turns.release()


def have_one_ready() -> None:
    if _idle.empty():
        _idle.put(_Process())


def _taken() -> "_Process":
    with suppress(Empty):
        while not (process := _idle.get_nowait()).is_alive:
            process.end()
        return process
    return _Process()


class _Process:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            # -P keeps the scripts of the current folder from standing in for modules.
            line = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
            self._process = psutil.Popen(line, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        self._is_busy = False

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def answer(self, store: Store, *question: object) -> Iterator[pl.DataFrame]:
        self._is_busy = True
        self._connection.send((store.home, *question))
        # It tells when it has begun, so that its start does not count against the limit.
        self._next(float("inf"))
        while isinstance(message := self._next(SECONDS), pl.DataFrame | str):
            if isinstance(message, str):
                store.notify(message)
            else:
                yield message
        self._is_busy = False
        if message:
            raise message

    def _next(self, seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        try:
            while not self._connection.poll(0.01):
                if self._process.memory_info().rss > MEMORY:
                    raise InputError(f"The query passed its memory limit of {size_text(MEMORY)}.", _ADVICE)
                if time.monotonic() > deadline:
                    raise InputError(f"The query passed its time limit of {seconds:g} s.", _ADVICE)
            return self._connection.recv()
        except (EOFError, OSError, psutil.Error):
            raise RefusedError("The query's process ended without an answer.", _ADVICE) from None

    def give_back(self) -> None:
        if not self._is_busy and _idle.empty() and self.is_alive and self._process.memory_info().rss < MEMORY / 3:
            _idle.put(self)
        else:
            self.end()

    def end(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.kill()
        self._process.wait()
        self._connection.close()


def _serve(connection: Connection) -> None:
    """Each answer is None, then pieces and notes, and last its refusal or None."""
    while True:
        home, dataset, offset, limit, options = connection.recv()
        connection.send(None)
        try:
            store = Store(home, notify=connection.send, interface="http")
            for piece in rows_from(query_batches(store, dataset, **options), offset, limit):
                connection.send(piece)
            connection.send(None)
        except (LifecycleError, *STORAGE_ERRORS) as error:
            connection.send(error)


if __name__ == "__main__":
    # It ends with the server.
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        _serve(Connection(int(sys.argv[1])))
