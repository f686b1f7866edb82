"""The table or query that a database source reads: what each column is for, and the SQL that asks for rows."""

import copy
import operator
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date
from typing import TYPE_CHECKING, Self

import polars as pl

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.errors import suggest
from lifecycle_pipeline.model.field import NUMBER_TYPES
from lifecycle_pipeline.reading.columns import Columns, folded
from lifecycle_pipeline.sources.base import SourceError
from lifecycle_pipeline.sources.secrets import expanded_url
from lifecycle_pipeline.sources.sql_dialects import NUMBER, UNFIT, Reading, connect, dates, stacked

if TYPE_CHECKING:
    from lifecycle_pipeline.sources.database import DatabaseSource

CELLS_PER_PAGE = 7_000_000
# Starts the name of a column with another's values as format 1 knew them.
FORMER = "_former value of "
_WHOLE = re.compile(r"'?-?\d{1,18}'?")
_COMPARISONS = {"<=": operator.le, ">=": operator.ge}
_DECIMAL = re.compile(r"'?(-?\d+)(?:(\.\d*[1-9])0*|\.0+)?'?")


class Table:
    """Values of the cursor are given and taken as SQL, as only the database compares them."""

    def __init__(self, source: "DatabaseSource", definition: DatasetDefinition, *, keeps_old_text: bool) -> None:
        self._partitions = source.partitions
        self._database = database = connect(expanded_url(source.url))
        table = ".".join(map(database.quoted, (source.table or "").split(".")))
        self._relation = f"({source.query.strip().rstrip(';')}\n) AS source_rows" if source.query else table
        try:
            columns = Columns(definition.input, definition)
            numbers = {name for name, field in definition.fields.items() if field.type in NUMBER_TYPES}
            self._readings = database.columns(
                self._relation, lambda name: not numbers.isdisjoint(columns.match([name]).fields)
            )
            for name, each in self._readings.items():
                if keeps_old_text and each.is_respelled and each.in_format_1:
                    self._readings[name] = each.in_format_1
            self.cursor, self.keys = self._named(source.cursor), list(map(self._named, source.keys))
            self._partition = self._named(source.partition_key) if source.partition_key else None
            self._choose_columns(definition, columns)
            self._cursor_type = database.cursor_type(self._relation, self.cursor)
            self.no_rows = self.frame(f"{self._relation} LIMIT 0")
        except Exception:
            database.close()
            raise
        self._cursor = database.quoted(self.cursor)
        self.has_steady_types = database.has_steady_types
        self.counts_in_numbers = self._cursor_type in (NUMBER, None)
        self.page_rows = max(1, CELLS_PER_PAGE // len(self.read))

    def close(self) -> None:
        self._database.close()

    def another(self) -> Self:
        """On a connection of its own, for a second thread."""
        other = copy.copy(self)
        other._database = self._database.another()
        return other

    def _named(self, name: str) -> str:
        found = [column for column in self._readings if column.casefold() == name.casefold()]
        if not found:
            raise SourceError(f"The rows have no column '{name}'. {suggest(name, self._readings)}", "Correct it.")
        return name if name in found else found[0]

    def _choose_columns(self, definition: DatasetDefinition, columns: Columns) -> None:
        # Columns that only steer the reading need no field.
        steering = {self.cursor, *self.keys, self._partition}
        self.delivered = [n for n in self._readings if (columns.declares if n in steering else columns.wants)(n)]
        self.read = list(dict.fromkeys([self.cursor, *self.keys, *self.delivered]))
        self.times = list(columns.match(self.delivered).fields.get(definition.time_field, ()))
        key_columns = set(map(folded, columns.of_series))
        self.series = sorted(name for name in self.delivered if folded(name) in key_columns)
        self.values = sorted({*self.delivered} - {self.cursor, *self.times, *self.series})
        self.cursor_is_time = self.cursor in self.times

    def form(self, name: str) -> str:
        """How the column is read. Its values may come out differently once this changes."""
        return f"{self._readings[name].sql} as {self.no_rows[name].dtype}"

    @property
    def cursor_type(self) -> str | None:
        is_plain = self._cursor_type in (None, NUMBER) or not self.has_steady_types
        return self._cursor_type if is_plain else f"{self._cursor_type}, {self.form(self.cursor)}"

    def cursor_is(self, comparison: str, value: str) -> str:
        # Spelled like this, a number suits every type of numbers that the column may be given.
        if self.counts_in_numbers and (number := _DECIMAL.fullmatch(value)):
            value = number[1] + (number[2] or "")
        return f"{self._cursor} {comparison} {value}"

    def where(self, comparison: str, value: str) -> str:
        return f"{self._relation} WHERE {self.cursor_is(comparison, value)}"

    def between(self, floor: str | None = None, top: str | None = None) -> str:
        rows = self.where(">=", floor) if floor else f"{self._relation} WHERE {self._cursor} IS NOT NULL"
        return f"{rows} AND {self.cursor_is('<=', top)}" if top else rows

    def below(self, low: str | None, high: str) -> str:
        return f"{self.between(low)} AND {self.cursor_is('<', high)}"

    def count(self, among: str) -> int:
        return int(self._database.rows(f"SELECT count(*) FROM {among}")[0][0])

    def is_empty(self) -> bool:
        return not self.count(f"(SELECT 1 AS one FROM {self.between()} LIMIT 1) AS any_row")

    def count_above(self, floor: str | None, top: str | None) -> tuple[int, int]:
        """The rows from the floor on, and those of them that are above the top."""
        above = f"count(CASE WHEN {self.cursor_is('>', top)} THEN 1 END)" if top else "count(*)"
        [(rows, newer)] = self._database.rows(f"SELECT count(*), {above} FROM {self.between(floor)}")
        return int(rows), int(newer)

    def cursor_at(self, offset: int, order: str, among: str) -> str | None:
        nth = f"SELECT {self._cursor} AS nth FROM {among} ORDER BY 1 {order} LIMIT 1 OFFSET {offset}"
        found = self._database.rows(f"SELECT {self._database.literal(self.cursor, 'nth')} FROM ({nth}) AS one")
        return str(found[0][0]) if found else None

    def cursor_equal_to(self, typed: str) -> str | None:
        """For a value that a person gave. None unless a row has it."""
        if self.counts_in_numbers:
            value = typed if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", typed) else None
        else:
            # Whether a backslash escapes depends on the server's settings.
            value = None if re.search(r"[\\\0]", typed) else "'" + typed.replace("'", "''") + "'"
        return value and self.cursor_at(0, "ASC", self.where("=", value))

    def frame(self, among: str, names: list[str] | None = None) -> pl.DataFrame:
        return self._with_all_cursors(self._database.frame(self._readings_of(names or self.read), among))

    def first(self, count: int, order: str, among: str, by: list[str] | None = None) -> pl.DataFrame:
        ordered = ", ".join(f"{self._database.quoted(name)} {order}" for name in by or [self.cursor])
        names = ", ".join(map(self._database.quoted, self.read))
        return self.frame(f"(SELECT {names} FROM {among} ORDER BY {ordered} LIMIT {count}) AS first_rows")

    def page(self, among: str, bits: Mapping[int, tuple[str, str]], name: str, *, with_former: bool) -> pl.DataFrame:
        """With perhaps FORMER columns, and one `name`: the sum of the bits whose comparison the row's cursor meets."""
        readings = self._readings_of(self.read)
        if with_former:
            readings |= {FORMER + column: each.in_format_1 for column, each in readings.items() if each.in_format_1}
        are_whole = self.has_steady_types and self.no_rows[self.cursor].dtype.is_signed_integer()
        if are_whole and all(_WHOLE.fullmatch(value) for _, value in bits.values()):
            # The server takes a third longer over rows to which it must add a column.
            rows = self._in_partitions(readings, among)
            cursors, met = rows[self.cursor].cast(pl.Int64), pl.zeros(rows.height, pl.Int8, eager=True)
            for bit, (sign, value) in bits.items():
                met += _COMPARISONS[sign](cursors, int(value.strip("'"))).cast(pl.Int8) * bit
            return rows.with_columns(met.alias(name))
        cases = (f"CASE WHEN {self.cursor_is(*each)} THEN {bit} ELSE 0 END" for bit, each in bits.items())
        readings[name] = Reading(" + ".join(cases) or "0", lambda numbers: numbers.cast(pl.Int8))
        return self._with_all_cursors(self._in_partitions(readings, among))

    def _in_partitions(self, readings: dict[str, Reading], among: str) -> pl.DataFrame:
        database = self._database
        if not self._partition:
            return database.frame(readings, among)
        share = f"coalesce({database.spread(database.quoted(self._partition))}, 0) % {self._partitions}"

        def read(number: int) -> pl.DataFrame:
            with closing(database.another()) as own:
                return own.frame(readings, f"{among} AND {share} = {number}")

        with ThreadPoolExecutor(self._partitions) as pool:
            return stacked(list(pool.map(read, range(self._partitions))))

    def _readings_of(self, names: list[str]) -> dict[str, Reading]:
        return {name: self._readings[name] for name in names}

    def _with_all_cursors(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A row is known by its cursor, so a time outside the calendar counts as its month's start, or as an end."""
        if (unfit := rows.get_column(UNFIT + self.cursor, default=None)) is None:
            return rows
        cursors, text = rows[self.cursor].alias("cell"), unfit.alias("cell")
        month = dates(text.str.head(7).str.replace("-00$", "-01") + "-01").fill_null(date.max)
        near = month.set(text.str.contains("^-|^0000|BC$").fill_null(False), None).fill_null(date.min)
        return rows.with_columns(cursors.fill_null(near.cast(cursors.dtype)).alias(self.cursor))

    @property
    def cursor_was_read_otherwise(self) -> bool:
        """In format 1."""
        return self._readings[self.cursor].in_format_1 is not None
