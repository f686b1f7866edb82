"""Connections to databases that only read, and give every value exactly. Each dialect has its own module."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Self

import polars as pl

from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.sources.base import SourceError

# For a connection, or for a table that is locked.
WAIT_SECONDS = 10
# The type of a cursor whose values stay the same from one type of numbers to another.
NUMBER = "number"
# Starts the name of a column with the text of another's values that have no place in its type, such as 'infinity'.
UNFIT = "_unfit value of "


@dataclass(frozen=True)
class Reading:
    """How a column is read: `sql` on the server, and then `convert`, which leaves out what it cannot convert."""

    sql: str
    convert: Callable[[pl.Series], pl.Series] | None = None
    # Where format 1 knew its rows by other values than these.
    in_format_1: "Reading | None" = None
    # True where those were no wrong values, only other text for the same.
    is_respelled: bool = False


def dates(text: pl.Series) -> pl.Series:
    return text.str.to_date("%Y-%m-%d", strict=False)


def local_times(text: pl.Series) -> pl.Series:
    return text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)


def utc_times(text: pl.Series) -> pl.Series:
    return local_times(text).dt.replace_time_zone("UTC")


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
    def columns(self, relation: str, feeds_number: Callable[[str], bool]) -> dict[str, Reading]:
        """By name, how each is read without loss. That depends on its type in the database."""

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
    def _fetch(self, sql: str) -> pl.DataFrame: ...

    def frame(self, readings: Mapping[str, Reading], among: str) -> pl.DataFrame:
        """With an UNFIT column for each that needs one."""
        listed = ", ".join(f"{each.sql} AS c{number}" for number, each in enumerate(readings.values()))
        columns = []
        for (name, reading), sent in zip(readings.items(), self._fetch(f"SELECT {listed} FROM {among}"), strict=True):
            values = reading.convert(sent) if reading.convert else sent
            columns.append(values.alias(name))
            if values.null_count() > sent.null_count():
                columns.append(sent.set(values.is_not_null(), None).alias(UNFIT + name))
        return pl.DataFrame(columns)


def stacked(parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """A column whose parts differ in type becomes text, as no number type holds both exactly."""
    types = {name: {part[name].dtype for part in parts if name in part} - {pl.Null()} for name in parts[0].columns}
    mixed = [name for name, found in types.items() if len(found) > 1]
    alike = (part.with_columns(_spelled(part[name]) for name in mixed) for part in parts)
    return pl.concat(alike, how="diagonal_relaxed")


def _spelled(values: pl.Series) -> pl.Series:
    return as_text(values).alias(values.name) if values.dtype == pl.Binary else values.cast(pl.String)


_DIALECTS = {
    "postgresql": "postgresql:PostgreSQL",
    "postgres": "postgresql:PostgreSQL",
    "mysql": "mysql:MySQL",
    "mariadb": "mysql:MySQL",
    "sqlite": "sqlite:SQLite",
}


def dialect_of(url: str) -> str | None:
    """By name, so that its client is imported only where it is used."""
    # SQLAlchemy's URLs also name a driver.
    return _DIALECTS.get(url.partition("://")[0].partition("+")[0])


def connect(url: str) -> Connection:
    if (dialect := dialect_of(url)) is None:
        raise SourceError("The URL does not start with postgresql://, mysql:// or sqlite://.", "Correct it.")
    opener: type[Connection] = resolve_name(f"lifecycle_pipeline.sources.database_{dialect}")
    return opener(url)
