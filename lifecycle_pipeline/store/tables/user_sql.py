"""Users' own SQL: read-only, confined to one dataset, and limited in memory and time."""

import re
from collections.abc import Generator

import duckdb
import polars as pl

from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.errors import DamageError
from lifecycle_pipeline.model.resolved import COLLECTED
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.connections import literal, quoted, to_frame
from lifecycle_pipeline.store.tables.database import Database
from lifecycle_pipeline.store.tables.rows import live_at
from lifecycle_pipeline.store.tables.sandbox import confine, first_lines, limited
from lifecycle_pipeline.store.tables.sql_views import as_pattern, collected_view, rejected_view, table_views

_ADVICE = "It must be one SELECT over collected, rule_1 ..., rejected or history_VIEW."
_BATCH_ROWS = 250_000


def select(snapshot: Snapshot, text: str, memory: str, timeout: float) -> Generator[pl.DataFrame]:
    """At least one piece. Commits wait until the last has been taken."""
    with snapshot.database(own_settings=True) as database:
        _create_views_and_confine(snapshot, database, memory)
        with limited(database.connection, timeout, memory, _ADVICE):
            # query() takes one SELECT and nothing else, however the text is dressed up.
            reader = _printable(database.connection.sql(f"FROM query({literal(text)})")).to_arrow_reader(_BATCH_ROWS)
            yield to_frame(next(reader, None) or reader.schema.empty_table())
            yield from map(to_frame, reader)


def _printable(result: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """Frames have no type for intervals and unions, so these become text."""
    as_text = [bool(re.search("INTERVAL|UNION", str(kind))) for kind in result.types]
    if not any(as_text):
        return result
    columns = zip(map(quoted, result.columns), as_text, strict=True)
    return result.select(", ".join(f"{name}::VARCHAR AS {name}" if cast else name for name, cast in columns))


def _create_views_and_confine(snapshot: Snapshot, database: Database, memory: str) -> None:
    dataset, (rejected, paths) = snapshot.dataset, rejected_view(snapshot.store, snapshot.dataset)
    views = {COLLECTED: collected_view(dataset, snapshot.segments), "rejected": rejected}
    views |= table_views(dataset, snapshot.held, live_at(database.as_of))
    paths += [segment.folder / segment.file for segment in snapshot.segments]
    confine(database.connection, memory, {*map(str, paths), *map(as_pattern, paths)})
    try:
        for view, query in views.items():
            database.connection.execute(f"CREATE VIEW {quoted(view)} AS {query}")
    # DuckDB takes a missing file for a folder, which it may not list.
    except (duckdb.IOException, duckdb.InvalidInputException, duckdb.PermissionException) as error:
        missing = next((path for path in paths if not path.exists()), None)
        cause = f"{missing} is missing." if missing else first_lines(error)
        advice = ("Run ", Action("verify", dataset=dataset.name), ".")
        raise DamageError(f"A file of '{dataset.name}' cannot be read: {cause}", advice) from None
