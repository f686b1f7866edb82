"""Users' own SQL over the tiers as they are."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing

import polars as pl

from lifecycle_pipeline.actions.querying.whole import whole
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import reading
from lifecycle_pipeline.store.tables.sandbox import DEFAULT_MEMORY, DEFAULT_SECONDS
from lifecycle_pipeline.store.tables.user_sql import select


def sql_batches(
    store: Store, dataset: str, text: str, *, memory: str = DEFAULT_MEMORY, timeout: float = DEFAULT_SECONDS
) -> Iterator[pl.DataFrame]:
    """One SELECT over `collected`, `rule_1` ..., `rejected` and `history_VIEW`.

    `sql` gives one frame, and `sql_batches` at least one piece. Those wait on disk, so they hold up no cycle.
    """
    if not 0 < timeout <= 1e6:
        raise InputError(f"{timeout:g} seconds is not a time limit.", "Give a number from 1 to 1000000.")
    with ExitStack() as files:
        waiting, sizes = None, []
        with reading(store, dataset) as snapshot, closing(select(snapshot, text, memory, timeout)) as pieces:
            first = next(pieces)
            for piece in pieces:
                waiting = waiting or files.enter_context(tempfile.TemporaryFile())
                sizes.append(waiting.write(piece.write_ipc(None, compression="lz4").getbuffer()))
        yield first
        if waiting:
            waiting.seek(0)
            yield from (pl.read_ipc(waiting.read(size)) for size in sizes)


sql = whole(sql_batches)
