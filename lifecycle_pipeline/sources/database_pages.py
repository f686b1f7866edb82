"""Reading a table a page at a time, and each row once.

The position is a window: the cursor values from `floor` to `top`, with a hash of each row that was in it. Every page
starts at the floor again, so it finds the rows that tied with the top or committed late: their hashes are new.
Rows that come below the floor are found by counting: see `database_stretches`.
"""

import base64
import os
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.errors import suggest
from lifecycle_pipeline.model.field import GROUPBY
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.reading.columns import Columns, folded
from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.rollup.fingerprints import fingerprints
from lifecycle_pipeline.sources.base import Delivery, SourceError, Step
from lifecycle_pipeline.sources.database_stretches import Rows, Stretch, Stretches
from lifecycle_pipeline.sources.secrets import expanded_url
from lifecycle_pipeline.sources.sql_dialects import connect, stacked

if TYPE_CHECKING:
    from lifecycle_pipeline.sources.database import DatabaseSource

CELLS_PER_PAGE = 7_000_000
_PLACE, _ROW = "_place_in_window", "_row_of_page"
_IN_OLD, _IN_NEW = 1, 2


@dataclass(frozen=True)
class _Window:
    floor: str | None  # as SQL
    top: str | None
    hashes: pl.DataFrame  # of each row's cursor, and of its identity

    @classmethod
    def at(cls, position: Position) -> Self:
        stored: Any = position.get("window", {})
        pairs = np.frombuffer(base64.b64decode(stored.get("hashes", "")), "<i8").reshape(2, -1)
        return cls(stored.get("floor"), stored.get("top"), pl.DataFrame({"cursor": pairs[0], "row": pairs[1]}))

    def differs_from(self, other: "_Window") -> bool:
        return self.floor != other.floor or not self.hashes["row"].sort().equals(other.hashes["row"].sort())

    def position(self, cursor: str) -> Position:
        pairs = b"".join(column.to_numpy().astype("<i8").tobytes() for column in self.hashes)
        return {
            "cursor": cursor,
            "window": {"floor": self.floor, "top": self.top, "hashes": base64.b64encode(pairs).decode()},
        }


@dataclass(frozen=True)
class _Page:
    rows: pl.DataFrame
    window: _Window
    is_last: bool
    left_behind: Rows


