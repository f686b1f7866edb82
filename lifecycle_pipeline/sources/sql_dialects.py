"""Connections to PostgreSQL, MySQL and SQLite that only read, and give every value exactly."""

import copy
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qs, unquote, urlsplit

import polars as pl

from lifecycle_pipeline.sources.base import SourceError
from lifecycle_pipeline.sources.extras import needing_extra

# For a connection, or for a table that is locked.
_WAIT_SECONDS = 10
# The type of a cursor whose values stay the same from one type of numbers to another.
NUMBER = "number"


class Connection(ABC):
    driver: Any
    # False where a column's type may differ from one read to the next.
    has_steady_types = True

    def __init__(self, url: str) -> None:
        self._url = url
        self._open(url)

    def another(self) -> Self:
        """For a second thread. It knows what this one has learnt of the columns."""
        other = copy.copy(self)
        other._open(self._url)
        return other

    @abstractmethod
    def _open(self, url: str) -> None:
        """Sets `driver`."""

    def close(self) -> None:
        self.driver.close()

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        cursor = self.driver.cursor()
        try:
            cursor.execute(sql)
            return list(cursor.fetchall())
        finally:
            cursor.close()

    def quoted(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    @abstractmethod
    def columns(self, relation: str) -> dict[str, str]:
        """By name, the expression that reads each without loss."""

    @abstractmethod
    def cursor_type(self, relation: str, name: str) -> str | None:
        """NUMBER, or what the database calls it. None where only values have types, and there are none."""

    @abstractmethod
    def literal(self, name: str, value: str) -> str:
        """An expression for the SQL that spells `value`, of the column `name`. Only the database compares cursors."""

    @abstractmethod
    def spread(self, column: str) -> str:
        """An expression for a whole number, not below 0, that is the same for equal values."""

    @abstractmethod
    def frame(self, sql: str) -> pl.DataFrame: ...


class PostgreSQL(Connection):
    def _open(self, url: str) -> None:
        with needing_extra("postgresql"):
            from adbc_driver_postgresql import dbapi

        timeout = "" if "connect_timeout=" in url else f"{'&' if '?' in url else '?'}connect_timeout={_WAIT_SECONDS}"
        self.driver = dbapi.connect(f"postgresql://{url.partition('://')[2]}{timeout}", autocommit=True)
        # Positions hold times as text, which must mean the same whatever the server's settings become.
        settings = {"DateStyle": "ISO", "default_transaction_read_only": "on", "lock_timeout": f"{_WAIT_SECONDS}s"}
        self.rows("SELECT " + ", ".join(f"set_config('{name}', '{value}', false)" for name, value in settings.items()))

    def columns(self, relation: str) -> dict[str, str]:
        schema = self.frame(f"SELECT * FROM {relation} LIMIT 0").schema
        plain = (pl.String, pl.Boolean, pl.Date, pl.Datetime, pl.Float64, pl.Int16, pl.Int32, pl.Int64)
        # A real read as a double would turn 0.1 into 0.10000000149.
        casts = {
            name: "" if dtype in plain else "::text::float8" if dtype == pl.Float32 else "::text"
            for name, dtype in schema.items()
        }
        return {name: self.quoted(name) + cast for name, cast in casts.items()}

    def cursor_type(self, relation: str, name: str) -> str:
        # Of no rows: the type of an empty subquery is that of its column.
        [(found,)] = self.rows(f"SELECT pg_typeof((SELECT {self.quoted(name)} FROM {relation} LIMIT 0))::text")
        return NUMBER if found in ("smallint", "integer", "bigint", "numeric", "double precision") else str(found)

    def literal(self, name: str, value: str) -> str:
        return f"quote_literal({value})"

    def spread(self, column: str) -> str:
        return f"(hashtext({column}::text) & 65535)"

    def frame(self, sql: str) -> pl.DataFrame:
        import pyarrow

        with self.driver.cursor() as cursor:
            cursor.execute(sql)
            table = cursor.fetch_arrow_table()
        # Numerics come as text, marked as a type that Polars does not know.
        types = [(field.name, getattr(field.type, "storage_type", field.type)) for field in table.schema]
        return pl.DataFrame(table.cast(pyarrow.schema(types)))


class MySQL(Connection):
    """ConnectorX reads the rows. It hides why a login failed and rounds decimals, so PyMySQL asks all else."""

    _SETTINGS = (f"SET time_zone = '+00:00', lock_wait_timeout = {_WAIT_SECONDS}", "SET SESSION TRANSACTION READ ONLY")
    _types: dict[str, int]

    def _open(self, url: str) -> None:
        with needing_extra("mysql"):
            import connectorx
            import pymysql

        self._read, self._url, parts = connectorx.read_sql, f"mysql://{url.partition('://')[2]}", urlsplit(url)
        authority = parse_qs(parts.query).get("ssl-ca", [None])[0]
        self.driver = pymysql.connect(
            host=parts.hostname,
            port=parts.port or 3306,
            user=unquote(parts.username or ""),
            password=unquote(parts.password or "").encode(),
            database=unquote(parts.path[1:]),
            connect_timeout=_WAIT_SECONDS,
            autocommit=True,
            ssl_ca=authority,
            ssl_verify_cert=bool(authority) or None,
        )
        for setting in self._SETTINGS:
            self.rows(setting)

    def quoted(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def columns(self, relation: str) -> dict[str, str]:
        from pymysql.constants import FIELD_TYPE

        with self.driver.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {relation} LIMIT 0")
            self._types = {name: kind for name, kind, *_ in cursor.description}
        as_text = (FIELD_TYPE.NEWDECIMAL, FIELD_TYPE.FLOAT, FIELD_TYPE.TIME, FIELD_TYPE.JSON)
        forms = dict.fromkeys(as_text, "CAST({} AS CHAR)") | {FIELD_TYPE.BIT: "{} + 0"}
        return {name: forms.get(kind, "{}").format(self.quoted(name)) for name, kind in self._types.items()}

    def cursor_type(self, relation: str, name: str) -> str:
        from pymysql.constants import FIELD_TYPE

        if self._is_number(name) and self._types[name] != FIELD_TYPE.FLOAT:
            return NUMBER
        return next(key for key, kind in vars(FIELD_TYPE).items() if kind == self._types[name])

    def _is_number(self, name: str) -> bool:
        import pymysql

        return self._types[name] in {*pymysql.NUMBER, pymysql.FIELD_TYPE.SHORT, pymysql.FIELD_TYPE.NEWDECIMAL}

    def literal(self, name: str, value: str) -> str:
        # Beside quoted text, a large number would be compared as a float.
        return f"CAST({value} AS CHAR)" if self._is_number(name) else f"QUOTE(CAST({value} AS CHAR))"

    def spread(self, column: str) -> str:
        return f"CRC32({column})"

    def frame(self, sql: str) -> pl.DataFrame:
        from pymysql.constants import FIELD_TYPE

        try:
            rows = pl.DataFrame(self._read(self._url, sql, return_type="arrow", pre_execution_query=[*self._SETTINGS]))
        except BaseException as error:
            if type(error).__name__ != "PanicException":
                raise
            raise SourceError(f"A value cannot be read: {error}", "Convert its column in a 'query'.") from None
        zoned = (name for name in rows.columns if self._types.get(name) == FIELD_TYPE.TIMESTAMP)
        return rows.with_columns(rows[name].dt.replace_time_zone("UTC") for name in zoned)


class SQLite(Connection):
    """Any column may hold any type, which the columnar readers refuse or round."""

    has_steady_types = False

    def _open(self, url: str) -> None:
        path = Path(url.partition("://")[2]).absolute()
        if not path.is_file():
            raise SourceError(f"There is no database at {path}.", "Check the path in 'url'.")
        self.driver = sqlite3.connect(f"{path.as_uri()}?mode=ro", _WAIT_SECONDS, uri=True, check_same_thread=False)

    def columns(self, relation: str) -> dict[str, str]:
        return {
            name: self.quoted(name) for name, *_ in self.driver.execute(f"SELECT * FROM {relation} LIMIT 0").description
        }

    def cursor_type(self, relation: str, name: str) -> str | None:
        [(found,)] = self.rows(f"SELECT typeof(max({self.quoted(name)})) FROM {relation}")
        return {"null": None, "integer": NUMBER, "real": NUMBER}.get(found, found)

    def literal(self, name: str, value: str) -> str:
        return f"quote({value})"

    def spread(self, column: str) -> str:
        return f"unicode(substr({column}, -1))"

    def frame(self, sql: str) -> pl.DataFrame:
        cursor = self.driver.execute(sql)
        names, parts = [name for name, *_ in cursor.description], []
        while rows := cursor.fetchmany(20_000):
            parts.append(pl.DataFrame(list(map(_column, names, zip(*rows, strict=True)))))
        return stacked(parts) if parts else pl.DataFrame(schema=names)


def _column(name: str, values: Sequence[object]) -> pl.Series:
    if len(set(map(type, values)) - {type(None)}) <= 1:
        return pl.Series(name, values)
    return pl.Series(name, list(map(str, values))).set(pl.Series([value is None for value in values]), None)


def stacked(parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """A column whose parts differ in type becomes text, as no number type holds both exactly."""
    mixed = [name for name in parts[0].columns if len({part[name].dtype for part in parts} - {pl.Null()}) > 1]
    return pl.concat([part.cast(dict.fromkeys(mixed, pl.String)) for part in parts], how="vertical_relaxed")


_DIALECTS: dict[str, type[Connection]] = {
    "postgresql": PostgreSQL,
    "postgres": PostgreSQL,
    "mysql": MySQL,
    "mariadb": MySQL,
    "sqlite": SQLite,
}


def dialect_of(url: str) -> type[Connection] | None:
    # SQLAlchemy's URLs also name a driver.
    return _DIALECTS.get(url.partition("://")[0].partition("+")[0])


def connect(url: str) -> Connection:
    if (dialect := dialect_of(url)) is None:
        raise SourceError("The URL does not start with postgresql://, mysql:// or sqlite://.", "Correct it.")
    return dialect(url)
