"""Users' own SQL: read-only, confined to one dataset, and limited in memory and time."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import duckdb
import polars as pl

from lifecycle_pipeline.actions.querying.sandbox import DEFAULT_MEMORY, DEFAULT_SECONDS, confine, first_lines, limited
from lifecycle_pipeline.actions.querying.sql_views import as_pattern, collected_view, rejected_view, table_views
from lifecycle_pipeline.actions.querying.whole import whole
from lifecycle_pipeline.actions.tables import conform_now, in_shape
from lifecycle_pipeline.model.errors import DamageError, InputError
from lifecycle_pipeline.model.resolved import COLLECTED
from lifecycle_pipeline.store.catalog import load_dataset
from lifecycle_pipeline.store.connections import to_frame
from lifecycle_pipeline.store.database import Database, literal, open_for_reading, quoted
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import live_segments, segment_folder, stored_tables
from lifecycle_pipeline.store.locks import Lock

_ADVICE = "It must be one SELECT over collected, rule_1 ..., rejected or history_VIEW."
_BATCH_ROWS = 250_000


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
        with _confined(store, dataset, memory) as connection, limited(connection, timeout, memory, _ADVICE):
            # query() takes one SELECT and nothing else, however the text is dressed up.
            reader = _printable(connection.sql(f"FROM query({literal(text)})")).to_arrow_reader(_BATCH_ROWS)
            first = to_frame(next(reader, None) or reader.schema.empty_table())
            for batch in reader:
                waiting = waiting or files.enter_context(tempfile.TemporaryFile())
                sizes.append(waiting.write(to_frame(batch).write_ipc(None, compression="lz4").getbuffer()))
        yield first
        if waiting:
            waiting.seek(0)
            yield from (pl.read_ipc(waiting.read(size)) for size in sizes)


sql = whole(sql_batches)


def _printable(result: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """Frames have no type for intervals and unions, so these become text."""
    as_text = [bool(re.search("INTERVAL|UNION", str(kind))) for kind in result.types]
    if not any(as_text):
        return result
    columns = zip(map(quoted, result.columns), as_text, strict=True)
    return result.select(", ".join(f"{name}::VARCHAR AS {name}" if cast else name for name, cast in columns))


@contextmanager
def _confined(store: Store, name: str, memory: str) -> Iterator[duckdb.DuckDBPyConnection]:
    # An unknown name is refused before it names a lock.
    load_dataset(store, name)
    with Lock(store, name, "reading").shared():
        while True:
            with open_for_reading(store, load_dataset(store, name), own_settings=True) as database:
                dataset = database.dataset = load_dataset(store, name)
                if in_shape(store, dataset):
                    _create_views_and_lock(database, memory)
                    yield database.connection
                    return
            conform_now(store, name)


def _create_views_and_lock(database: Database, memory: str) -> None:
    store, dataset, connection = database.store, database.dataset, database.connection
    segments, collected = live_segments(store, dataset), segment_folder(store, dataset)
    rejected, paths = rejected_view(store, dataset)
    views = {COLLECTED: collected_view(dataset, collected, segments), "rejected": rejected} | table_views(
        dataset, stored_tables(store, dataset)
    )
    paths += [collected / segment.file for segment in segments]
    confine(connection, memory, {*map(str, paths), *map(as_pattern, paths)})
    try:
        for view, select in views.items():
            connection.execute(f"CREATE VIEW {quoted(view)} AS {select}")
    # DuckDB takes a missing file for a folder, which it may not list.
    except (duckdb.IOException, duckdb.InvalidInputException, duckdb.PermissionException) as error:
        missing = next((path for path in paths if not path.exists()), None)
        cause = f"{missing} is missing." if missing else first_lines(error)
        raise DamageError(f"A file of '{dataset.name}' cannot be read: {cause}", "Run 'lifecycle verify'.") from None
