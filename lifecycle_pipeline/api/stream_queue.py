"""Posts on their way to disk. Those that arrive during one commit share the next."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import HTTPException
from starlette.concurrency import run_in_threadpool

from lifecycle_pipeline.actions.collecting.reports import Report
from lifecycle_pipeline.actions.collecting.stream import Post, accept_posts
from lifecycle_pipeline.store.home import Store

POST_BYTES = 16_000_000
WAITING_BYTES = 64_000_000
# What a post costs besides its body, which bounds the number of tiny ones too.
POST_OVERHEAD = 10_000

_Waiting = list[tuple[Post, asyncio.Future[Report]]]


class StreamQueue:
    """Only the event loop touches it."""

    def __init__(self) -> None:
        self._bytes = 0
        self._waiting: dict[tuple[str, str], _Waiting] = {}
        self._writers: set[asyncio.Task[None]] = set()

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

    async def submit(self, store: Store, dataset: str, post: Post) -> Report:
        if (store.who, dataset) not in self._waiting:
            self._waiting[store.who, dataset] = []
            self._writers.add(writer := asyncio.create_task(self._write(store, dataset)))
            writer.add_done_callback(self._writers.discard)
        answer: asyncio.Future[Report] = asyncio.get_running_loop().create_future()
        self._waiting[store.who, dataset].append((post, answer))
        return await answer

    async def _write(self, store: Store, dataset: str) -> None:
        while waiting := self._waiting[store.who, dataset]:
            self._waiting[store.who, dataset] = []
            try:
                reports = await run_in_threadpool(accept_posts, store, dataset, [post for post, _ in waiting])
            except Exception as error:
                for _, answer in waiting:
                    if not answer.done():
                        answer.set_exception(error)
            else:
                for (_, answer), report in zip(waiting, reports, strict=True):
                    if not answer.done():
                        answer.set_result(report)
        del self._waiting[store.who, dataset]
