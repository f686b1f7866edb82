"""Posts on their way to disk. Those that arrive during one commit share the next."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from fastapi import HTTPException
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection

from lifecycle_pipeline.actions.collecting.agents.newest_times import NewestTimes
from lifecycle_pipeline.actions.collecting.reports import Report
from lifecycle_pipeline.store.home import Store

POST_BYTES = 16_000_000
WAITING_BYTES = 64_000_000
# What a post costs besides its body, which bounds the number of tiny ones too.
POST_OVERHEAD = 10_000

_DECODED_AT_ONCE = 2
_PATIENCE_SECONDS = 0.02

Sent = TypeVar("Sent")
Accept = Callable[[Store, str, Sequence[Sent]], list[Report]]


class StreamQueue:
    """Only the event loop touches it."""

    def __init__(self) -> None:
        self._bytes = 0
        self._waiting: dict[object, list[tuple[Any, asyncio.Future[Report]]]] = {}
        self._writers: set[asyncio.Task[None]] = set()
        # Decoding a body takes several times its size.
        self._turn_to_decode = asyncio.Semaphore(_DECODED_AT_ONCE)
        self._decoding: set[asyncio.Future[None]] = set()
        self.newest_times: dict[str, NewestTimes] = defaultdict(NewestTimes)

    @contextmanager
    def room_for(self, size: int) -> Iterator[None]:
        if self._bytes + size > WAITING_BYTES:
            problem = "Posts arrive faster than they can be written. This one was not taken: send it again."
            raise HTTPException(429, problem, {"Retry-After": "1"})
        self._bytes += size
        try:
            yield
        finally:
            self._bytes -= size

    async def decoded(self, decode: Callable[[bytes], Sent], body: bytes) -> Sent:
        self._decoding.add(done := asyncio.get_running_loop().create_future())
        try:
            async with self._turn_to_decode:
                return await run_in_threadpool(decode, body)
        finally:
            self._decoding.remove(done)
            done.set_result(None)

    async def submit(self, store: Store, dataset: str, accept: Accept[Sent], sent: Sent) -> Report:
        if (line := (store.who, dataset, accept)) not in self._waiting:
            self._waiting[line] = []
            self._writers.add(writer := asyncio.create_task(self._write(store, dataset, accept)))
            writer.add_done_callback(self._writers.discard)
        answer: asyncio.Future[Report] = asyncio.get_running_loop().create_future()
        self._waiting[line].append((sent, answer))
        return await answer

    async def _write(self, store: Store, dataset: str, accept: Accept[Sent]) -> None:
        while self._waiting[line := (store.who, dataset, accept)]:
            # A commit costs more than decoding does, so it waits a moment for the bodies that are nearly ready.
            if self._decoding:
                await asyncio.wait(self._decoding, timeout=_PATIENCE_SECONDS)
            waiting, self._waiting[line] = self._waiting[line], []
            try:
                reports = await run_in_threadpool(accept, store, dataset, [sent for sent, _ in waiting])
            except Exception as error:
                for _, answer in waiting:
                    if not answer.done():
                        answer.set_exception(error)
            else:
                for (_, answer), report in zip(waiting, reports, strict=True):
                    if not answer.done():
                        answer.set_result(report)
        del self._waiting[line]


def queue_of(connection: HTTPConnection) -> StreamQueue:
    queue: StreamQueue = connection.app.state.stream_queue
    return queue
