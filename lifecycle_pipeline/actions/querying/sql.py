"""Users' own SQL over the tiers as they are."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing

import polars as pl

from lifecycle_pipeline.actions.querying.computed_tables import computed_tables
from lifecycle_pipeline.actions.querying.whole import whole
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import reading
from lifecycle_pipeline.store.shelf import Shelf
from lifecycle_pipeline.store.tables.sandbox import DEFAULT_MEMORY, DEFAULT_SECONDS
from lifecycle_pipeline.store.tables.user_sql import select

_HELD_BYTES = 10_000_000


def sql_batches(
    store: Store, dataset: str, text: str, *, memory: str = DEFAULT_MEMORY, timeout: float = DEFAULT_SECONDS
) -> Iterator[pl.DataFrame]:
    """One SELECT over `collected`, `rule_1` ..., `all_tiers`, `rejected`, `kept_NAME` and `history_VIEW`.

    `sql` gives one frame, and `sql_batches` at least one piece. Those wait on disk, so they hold up no cycle.
    """
    if not 0 < timeout <= 1e6:
        raise InputError(f"{timeout:g} seconds is not a time limit.", "Give a number from 1 to 1000000.")
    with Shelf(store.home, _HELD_BYTES) as shelf:
        with (
            reading(store, dataset) as snapshot,
            closing(select(snapshot, text, memory, timeout, computed_tables)) as pieces,
        ):
            waiting = deque(map(shelf.put, pieces))
        while waiting:
            yield shelf.take(waiting.popleft())


sql = whole(sql_batches)
