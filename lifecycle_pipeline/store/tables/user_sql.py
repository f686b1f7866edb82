"""Users' own SQL: read-only, confined to one dataset, and limited in memory and time."""

import re
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain

import duckdb
import polars as pl

from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.errors import DamageError, InputError
from lifecycle_pipeline.model.keep_raw import kept_name
from lifecycle_pipeline.model.resolved import COLLECTED
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.connections import literal, quoted, to_frame
from lifecycle_pipeline.store.tables.database import Database
from lifecycle_pipeline.store.tables.rows import live_at
from lifecycle_pipeline.store.tables.sandbox import confine, first_lines, limited
from lifecycle_pipeline.store.tables.sql_views import (
    STREAMS,
    as_pattern,
    collected_rows,
    rejected_view,
    stream_name,
    stream_sql,
    table_views,
)
from lifecycle_pipeline.store.tables.streams import Stream

# By the name of its view, each with the name to show for each column. One that shows none gets no view.
Streams = Mapping[str, tuple[Stream, Mapping[str, str]]]

_ADVICE = "It must be one SELECT over collected, rule_1 ..., all_tiers, rejected, kept_NAME or history_VIEW."
_BATCH_ROWS = 250_000
# Frames have no type for these, or none that can be checked and written out.
_ONLY_AS_TEXT = re.compile(
    r"\b(INTERVAL|UNION|BIT|BIGNUM|VARIANT|GEOMETRY|TIME WITH|TIMESTAMP_S)\b|.BLOB|BLOB."
    r"|MAP\((?!VARCHAR)|MAP\(.*(DATE|TIME)"
)
_DAYS = (-719_162, 2_932_897)  # from 1970 to the years 1 and 10000
_RANGES = {
    unit: (max(_DAYS[0] * size, -(2**63) + 2), min(_DAYS[1] * size, 2**63 - 1) - 1)
    for unit, size in {"day": 1, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}.items()
}


def select(
    snapshot: Snapshot, text: str, memory: str, timeout: float, computed: Callable[[Snapshot], Streams]
) -> Generator[pl.DataFrame]:
    """At least one piece. Commits wait until the last has been taken."""
    with snapshot.database(own_settings=True) as database:
        streams = {
            COLLECTED: collected_rows(snapshot.dataset, snapshot.segments),
            **computed(snapshot.through(database)),
        }
        for name in (name for name, entry in snapshot.dataset.definition.keep_raw.items() if not entry.to):
            files = [each.segment for each in snapshot.kept_files if each.keeping.name == name]
            streams[kept_name(name)] = collected_rows(snapshot.dataset, files)
        _create_views_and_confine(snapshot, database, streams, memory)
        with (
            _with_errors_of([stream for stream, _ in streams.values()]),
            limited(database.connection, timeout, memory, _ADVICE),
        ):
            # query() takes one SELECT and nothing else, however the text is dressed up.
            reader = _printable(database.connection.sql(f"FROM query({literal(text)})")).to_arrow_reader(_BATCH_ROWS)
            for piece in chain([next(reader, None) or reader.schema.empty_table()], reader):
                frame = to_frame(piece)
                for values in frame.iter_columns():
                    _check_is_in_calendar(values.alias("values"), values.name)
                yield frame


def _check_is_in_calendar(values: pl.Series, name: str) -> None:
    """DuckDB has infinite times, and years that neither Python nor a file's reader could hold."""
    dtype = values.dtype
    if isinstance(dtype, pl.Struct):
        for inner in values.struct.unnest().iter_columns():
            _check_is_in_calendar(inner.alias("values"), name)
    elif isinstance(dtype, pl.List | pl.Array):
        _check_is_in_calendar(values.explode(), name)
    elif dtype == pl.Date or isinstance(dtype, pl.Datetime):
        least, most = _RANGES[getattr(dtype, "time_unit", "day")]
        if not values.to_physical().is_between(least, most).all():
            problem = f"The column '{name}' has a time that is infinite, or outside the years 1 to 9999."
            raise InputError(problem, "Cast it to VARCHAR, or leave those rows out.")


@contextmanager
def _with_errors_of(streams: list[Stream]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise next((own for stream in streams for own in stream.errors), error) from None


def _printable(result: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    types = map(str, result.types)
    casts = ["TIMESTAMP" if kind == "TIMESTAMP_S" else "VARCHAR" * bool(_ONLY_AS_TEXT.search(kind)) for kind in types]
    if not any(casts):
        return result
    columns = zip(map(quoted, result.columns), casts, strict=True)
    return result.select(", ".join(f"{name}::{cast} AS {name}" if cast else name for name, cast in columns))


def _create_views_and_confine(snapshot: Snapshot, database: Database, streams: Streams, memory: str) -> None:
    dataset, (rejected, paths) = snapshot.dataset, rejected_view(snapshot.store, snapshot.dataset)
    views = {"rejected": rejected}
    database.connection.execute(f"CREATE SCHEMA {STREAMS}; USE {STREAMS}")
    for view, (stream, names) in streams.items():
        database.connection.from_arrow(stream).create_view(stream_name(view))
        if columns := ", ".join(f"{quoted(stored)} AS {quoted(name)}" for stored, name in names.items()):
            views[view] = f"SELECT {columns} FROM {stream_sql(view)}"
    database.connection.execute("USE main")
    views |= table_views(dataset, snapshot.held, live_at(database.as_of))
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
