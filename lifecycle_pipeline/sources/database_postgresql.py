"""PostgreSQL, through ADBC."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import polars as pl

from lifecycle_pipeline.model.periods import DAY
from lifecycle_pipeline.sources.extras import needing_extra
from lifecycle_pipeline.sources.sql_dialects import (
    NUMBER,
    WAIT_SECONDS,
    Connection,
    Reading,
    dates,
    local_times,
    utc_times,
)

# Values that come as text, and those in positions, must mean the same whatever the server's settings become.
_SETTINGS = {
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "lock_timeout": f"{WAIT_SECONDS}s",
}
_SET_LOCALLY = "SELECT " + ", ".join(f"set_config('{name}', '{value}', true)" for name, value in _SETTINGS.items())
_NUMBERS = ("smallint", "integer", "bigint", "double precision")
_TIMES = {
    "date": ("{}::text", dates),
    "timestamp without time zone": ("{}::text", local_times),
    "timestamp with time zone": ("({} AT TIME ZONE 'UTC')::text", utc_times),
}
# Any type that is not here is read as the text that the server gives it.
_EXPRESSIONS = dict.fromkeys((*_NUMBERS, *_TIMES, "boolean", "text", "character varying"), "{}") | {
    # Read as a double, 0.1 would turn into 0.10000000149.
    "real": "{}::text::float8",
    "money": "{}::numeric::text",
    "oid": "{}::bigint",
}
# Format 1 knew rows by the driver's own values for these: cents, signed numbers and padded text.
_MENDED = ("money", "oid", "character")
# Months have no one length, so an interval with any stays text, which a number's field rejects.
_SECONDS = "CASE WHEN date_trunc('month', {0}) = interval '0' THEN extract(epoch FROM {0})::text ELSE {0}::text END"
# The years 1 to 9999.
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896


class PostgreSQL(Connection):
    _types: dict[str, str]
    # By their quick expression, how times are read once one of them has proved to lie outside the calendar.
    _times_as_text: dict[str, Reading]
    _has_unfit_times = False

    def _open(self, url: str) -> None:
        with needing_extra("postgresql"):
            from adbc_driver_postgresql import dbapi

        timeout = "" if "connect_timeout=" in url else f"{'&' if '?' in url else '?'}connect_timeout={WAIT_SECONDS}"
        self.driver = dbapi.connect(f"postgresql://{url.partition('://')[2]}{timeout}", autocommit=True)

    @contextmanager
    def _transaction(self) -> Iterator[Any]:
        """Behind a pooler, the user's application gets this session next. So no setting may outlast a transaction."""
        with self.driver.cursor() as control:
            # Unlike `execute`, this prepares nothing, which a pooler could send to another session.
            control.executescript("BEGIN READ ONLY")
            try:
                control.executescript(_SET_LOCALLY)
                with self.driver.cursor() as cursor:
                    yield cursor
            finally:
                with suppress(self.driver.Error):
                    control.executescript("ROLLBACK")

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self._fetch(sql).rows()

    def _fetch(self, sql: str) -> pl.DataFrame:
        with self._transaction() as cursor:
            cursor.execute(sql)
            table = cursor.fetch_arrow_table()
        named = table.rename_columns([f"c{number}" for number in range(table.num_columns)])
        return pl.DataFrame(pl.from_arrow(named, rechunk=False))

    def columns(self, relation: str, feeds_number: Callable[[str], bool]) -> dict[str, Reading]:
        no_rows = f"(SELECT 1) AS one LEFT JOIN (SELECT * FROM {relation} LIMIT 0) AS no_rows ON false"
        # Asked like this, the driver meets no type that it might not know.
        keys = f"json_object_keys((SELECT row_to_json(only_row.*) FROM (SELECT no_rows.* FROM {no_rows}) AS only_row))"
        names = [name for (name,) in self.rows(f"SELECT {keys}")]
        # Beside a NULL, a domain has its base type.
        types = ", ".join(f"pg_typeof(coalesce(no_rows.{self.quoted(name)}, NULL))::text" for name in names)
        self._types = dict(zip(names, self.rows(f"SELECT {types} FROM {no_rows}")[0], strict=True))
        self._times_as_text = {
            self.quoted(name): Reading(_TIMES[kind][0].format(self.quoted(name)), _TIMES[kind][1])
            for name, kind in self._types.items()
            if kind in _TIMES
        }
        return {name: _reading(self.quoted(name), kind, feeds_number(name)) for name, kind in self._types.items()}

    def frame(self, readings: Mapping[str, Reading], among: str) -> pl.DataFrame:
        """The driver fails on an infinite time, or gives another. Text is slower, so it is used only then."""
        times = [name for name, each in readings.items() if each.sql in self._times_as_text]
        if not (times and self._has_unfit_times):
            try:
                rows = super().frame(readings, among)
                if all(_is_in_calendar(rows[name]) for name in times):
                    return rows
            except OSError:
                if not times:
                    raise
        self._has_unfit_times = True
        return super().frame({name: self._times_as_text.get(each.sql, each) for name, each in readings.items()}, among)

    def cursor_type(self, relation: str, name: str) -> str:
        return NUMBER if self._types[name] in (*_NUMBERS, "numeric") else self._types[name]

    def literal(self, name: str, value: str) -> str:
        return f"quote_literal({value})"

    def spread(self, column: str) -> str:
        return f"(hashtext({column}::text) & 65535)"


def _reading(column: str, kind: str, feeds_number: bool) -> Reading:
    expression = _SECONDS if kind == "interval" and feeds_number else _EXPRESSIONS.get(kind, "{}::text")
    former = Reading(column) if kind in _MENDED else None
    return Reading(expression.format(column), None, former, is_respelled=kind == "character")


def _is_in_calendar(times: pl.Series) -> bool:
    counts, day = times.to_physical(), 1 if times.dtype == pl.Date else DAY
    ends: Any = (counts.min() or 0, counts.max() or 0)
    return all(_FIRST_DAY <= end // day <= _LAST_DAY for end in ends)
