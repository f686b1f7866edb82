"""What the agents' routes share. Agents drop what gets a 4xx, so whatever may pass is answered with 503."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from fastapi import HTTPException, Request

from lifecycle_pipeline.actions.collecting.agents.writes import Write, accept_writes
from lifecycle_pipeline.api.bodies import read_post
from lifecycle_pipeline.api.problems import explained
from lifecycle_pipeline.api.stream_queue import queue_of
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.reading.agents.prometheus_messages import MOST_UNPACKED_BYTES
from lifecycle_pipeline.reading.agents.samples import Samples, TooLargeError
from lifecycle_pipeline.store.home import Store

_MAY_PASS = (409, 429)
# Such a body takes some milliseconds. Threads would spend as long again on taking turns with the interpreter.
_DECODED_IN_PLACE_BYTES = 500_000


@contextmanager
def retried_statuses() -> Iterator[None]:
    try:
        yield
    except (HTTPException, LifecycleError) as error:
        status, cause, advice = explained(error)
        if isinstance(error, TooLargeError):
            raise HTTPException(413, f"{cause} {advice}") from None
        if status not in _MAY_PASS:
            raise
        headers = error.headers if isinstance(error, HTTPException) else None
        raise HTTPException(503, f"{cause} {advice}".strip(), headers or {"Retry-After": "5"}) from None


async def store_samples(request: Request, store: Store, dataset: str, read: Callable[[bytes], Samples]) -> Samples:
    """Returns once they are on disk."""
    queue = queue_of(request)
    with ExitStack() as room:
        body = await read_post(request, room, MOST_UNPACKED_BYTES)
        samples = read(body) if len(body) < _DECODED_IN_PLACE_BYTES else await queue.decoded(read, body)
        if samples.cells.height or samples.unreadable.height:
            # One request must fit, however much it has grown.
            room.enter_context(queue.room_for(min(int(samples.cells.estimated_size()), MOST_UNPACKED_BYTES // 4)))
            report = await queue.submit(store, dataset, accept_writes, Write(samples, queue.newest_times[dataset]))
            if report.refusal:
                raise report.refusal
    return samples
