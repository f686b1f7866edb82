"""MySQL and MariaDB. ConnectorX reads the rows. It hides why a login failed, so PyMySQL asks all else."""

from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import polars as pl

from lifecycle_pipeline.sources.base import SourceError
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

with needing_extra("mysql"):
    import connectorx
    import pymysql
    from pymysql.constants import FIELD_TYPE, FLAG

_SETTINGS = [f"SET time_zone = '+00:00', lock_wait_timeout = {WAIT_SECONDS}", "SET SESSION TRANSACTION READ ONLY"]
# Other clients take these in a URL, to say how values reach them. Here text always comes as Unicode, and times in UTC.
_CLIENT_OPTIONS = {
    *("charset", "collation", "use_unicode", "useunicode", "characterencoding", "binary_prefix", "autocommit"),
    *("parsetime", "loc", "servertimezone", "connect_timeout", "read_timeout", "write_timeout", "program_name"),
}
# Two codes have a second name, further down.
_TYPE_NAMES = {code: name for name, code in reversed(vars(FIELD_TYPE).items()) if name.isupper()}
_BINARY_CHARSET = 63
_TEXT = "CAST({} AS CHAR)"
_NUMBERS = ("TINY", "SHORT", "INT24", "LONG", "LONGLONG", "UNSIGNED", "YEAR", "NEWDECIMAL", "DOUBLE")


def _shortest(doubles: pl.Series) -> pl.Series:
    """The number that was written into a FLOAT: 0.1, and not 0.10000000149."""
    return doubles.cast(pl.Float32).cast(pl.String).cast(pl.Float64)


def _unsigned(text: pl.Series) -> pl.Series:
    return text.cast(pl.UInt64)


# By type: the expression and the conversion. The rest ConnectorX reads as they are.
_READINGS: dict[str, tuple[str, Callable[[pl.Series], pl.Series] | None]] = {
    **dict.fromkeys(("NEWDECIMAL", "TIME", "JSON"), (_TEXT, None)),
    # The server sends six digits of a FLOAT, and all of a DOUBLE.
    "FLOAT": ("{} + 0e0", _shortest),
    "UNSIGNED": (_TEXT, _unsigned),
    "BIT": ("CAST({} + 0 AS CHAR)", _unsigned),
    # A date may have zeros for its parts.
    "DATE": (_TEXT, dates),
    "DATETIME": (_TEXT, local_times),
    "TIMESTAMP": (_TEXT, utc_times),
    "BINARY": ("LOWER(HEX({}))", None),
    "BYTES": ("HEX({})", lambda digits: digits.cast(pl.String).str.decode("hex")),
    "GEOMETRY": ("ST_AsText({})", None),
}
# Format 1 knew rows by these values.
_IN_FORMAT_1 = {"FLOAT": (_TEXT, None), "BINARY": _READINGS["BYTES"]}


class MySQL(Connection):
    _types: dict[str, str]

    def _open(self, url: str) -> None:
        parts = urlsplit(url)
        given = {name.replace("ssl_ca", "ssl-ca"): value for name, value in parse_qsl(parts.query)}
        options = {name: value for name, value in given.items() if name.lower() not in _CLIENT_OPTIONS}
        self._url = parts._replace(scheme="mysql", query=urlencode(options)).geturl()
        self.driver = pymysql.connect(
            host=parts.hostname,
            port=parts.port or 3306,
            user=unquote(parts.username or ""),
            password=unquote(parts.password or "").encode(),
            database=unquote(parts.path[1:]),
            connect_timeout=WAIT_SECONDS,
            autocommit=True,
            ssl_ca=options.get("ssl-ca"),
            ssl_verify_cert="ssl-ca" in options or None,
        )
        for setting in _SETTINGS:
            self.rows(setting)

    def quoted(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def columns(self, relation: str, feeds_number: Callable[[str], bool]) -> dict[str, Reading]:
        with self.driver.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {relation} LIMIT 0")
            # The public description leaves out the sign and the character set.
            self._types = {field.name: _type_of(field) for field in cursor._result.fields}
        return {name: _reading(self.quoted(name), kind) for name, kind in self._types.items()}

    def cursor_type(self, relation: str, name: str) -> str:
        return NUMBER if self._types[name] in _NUMBERS else self._types[name]

    def literal(self, name: str, value: str) -> str:
        kind = self._types[name]
        if kind in ("BINARY", "BYTES"):
            return f"CONCAT('x''', HEX({value}), '''')"
        # Beside quoted text, a large number would be compared as a float.
        number = f"{value} + 0e0" if kind == "FLOAT" else f"{value} + 0" if kind == "BIT" else value
        return _TEXT.format(number) if kind in (*_NUMBERS, "FLOAT", "BIT") else f"QUOTE({_TEXT.format(value)})"

    def spread(self, column: str) -> str:
        return f"CRC32({column})"

    def _fetch(self, sql: str) -> pl.DataFrame:
        try:
            return pl.DataFrame(connectorx.read_sql(self._url, sql, return_type="arrow", pre_execution_query=_SETTINGS))
        except BaseException as error:
            if type(error).__name__ != "PanicException":
                raise
            raise SourceError(f"A value cannot be read: {error}", "Convert its column in a 'query'.") from None


def _type_of(field: Any) -> str:
    kind = _TYPE_NAMES[field.type_code]
    if kind == "LONGLONG" and field.flags & FLAG.UNSIGNED:
        return "UNSIGNED"
    if field.charsetnr == _BINARY_CHARSET and kind.endswith(("STRING", "BLOB")):
        return "BINARY" if kind == "STRING" else "BYTES"
    return kind


def _reading(column: str, kind: str) -> Reading:
    expression, convert = _READINGS.get(kind, ("{}", None))
    old = _IN_FORMAT_1.get(kind)
    former = Reading(old[0].format(column), old[1]) if old else None
    return Reading(expression.format(column), convert, former, is_respelled=kind == "BINARY")