class Pages:
    def __init__(self, source: "DatabaseSource", definition: DatasetDefinition, now: int) -> None:
        self._source, self._now = source, now
        self._database = database = connect(expanded_url(source.url))
        table = ".".join(map(database.quoted, (source.table or "").split(".")))
        self._relation = f"({source.query.strip().rstrip(';')}\n) AS source_rows" if source.query else table
        try:
            self._expressions = database.columns(self._relation)
            self._cursor_name, self._keys = self._named(source.cursor), list(map(self._named, source.keys))
            self._partition = self._named(source.partition_key) if source.partition_key else None
        except Exception:
            database.close()
            raise
        self._cursor = database.quoted(self._cursor_name)
        columns = Columns(definition.input, definition)
        # Columns that only steer the reading need no field.
        steering = {self._cursor_name, *self._keys, self._partition}
        self._delivered = [n for n in self._expressions if (columns.declares if n in steering else columns.wants)(n)]
        self._read = list(dict.fromkeys([self._cursor_name, *self._keys, *self._delivered]))
        keys = (
            name
            for name in definition.fields
            if name != definition.time_field and GROUPBY in definition.operations_of(name)
        )
        key_columns = {folded(column) for name in keys for column in columns.sources[name]}
        self._series = sorted(name for name in self._delivered if folded(name) in key_columns)
        self._page_rows = max(1, CELLS_PER_PAGE // len(self._read))

    def close(self) -> None:
        self._database.close()

    def _named(self, name: str) -> str:
        found = [column for column in self._expressions if column.casefold() == name.casefold()]
        if not found:
            raise SourceError(f"The rows have no column '{name}'. {suggest(name, self._expressions)}", "Correct it.")
        return name if name in found else found[0]

    def _window(self, position: Position) -> _Window:
        if (former := position.get("cursor", self._cursor_name)) != self._cursor_name:
            problem = f"Its position is a value of '{former}', and the cursor is now '{self._cursor_name}'."
            raise SourceError(problem, "Change it back, or give the source a new name to read it from the start.")
        return _Window.at(position)

    def backlog(self, position: Position) -> int:
        window = self._window(position)
        above = f"count(CASE WHEN {self._cursor} > {window.top} THEN 1 END)" if window.top else "count(*)"
        [(rows, newer)] = self._database.rows(f"SELECT count(*), {above} FROM {self._between(window.floor)}")
        # Nothing is stored here, so an older stretch is chosen by chance rather than in turn.
        stretches = self._stretches(position).all
        sample = [*stretches[-1:], *random.sample(stretches[:-1], len(stretches) > 1)]
        in_window = rows - window.hashes.height
        gained = [max(newer, in_window) or in_window]
        gained += [self._count(stretch) - stretch.rows for stretch in sample]
        # Where rows were deleted the count proves nothing, so they are read once more.
        return int(max(sum(each for each in gained if each > 0), min(gained) < 0))

    def after(self, position: Position) -> Iterator[Delivery | Step]:
        window, stretches = self._window(position), self._stretches(position)
        due, checked = stretches.due(self._now)
        for number in due:
            yield from self._added_to(stretches.all[number], stretches)
        if checked:
            yield Step(checked)
        # The database works on the next page while this one is written.
        with ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(self._page, window)
            while True:
                page = coming.result()
                if not page.is_last:
                    coming = ahead.submit(self._page, page.window)
                step = dict(page.window.position(self._cursor_name))
                if (floor := page.window.floor) and floor != window.floor:
                    step |= stretches.extend(window.floor, floor, page.left_behind)
                if page.rows.height:
                    yield self._delivery(f"up to {page.window.top}", page.rows, step)
                elif page.window.differs_from(window):
                    yield Step(step)
                if page.is_last:
                    return
                window = page.window

    def _delivery(self, which: str, rows: pl.DataFrame, step: Position) -> Delivery:
        # The position alone says what was read: equal pages are different rows.
        return Delivery(f"{self._source.label} {which}", rows[self._delivered], os.urandom(16).hex(), step)

    def _stretches(self, position: Position) -> Stretches:
        dtype = self._database.frame(f"{self._select([self._cursor_name])} FROM {self._relation} LIMIT 0").dtypes[0]
        return Stretches(position, "integer" if dtype.is_integer() else str(dtype))

    def _known_as(self, rows: pl.DataFrame, chosen: pl.Series | bool = True) -> Rows:
        rows = rows[list(dict.fromkeys([self._cursor_name, *self._series]))].filter(chosen)
        return Rows(rows[self._cursor_name], [rows[name] for name in self._series])

    def _count(self, stretch: Stretch) -> int:
        return int(self._database.rows(f"SELECT count(*) FROM {self._below(stretch.low, stretch.high)}")[0][0])

    def _added_to(self, stretch: Stretch, stretches: Stretches) -> Iterator[Delivery | Step]:
        if (count := self._count(stretch)) == stretch.rows:
            return
        if stretch.cursors is None:
            yield Step(stretches.put(replace(stretch, rows=count)), self._warning(stretch, count - stretch.rows))
            return
        low, count = stretch.low, 0
        while low != stretch.high:
            high = self._end_of_part(low, stretch.high)
            part = self._below(low, high)
            rows = self._database.frame(f"{self._select([self._cursor_name])} FROM {part}")
            # Mostly rows were only deleted, and their cursors show that.
            if stretch.surplus(Rows(rows.to_series())).any():
                known = self._known_as(rows := self._database.frame(f"{self._select(self._read)} FROM {part}"))
                if (new := stretch.certainly_new(known)).any():
                    stretch = stretch.adding(known, new)
                    yield self._delivery(f"late, below {high}", rows.filter(new), stretches.put(stretch))
                if (missed := stretch.surplus(known)).any():
                    # Which of them are new is not known, so no identity is learnt.
                    stretch = replace(stretch.adding(known, missed), ties=stretch.ties)
                    yield Step(stretches.put(stretch), self._warning(stretch, known.cursors.filter(missed)))
            low, count = high, count + rows.height
        yield Step(stretches.put(replace(stretch, rows=count)))

    def _end_of_part(self, low: str | None, high: str) -> str:
        """A stretch may have gained any number of rows. Those with equal cursors stay together."""
        if (last := self._cursor_at(self._page_rows, "ASC", self._below(low, high))) is None:
            return high
        return self._cursor_at(0, "ASC", f"{self._below(low, high)} AND {self._cursor} > {last}") or high

    def _warning(self, stretch: Stretch, missed: int | pl.Series) -> str:
        if isinstance(missed, pl.Series):
            first, last = as_text(missed.sort()).gather([0, -1])
            missed, where = len(missed), f"of {first}" if first == last else f"from {first} to {last}"
        else:
            where = f"from {stretch.low or 'the start'} up to {stretch.high}"
        if missed <= 0:
            return ""
        return (
            f"The source '{self._source.label}' has NOT collected {counted(missed, 'row')} with a "
            f"'{self._cursor_name}' {where}, which came more than late_rows ({self._source.late_rows:,}) behind and "
            "cannot be told from the earlier rows there. Collect them from a file; to prevent it, use a unique id as "
            "the cursor, or raise late_rows."
        )

    def _select(self, names: list[str]) -> str:
        return "SELECT " + ", ".join(f"{self._expressions[name]} AS {self._database.quoted(name)}" for name in names)

    def _below(self, low: str | None, high: str) -> str:
        return f"{self._between(low)} AND {self._cursor} < {high}"

    def _between(self, floor: str | None, top: str | None = None) -> str:
        lower = f">= {floor}" if floor else "IS NOT NULL"
        return f"{self._relation} WHERE {self._cursor} {lower}" + (f" AND {self._cursor} <= {top}" if top else "")

    def _cursor_at(self, offset: int, order: str, among: str) -> str | None:
        nth = f"SELECT {self._cursor} AS nth FROM {among} ORDER BY 1 {order} LIMIT 1 OFFSET {offset}"
        found = self._database.rows(f"SELECT {self._database.literal(self._cursor_name, 'nth')} FROM ({nth}) AS one")
        return str(found[0][0]) if found else None

    def _page(self, old: _Window) -> _Page:
        full = self._cursor_at(old.hashes.height + self._page_rows, "ASC", self._between(old.floor))
        if (top := full or self._cursor_at(0, "DESC", self._between(old.floor))) is None:
            return _Page(pl.DataFrame(), _Window(old.floor, old.top, old.hashes.clear()), True, Rows(pl.Series()))
        floor = self._cursor_at(self._source.late_rows, "DESC", self._between(old.floor, top)) or old.floor
        rows = self._rows(old, floor, top)
        edges = rows.with_row_index(_ROW).filter(rows[_PLACE] > 0)
        hashes = self._hashes(edges).with_columns(index=edges[_ROW], place=edges[_PLACE].cast(pl.Int64))
        again = hashes.filter(pl.col("place") & _IN_OLD > 0)
        is_new = pl.repeat(True, rows.height, eager=True).scatter(again["index"], False)
        is_new.scatter(self._late(again, old.hashes).sort(), True)
        window = _Window(floor, top, hashes.filter(pl.col("place") & _IN_NEW > 0)["cursor", "row"])
        left_behind = self._known_as(rows, rows[_PLACE].cast(pl.Int64) & _IN_NEW == 0)
        return _Page(rows.filter(is_new), window, full is None, left_behind)

    def _rows(self, old: _Window, floor: str | None, top: str) -> pl.DataFrame:
        database, cursor = self._database, self._cursor
        in_old = f"CASE WHEN {cursor} <= {old.top} THEN {_IN_OLD} ELSE 0 END" if old.top else "0"
        in_new = f"CASE WHEN {cursor} >= {floor} THEN {_IN_NEW} ELSE 0 END" if floor else _IN_NEW
        select = f"{self._select(self._read)}, {in_old} + {in_new} AS {_PLACE} FROM {self._between(old.floor, top)}"
        if not self._partition:
            return database.frame(select)
        count = self._source.partitions
        share = f"coalesce({database.spread(database.quoted(self._partition))}, 0) % {count}"

        def read(number: int) -> pl.DataFrame:
            with closing(database.another()) as own:
                return own.frame(f"{select} AND {share} = {number}")

        with ThreadPoolExecutor(count) as pool:
            return stacked(list(pool.map(read, range(count))))

    def _hashes(self, rows: pl.DataFrame) -> pl.DataFrame:
        def hashed(names: list[str]) -> pl.Series:
            return fingerprints([rows[n] if self._database.has_steady_types else as_text(rows[n]) for n in names])

        cursor = hashed([self._cursor_name])
        return pl.DataFrame({"cursor": cursor, "row": cursor * 31 + hashed(self._keys or self._read)})

    def _late(self, again: pl.DataFrame, seen: pl.DataFrame) -> pl.Series:
        """Which of the rows in the old window were not there before. Each hash seen stands for one row."""
        nth = pl.int_range(pl.len())
        unseen = again.join(seen.group_by("row").len(), "row", "left", maintain_order="left")
        unseen = unseen.filter(nth.over("row") >= pl.col("len").fill_null(0)).drop("len")
        if not self._keys:
            # An updated row looks new too, but only a new one adds to the rows that have its cursor value.
            # Where there are both, the new ones are most likely those that the database gives last.
            counts = pl.concat([again.select("cursor", more=1), seen.select("cursor", more=-1)])
            unseen = unseen.join(counts.group_by("cursor").sum(), "cursor", maintain_order="left")
            unseen = unseen.reverse().filter(nth.over("cursor") < pl.col("more"))
        return unseen["index"]
