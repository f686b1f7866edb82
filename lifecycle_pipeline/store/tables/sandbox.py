"""A DuckDB connection that is safe to run users' SQL on."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import duckdb
import polars as pl

from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.store.tables.connections import literal

DEFAULT_MEMORY = "1GB"
DEFAULT_SECONDS = 60.0


def confine(connection: duckdb.DuckDBPyConnection, memory: str, readable: Iterable[str] = ()) -> None:
    """DuckDB would let a statement write to the readable paths, so run only what `query()` or an expression takes."""
    try:
        connection.execute(f"SET memory_limit = {literal(memory)}")
    except duckdb.Error:
        raise InputError(f"'{memory}' is not an amount of memory.", "Write it as 500MB or 4GB.") from None
    connection.execute(
        f"SET temp_directory = ''; SET allowed_paths = [{', '.join(map(literal, readable))}]; "
        "SET enable_external_access = false; SET lock_configuration = true"
    )


@contextmanager
def limited(connection: duckdb.DuckDBPyConnection, timeout: float, memory: str, advice: str) -> Iterator[None]:
    """Ends the work at the time limit, and turns whatever goes wrong in it into a message."""
    late = threading.Event()

    def interrupt() -> None:
        late.set()
        connection.interrupt()

    timer = threading.Timer(timeout, interrupt)
    timer.start()
    try:
        yield
    # Once rows stream, DuckDB's errors arrive through Arrow as other types.
    except (duckdb.Error, OSError, pl.exceptions.PolarsError) as error:
        if late.is_set():
            raise InputError(
                f"The SQL passed its time limit of {timeout:g} s.",
                ("For sql, ", Action(timeout=round(10 * timeout)), " raises it."),
            ) from None
        # Through Arrow, only the name of its type is left of it.
        if isinstance(error, duckdb.OutOfMemoryException) or "Out of Memory Error" in str(error):
            raise InputError(
                f"The SQL passed its memory cap of {memory}.", ("For sql, ", Action(memory="4GB"), " raises it.")
            ) from None
        raise InputError(f"The SQL failed: {first_lines(error)}", advice) from None
    finally:
        timer.cancel()


def one_expression(text: str) -> str:
    """Safe between brackets. Raises ValueError with what is wrong."""
    try:
        written = duckdb.SQLExpression(text)
        bare = duckdb.SQLExpression(str(written))
    except duckdb.Error as error:
        raise ValueError(first_lines(error)) from None
    # DuckDB takes a last word for the result's name, so `size > 10MB` would mean `size > 10`.
    if written.get_name() != bare.get_name():
        raise ValueError(f"'{written.get_name()}' is left over after {bare}.")
    return str(bare)


def first_lines(error: Exception) -> str:
    """Without DuckDB's excerpt, which shows our wrapping and not what the user wrote."""
    return str(error).partition("\n\nLINE")[0]
