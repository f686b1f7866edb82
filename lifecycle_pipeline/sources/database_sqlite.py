"""SQLite. Any column may hold any type, which the columnar readers refuse or round."""

import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl

from lifecycle_pipeline.reading.frames import text_or_hex
from lifecycle_pipeline.sources.base import SourceError
from lifecycle_pipeline.sources.sql_dialects import NUMBER, WAIT_SECONDS, Connection, Reading, stacked

_COPY = "temp.lifecycle_page"


class SQLite(Connection):
    has_steady_types = False

    def _open(self, url: str) -> None:
        path = Path(url.partition("://")[2]).absolute()
        if not path.is_file():
            raise SourceError(f"There is no database at {path}.", "Check the path in 'url'.")
        self.driver = sqlite3.connect(
            f"{path.as_uri()}?mode=ro", WAIT_SECONDS, isolation_level=None, uri=True, check_same_thread=False
        )

    def _names(self, sql: str) -> list[str]:
        return [name for name, *_ in self.driver.execute(f"SELECT * FROM {sql} LIMIT 0").description]

    def columns(self, relation: str, feeds_number: Callable[[str], bool]) -> dict[str, Reading]:
        return {name: Reading(self.quoted(name)) for name in self._names(relation)}

    def cursor_type(self, relation: str, name: str) -> str | None:
        [(found,)] = self.rows(f"SELECT typeof(max({self.quoted(name)})) FROM {relation}")
        return {"null": None, "integer": NUMBER, "real": NUMBER}.get(found, found)

    def literal(self, name: str, value: str) -> str:
        return f"quote({value})"

    def spread(self, column: str) -> str:
        return f"unicode(substr({column}, -1))"

    def _fetch(self, sql: str) -> pl.DataFrame:
        """Without WAL, a reader locks the user's writer out. So rows are converted from a copy, outside their file."""
        names = self._names(f"({sql})")
        self.driver.execute(f"CREATE TABLE {_COPY} ({', '.join(names)})")
        try:
            self.driver.execute(f"INSERT INTO {_COPY} {sql}")
            try:
                return self._converted(names)
            except sqlite3.OperationalError:
                # Text may hold any bytes. Asking each value is slower, so it is done only then.
                self.driver.text_factory = text_or_hex
                return self._converted(names)
        finally:
            self.driver.execute(f"DROP TABLE {_COPY}")

    def _converted(self, names: list[str]) -> pl.DataFrame:
        cursor, parts = self.driver.execute(f"SELECT * FROM {_COPY}"), []
        try:
            while rows := cursor.fetchmany(20_000):
                parts.append(pl.DataFrame(list(map(_column, names, zip(*rows, strict=True)))))
        finally:
            cursor.close()
        return stacked(parts) if parts else pl.DataFrame(schema=names)


def _column(name: str, values: Sequence[object]) -> pl.Series:
    if len(types := set(map(type, values)) - {type(None)}) <= 1:
        return pl.Series(name, values)
    texts = list(map(_spelled if bytes in types else str, values))
    return pl.Series(name, texts).set(pl.Series([value is None for value in values]), None)


def _spelled(value: object) -> str:
    return text_or_hex(value) if isinstance(value, bytes) else str(value)
