"""DuckDB connections that load nothing from outside, and frames into and out of them."""

import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from lifecycle_pipeline.model.dtypes import TIME
from lifecycle_pipeline.model.layout import Table

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "600MB",
}
_TALL_ROWS = 100_000
_idle: deque[tuple[Path | None, duckdb.DuckDBPyConnection]] = deque(maxlen=6)
_choosing = threading.Lock()


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def table_sql(table: Table | str) -> str:
    return f"data.{quoted(table if isinstance(table, str) else table.name)}"


def connect() -> duckdb.DuckDBPyConnection:
    """A DuckDB of its own, in memory. The folder that it may spill into is made only then."""
    # tempfile would try a write, and fail on a full disk.
    spill = f"{os.environ.get('TMPDIR') or '/tmp'}/lifecycle-{os.urandom(8).hex()}"
    connection = duckdb.connect(config=_SETTINGS | {"temp_directory": spill})
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


@contextmanager
def borrowed(spill: Path | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
    """Starting a DuckDB takes longer than a small query or commit, so they are passed on, with `data` detached.

    A writer names the folder that it may spill into.
    """
    with _choosing:
        found = next((each for each in _idle if each[0] == spill), None)
        if found:
            _idle.remove(found)
    instance = found[1] if found else _for_writing(spill) if spill else connect()
    with ExitStack() as unless_passed_on:
        unless_passed_on.callback(instance.close)
        with instance.cursor() as connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection
        # A full disk may stop the checkpoint, which the next writer then makes. One that has spilled owns that folder.
        with suppress(duckdb.Error):
            instance.execute("DETACH data")
            if not (spill and spill.exists()):
                unless_passed_on.pop_all()
                with _choosing:
                    _idle.appendleft((spill, instance))


def _for_writing(spill: Path) -> duckdb.DuckDBPyConnection:
    instance = connect()
    # In order, DuckDB would insert on one core. Trying these methods is left to clean-up.
    instance.execute("SET preserve_insertion_order = false; SET disabled_compression_methods = 'rle,alprd'")
    return instance.execute(f"SET temp_directory = {literal(spill)}")


@dataclass(frozen=True)
class _ArrowStream:
    """Hands a frame to DuckDB."""

    frame: pl.DataFrame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        # Polars would copy a frame into one piece first. That is still quicker than importing pyarrow for a small one.
        is_tall = self.frame.height >= _TALL_ROWS
        source = self.frame.to_arrow(compat_level=pl.CompatLevel.newest()) if is_tall else self.frame
        return source.__arrow_c_stream__(requested_schema)


@contextmanager
def registered(connection: duckdb.DuckDBPyConnection, name: str, frame: pl.DataFrame) -> Iterator[None]:
    connection.register(name, _ArrowStream(frame))
    yield
    connection.unregister(name)


def to_frame(relation: Any) -> pl.DataFrame:
    frame = pl.DataFrame(relation)
    zoned = [name for name, dtype in frame.schema.items() if isinstance(dtype, pl.Datetime) and dtype.time_zone]
    return frame.with_columns(frame[name].cast(TIME) for name in zoned if frame.schema[name] != TIME)
