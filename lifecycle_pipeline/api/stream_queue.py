"""Posts on their way to disk. Those that arrive during one commit share the next."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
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
_Waiting = tuple[Any, asyncio.Future[Report]]


class StreamQueue:
    """Only the event loop touches it."""

    def __init__(self) -> None:
        self._bytes = 0
        self._waiting: dict[object, asyncio.Queue[_Waiting]] = {}
        self._writers: set[asyncio.Task[None]] = set()
        # Decoding a body takes several times its size.
        self._turn_to_decode = asyncio.Semaphore(_DECODED_AT_ONCE)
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
        async with self._turn_to_decode:
            return await run_in_threadpool(decode, body)

    async def submit(self, store: Store, dataset: str, accept: Accept[Sent], sent: Sent) -> Report:
        if (line := (store.who, dataset, accept)) not in self._waiting:
            self._waiting[line] = asyncio.Queue()
            self._writers.add(writer := asyncio.create_task(self._write(store, dataset, accept)))
            writer.add_done_callback(self._writers.discard)
        answer: asyncio.Future[Report] = asyncio.get_running_loop().create_future()
        self._waiting[line].put_nowait((sent, answer))
        return await answer

    async def _write(self, store: Store, dataset: str, accept: Accept[Sent]) -> None:
        queue, senders = self._waiting[line := (store.who, dataset, accept)], 1
        while waiting := await _gathered(queue, senders):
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
            senders = len(waiting) + queue.qsize()
        del self._waiting[line]


async def _gathered(queue: asyncio.Queue[_Waiting], senders: int) -> list[_Waiting]:
    """A commit costs more than its rows do, so it waits a moment for those who were just answered to send again."""
    waiting: list[_Waiting] = []
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while len(waiting) < senders:
                waiting.append(await queue.get())
    return waiting + [queue.get_nowait() for _ in range(queue.qsize())]


def queue_of(connection: HTTPConnection) -> StreamQueue:
    queue: StreamQueue = connection.app.state.stream_queue
    return queue
