"""`where`: a SQL condition over keys. It is judged once for each combination of keys, never beside stored data."""

import json
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from itertools import pairwise
from types import MappingProxyType
from typing import Any

import duckdb
import polars as pl

from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.dtypes import dtype_of
from lifecycle_pipeline.model.errors import InputError, suggest
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.raw_rows import RawRows
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.tables.connections import connect, literal, quoted, registered, to_frame
from lifecycle_pipeline.store.tables.sandbox import (
    DEFAULT_MEMORY,
    DEFAULT_SECONDS,
    confine,
    limited,
    one_expression,
)

_MOST_CHARACTERS = 100_000
_ADVICE = "Write a condition over keys, such as: host = 'web-1' AND region IN ('north', 'east')"


@cache
def _sandbox() -> duckdb.DuckDBPyConnection:
    connection = connect()
    confine(connection, DEFAULT_MEMORY)
    return connection


class RowFilter:
    # By a text key's id: the value that all passing rows have. DuckDB then skips the blocks of other series.
    known_values: Mapping[str, str] = MappingProxyType({})

    def __init__(self, dataset: Dataset, text: str, allowed: Iterable[Column] | None = None) -> None:
        """`allowed` are the fields that it may name: by default, the keys."""
        if len(text) > _MOST_CHARACTERS:
            raise InputError(f"The filter is longer than the limit of {_MOST_CHARACTERS:,} characters.", _ADVICE)
        self._connection, self._in_use = _sandbox().cursor(), threading.Lock()
        self._passing_values: dict[tuple[str | None, ...], pl.Series] = {}
        try:
            self._condition = one_expression(text)
        except ValueError as error:
            raise InputError(f"The filter cannot be read: {error}", _ADVICE) from None
        self.keys = self._keys_named(dataset, dataset.layout("all").keys if allowed is None else allowed)
        self.matching(pl.DataFrame(schema={key.id: dtype_of(key) for key in self.keys}))

    def matching(self, combinations: pl.DataFrame) -> pl.DataFrame:
        """The rows that pass, of a frame that has the filter's keys under their ids."""
        named = ", ".join(f"{key.id} AS {quoted(key.name)}" for key in self.keys)
        typed = combinations.cast({key.id: dtype_of(key) for key in self.keys})
        select = f"SELECT coalesce(({self._condition}) AND true, false) FROM (SELECT {named} FROM combinations)"
        with (
            self._in_use,
            limited(self._connection, DEFAULT_SECONDS, DEFAULT_MEMORY, _ADVICE),
            registered(self._connection, "combinations", typed),
        ):
            verdicts = to_frame(self._connection.sql(f"FROM query({literal(select)})")).to_series()
        if len(verdicts) != combinations.height:
            raise InputError("The filter must give one answer for each row.", _ADVICE)
        return combinations.filter(verdicts)

    def narrowed(self, segment: Segment, rows: Callable[[], RawRows]) -> RawRows | None:
        """The segment's rows that pass, or None if there are none. Where its index tells, it is not even read."""
        key = self.keys[0]
        if len(self.keys) > 1 or (listed := segment.index.get(key.id)) is None:
            passing = self.passing(read := rows())
            return None if passing is None else replace(read, frame=read.frame.filter(passing))
        if (values := tuple(listed)) not in self._passing_values:
            self._passing_values[values] = self.matching(
                pl.DataFrame({key.id: listed}, {key.id: pl.String})
            ).to_series()
        if (wanted := self._passing_values[values]).is_empty():
            return None
        read = rows()
        return replace(read, frame=read.frame.filter(pl.col(key.id).is_in(wanted.implode(), nulls_equal=True)))

    def passing(self, rows: RawRows) -> pl.Expr | None:
        """The condition for these raw rows, or None if none of them passes. Only their keys are decoded."""
        keys = [rows.values(key) if key.id in rows.places else pl.col(key.id) for key in self.keys]
        wanted = self.matching(rows.frame.select(keys).unique().collect())
        if wanted.is_empty():
            return None
        if len(keys) == 1:
            return keys[0].is_in(wanted.to_series().implode(), nulls_equal=True)
        return pl.struct(keys).is_in(wanted.to_struct().implode(), nulls_equal=True)

    def _keys_named(self, dataset: Dataset, allowed: Iterable[Column]) -> list[Column]:
        keys = {key.name.casefold(): key for key in allowed}
        with limited(self._connection, DEFAULT_SECONDS, DEFAULT_MEMORY, _ADVICE):
            [(tree,)] = self._connection.execute(
                f"SELECT json_serialize_sql({literal(f'SELECT {self._condition}')})"
            ).fetchall()
        names: list[str] = []

        def note(node: dict[str, Any]) -> None:
            if node.get("class") in ("SUBQUERY", "STAR", "WINDOW"):
                raise InputError("The filter holds a subquery, a window or a *.", _ADVICE)
            if node.get("class") == "COLUMN_REF":
                names.append(node["column_names"][-1])

        try:
            json.loads(tree, object_hook=note)
        except RecursionError:
            raise InputError("The filter is nested too deeply.", _ADVICE) from None
        for name in names:
            if name.casefold() not in keys:
                raise not_a_key(dataset, name, "Text goes in single quotes.")
        if not names:
            raise InputError("The filter names no key.", _ADVICE)
        return list(dict.fromkeys(keys[name.casefold()] for name in names))


def not_a_key(dataset: Dataset, name: str, hint: str = "") -> InputError:
    layout = dataset.layout("all")
    choice = suggest(name, [key.name for key in layout.keys]) if layout.keys else "It has no keys."
    if name.casefold() == dataset.time.name.casefold():
        return InputError(
            f"'{name}' is the time field, not a key.",
            ("Give a range with ", Action(start="TIME"), " and ", Action(end="TIME"), "."),
        )
    if name.casefold() in {each.casefold() for each in (*dataset.columns, *(result.name for result in layout.results))}:
        return InputError(f"'{name}' is a metric, not a key: aged rows keep only its summaries.", choice)
    return InputError(f"'{dataset.name}' has no field '{name}'.", f"{choice} {hint}".rstrip())


def parameter_names(where: str | None) -> list[str]:
    return _pieces(where or "")[1::2]


def with_parameters(where: str, values: Mapping[str, str | None]) -> str:
    """Each $name stands for text, whatever that holds."""
    pieces = _pieces(where)
    pieces[1::2] = [" NULL " if values[name] is None else f" ({literal(values[name])}) " for name in pieces[1::2]]
    return "".join(pieces)


def _pieces(where: str) -> list[str]:
    """SQL and parameters' names in turn. DuckDB's own tokens tell a parameter from a $ in quotes or a comment."""
    text = where.encode()
    starts = [start for start, _ in duckdb.tokenize(where)]
    pieces, is_name = [""], False
    for start, end in pairwise([0, *starts, len(text)]):
        token = text[start:end].decode()
        if is_name:
            pieces += [token.strip(), ""]
        elif token != "$":
            pieces[-1] += token
        is_name = token == "$" and not is_name
    return pieces
