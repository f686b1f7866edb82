"""Users' SQL over one raw row: a derived field's expression, or a condition. It sees nothing but that row."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timezone
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import duckdb
import polars as pl

from lifecycle_pipeline.model.dtypes import dtype_of, sql_type, with_all_columns
from lifecycle_pipeline.model.errors import InputError, suggest
from lifecycle_pipeline.model.field import DECIMAL_DIGITS, NUMBER_TYPES, TIME_TYPES
from lifecycle_pipeline.model.instants import EARLIEST, LATEST, zone_named
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.tables.connections import connect, literal, quoted, registered, to_frame
from lifecycle_pipeline.store.tables.sandbox import DEFAULT_MEMORY, DEFAULT_SECONDS, confine, limited, one_expression

_MOST_CHARACTERS = 100_000
_SELECT = "SELECT "
_ADVICE = "Correct the expression in the definition."
_BEYOND_THE_ROW = ("SUBQUERY", "STAR", "WINDOW", "PARAMETER", "POSITIONAL_REFERENCE")
# DuckDB's own mark for these is also on every function of times. TRY refuses any random one that is not here.
_UNSTEADY = re.compile(
    r"now|today|ago|random|.*uuid(v\d)?|(get_|txid_)?current(_.*)?|localtime(stamp)?|transaction_timestamp|pg_.*_time"
)
_WHOLE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|BOOLEAN")
_NUMBER = re.compile(rf"{_WHOLE.pattern}|FLOAT|DOUBLE|DECIMAL\(\d+, ?\d+\)")
_TIME = re.compile(r"DATE|TIMESTAMP[A-Z_ ]*")
_ANY_TYPE = ("VARCHAR", '"NULL"', "NULL")


class Outcome(NamedTuple):
    values: pl.Series
    has_failed: pl.Series


class _Name(NamedTuple):
    """With its place among the bytes of the text."""

    name: str
    start: int
    end: int


@cache
def _sandbox(zone: str) -> duckdb.DuckDBPyConnection:
    connection, rules = connect(), zone_named(zone)
    name = str(rules).replace("UTC", "GMT") if isinstance(rules, timezone) else zone
    try:
        connection.execute(f"SET GLOBAL TimeZone = {literal(name)}")
    except duckdb.Error:
        raise InputError(f"SQL does not know the time zone '{zone}'.", "Name another of the same clock.") from None
    # TRY cannot catch the built-in one. No value can be cast to this type.
    connection.execute("""CREATE MACRO error(message) AS coalesce(message::VARCHAR, '')::"NULL" """)
    confine(connection, DEFAULT_MEMORY)
    return connection


@contextmanager
def _connection(zone: str) -> Iterator[duckdb.DuckDBPyConnection]:
    with _sandbox(zone).cursor() as connection, limited(connection, DEFAULT_SECONDS, DEFAULT_MEMORY, _ADVICE):
        yield connection


@lru_cache(maxsize=4096)
def _parsed(text: str) -> tuple[str, tuple[_Name, ...]]:
    """One expression that is safe between brackets, and the names in it that stand for fields."""
    if len(text) > _MOST_CHARACTERS:
        raise InputError(f"It is longer than the limit of {_MOST_CHARACTERS:,} characters.", _ADVICE)
    try:
        sql = one_expression(text)
    except ValueError as error:
        raise InputError(f"It cannot be read as SQL: {error}", _ADVICE) from None
    with _connection("UTC") as connection:
        [(tree,)] = connection.execute(f"SELECT json_serialize_sql({literal(_SELECT + sql)})").fetchall()
    try:
        return sql, tuple(_names_in(json.loads(tree), frozenset()))
    except RecursionError:
        raise InputError("It is nested too deeply.", _ADVICE) from None


def _names_in(node: Any, parameters: frozenset[str]) -> Iterator[_Name]:
    """`parameters` are those of the lambdas around it."""
    kind = node.get("class") if isinstance(node, dict) else None
    if kind in _BEYOND_THE_ROW:
        raise InputError("It holds a subquery, a window, a parameter or a *, and may use only its own row.", _ADVICE)
    if kind == "FUNCTION":
        name = node["function_name"].lower()
        if _UNSTEADY.fullmatch(name) or (name == "age" and len(node.get("arguments") or node["children"]) == 1):
            raise _unsteady(f"{name}()")
    if kind == "COLUMN_REF" and (name := node["column_names"][0]).casefold() not in parameters:
        start = node["query_location"] - len(_SELECT)
        yield _Name(name, start, start + node["query_location_length"])
    # With an arrow, the same node also looks into JSON.
    if kind == "LAMBDA" and node.get("syntax_type") != "SINGLE_ARROW":
        own = {each.name.casefold() for each in _names_in(node["lhs"], frozenset())}
        yield from _names_in(node["expr"], parameters | own)
    elif isinstance(node, dict | list):
        for inner in node.values() if isinstance(node, dict) else node:
            yield from _names_in(inner, parameters)


def _unsteady(name: str) -> InputError:
    return InputError(f"It uses {name}, so the same row would not always give the same result.", _ADVICE)


def _select(what: str, rows: pl.DataFrame, columns: tuple[Column, ...], zone: str) -> pl.DataFrame:
    named = ", ".join(f"{each.id} AS {quoted(each.name)}" for each in columns)
    given = with_all_columns(rows[[each.id for each in columns if each.id in rows]], columns)
    select = f"SELECT {what} AS result FROM (SELECT {named} FROM given)"
    with _connection(zone) as connection, registered(connection, "given", given):
        # query() takes one SELECT and nothing else.
        return to_frame(connection.sql(f"FROM query({literal(select)})"))


@lru_cache(maxsize=4096)
def _type_of(sql: str, columns: tuple[Column, ...], zone: str) -> str:
    no_values = pl.DataFrame([pl.Series(each.id, [None], dtype_of(each)) for each in columns])
    return str(_select(f"typeof(try{sql})", no_values, columns, zone).item())


class Expression:
    """It gives the values of a `column`. Without one, it is a condition."""

    def __init__(self, dataset: Dataset, text: str, column: Column | None = None) -> None:
        self.column, self._zone = column, dataset.definition.timezone
        self._sql, names = _parsed(text)
        fields = {name.casefold(): each for name, each in dataset.columns.items()}
        for name, *_ in names:
            if name.casefold() not in fields:
                if _UNSTEADY.fullmatch(name.lower()):
                    raise _unsteady(name)
                hint = suggest(name, dataset.columns)
                raise InputError(f"There is no field '{name}'. {hint} Text goes in single quotes.", _ADVICE)
        self._named = {each: fields[each.name.casefold()] for each in names}
        self.inputs = list(dict.fromkeys(self._named.values()))
        # With the time, so that an expression without inputs has rows too.
        self._columns = tuple(dict.fromkeys([dataset.time, *self.inputs]))

    def with_names(self, names: Mapping[str, str]) -> str:
        """Its text, with other names for the fields that have these ids."""
        text = self._sql.encode()
        for (_, start, end), column in sorted(self._named.items(), key=lambda each: -each[0].start):
            if column.id in names:
                text = text[:start] + quoted(names[column.id]).encode() + text[end:]
        return text.decode()

    @property
    def meaning(self) -> object:
        """All that its results rest on. It outlasts a renaming of fields."""
        typed = [each for each in (*self.inputs, self.column) if each]
        zone = self._zone if any(each.type in TIME_TYPES for each in typed) else None
        text = self.with_names({each.id: each.id for each in self.inputs})
        return text, zone, [(each.type, each.scale) for each in typed]

    def check(self) -> None:
        """Refuses one that no row could pass: its failure does not depend on the row's values."""
        rows = pl.DataFrame([pl.Series(each.id, [None, 1]).cast(dtype_of(each)) for each in self._columns])
        if not (self.of(rows).has_failed[1] and (reason := self.why_it_fails(rows[1]))):
            return
        # DuckDB finds out that it has no such cast only when a value comes.
        if reason.startswith("Unimplemented type for cast"):
            hint = " For the time of day, write ::TIMESTAMP::TIME." * ("-> TIME)" in reason)
            raise InputError(f"It fails on every value: {reason}.{hint}", _ADVICE)
        if reason == self.why_it_fails(rows[0]):
            raise InputError(f"It fails on every row: {reason}", _ADVICE)

    def of(self, rows: pl.DataFrame) -> Outcome:
        """For rows with columns named by field id. A field without values may be left out."""
        # DuckDB goes row by row near each error, so a value that is merely wrong raises none.
        value, is_wrong = self._typed
        attempt = f"try(CASE WHEN {is_wrong} THEN NULL ELSE {{'value': {value}}} END)"
        results = _select(attempt, rows, self._columns, self._zone).to_series()
        dtype, name = (dtype_of(self.column), self.column.id) if self.column else (pl.Boolean(), "passes")
        return Outcome(results.struct.field("value").cast(dtype).alias(name), results.is_null())

    def why_it_fails(self, row: pl.DataFrame) -> str | None:
        try:
            _select(self._typed[0], row, self._columns, self._zone)
        except InputError as error:
            said = error.problem.partition("Error: ")[2].partition(" when casting from source")[0]
            # That is all which is left of error().
            return None if '"NULL"' in said else said.partition("\n")[0][:200] or None
        return None

    @cached_property
    def _typed(self) -> tuple[str, str]:
        """The SQL with its cast, and the condition for a value that a delivered cell could not have either."""
        sql, column = f"({self._sql})", self.column
        given = _type_of(sql, self._columns, self._zone)
        if column is None:
            if given != "BOOLEAN":
                raise InputError(f"It must be true or false, and gives {given}.", _ADVICE)
            return sql, "false"
        suits = _TIME if column.type in TIME_TYPES else _NUMBER
        if column.type != "text" and given not in _ANY_TYPE and not suits.fullmatch(given):
            raise InputError(f"It gives {given}, and the field is {column.type}.", _ADVICE)
        kind = f"DECIMAL({DECIMAL_DIGITS}, {column.scale})" if column.type == "decimal" else sql_type(dtype_of(column))
        value = f"CAST({sql} AS {kind})"
        if column.type in TIME_TYPES:
            is_wrong = f"isinf({value}) OR epoch_us({value}) NOT BETWEEN {EARLIEST} AND {LATEST - 1}"
        elif column.type not in NUMBER_TYPES or column.type == "decimal" or _WHOLE.fullmatch(given):
            is_wrong = "false"
        elif column.type == "float":
            is_wrong, value = f"isinf({value})", f"nullif({value}, 'NaN')"
        else:
            # The cast would round. The last digit of a float is no fraction.
            is_wrong = f"abs({sql}::DOUBLE - {value}) > 1e-14 * abs({value}::DOUBLE)"
        return value, is_wrong


def meaning_of(dataset: Dataset, text: str | None, column: Column | None = None) -> object:
    """A stored one that can no longer be read must not stand in the way of its own correction."""
    try:
        return None if text is None else Expression(dataset, text, column).meaning
    except InputError:
        return text
