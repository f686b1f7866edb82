"""Work on several segments at once, in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# Polars spreads each piece over the cores too. These threads only fill the gaps between its parallel stretches.
WORKERS = min(4, (os.cpu_count() or 1) + 1)


def in_parallel(
    work: Callable[[Item], Outcome],
    items: Iterable[Item],
    is_large: Callable[[Item], bool] = lambda item: False,
    at_once: int = WORKERS,
) -> Iterator[Outcome]:
    """Like `map`, and never more than a few items ahead of the consumer. A large item runs alone."""
    with ThreadPoolExecutor(at_once) as pool:
        running: deque[Future[Outcome]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            while len(running) >= (1 if is_large(item) else at_once):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
