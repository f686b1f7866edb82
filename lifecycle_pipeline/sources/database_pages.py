"""Reading a table a page at a time, and each row once.

The position is a window: the cursor values from `floor` to `top`, with a hash of each row that was in it. Every page
starts at the floor again, so it finds the rows that tied with the top or committed late: their hashes are new.
"""

import base64
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.errors import suggest
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.rollup.fingerprints import fingerprints
from lifecycle_pipeline.sources.base import Delivery, SourceError, Step
from lifecycle_pipeline.sources.secrets import expanded_url
from lifecycle_pipeline.sources.sql_dialects import connect, stacked
from lifecycle_pipeline.store.positions import Position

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


class Pages:
    def __init__(self, source: "DatabaseSource", definition: DatasetDefinition) -> None:
        self._source = source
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
        # Where rows were deleted the count proves nothing, so the window is read once more.
        return int(max(newer, rows - window.hashes.height, rows < window.hashes.height))

    def after(self, position: Position) -> Iterator[Delivery | Step]:
        window = self._window(position)
        # The database works on the next page while this one is written.
        with ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(self._page, window)
            while True:
                page = coming.result()
                if not page.is_last:
                    coming = ahead.submit(self._page, page.window)
                if page.rows.height:
                    # The position alone says what was read: equal pages are different rows.
                    source = f"{self._source.label} up to {page.window.top}"
                    yield Delivery(source, page.rows, os.urandom(16).hex(), page.window.position(self._cursor_name))
                elif page.window.hashes.height != window.hashes.height:
                    yield Step(page.window.position(self._cursor_name))
                if page.is_last:
                    return
                window = page.window

    def _between(self, floor: str | None, top: str | None = None) -> str:
        lower = f">= {floor}" if floor else "IS NOT NULL"
        return f"{self._relation} WHERE {self._cursor} {lower}" + (f" AND {self._cursor} <= {top}" if top else "")

    def _cursor_at(self, offset: int, order: str, floor: str | None, top: str | None = None) -> str | None:
        nth = (
            f"SELECT {self._cursor} AS nth FROM {self._between(floor, top)} ORDER BY 1 {order} LIMIT 1 OFFSET {offset}"
        )
        found = self._database.rows(f"SELECT {self._database.literal(self._cursor_name, 'nth')} FROM ({nth}) AS one")
        return str(found[0][0]) if found else None

    def _page(self, old: _Window) -> _Page:
        size = max(1, CELLS_PER_PAGE // len(self._read))
        full = self._cursor_at(old.hashes.height + size, "ASC", old.floor)
        if (top := full or self._cursor_at(0, "DESC", old.floor)) is None:
            return _Page(pl.DataFrame(), _Window(old.floor, old.top, old.hashes.clear()), True)
        floor = self._cursor_at(self._source.late_rows, "DESC", old.floor, top) or old.floor
        rows = self._rows(old, floor, top)
        edges = rows.with_row_index(_ROW).filter(rows[_PLACE] > 0)
        hashes = self._hashes(edges).with_columns(index=edges[_ROW], place=edges[_PLACE].cast(pl.Int64))
        again = hashes.filter(pl.col("place") & _IN_OLD > 0)
        is_new = pl.repeat(True, rows.height, eager=True).scatter(again["index"], False)
        is_new.scatter(self._late(again, old.hashes), True)
        window = _Window(floor, top, hashes.filter(pl.col("place") & _IN_NEW > 0)["cursor", "row"])
        return _Page(rows.filter(is_new)[self._delivered], window, full is None)

    def _rows(self, old: _Window, floor: str | None, top: str) -> pl.DataFrame:
        database, cursor = self._database, self._cursor
        in_old = f"CASE WHEN {cursor} <= {old.top} THEN {_IN_OLD} ELSE 0 END" if old.top else "0"
        in_new = f"CASE WHEN {cursor} >= {floor} THEN {_IN_NEW} ELSE 0 END" if floor else _IN_NEW
        columns = ", ".join(f"{self._expressions[name]} AS {database.quoted(name)}" for name in self._read)
        select = f"SELECT {columns}, {in_old} + {in_new} AS {_PLACE} FROM {self._between(old.floor, top)}"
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
            counts = pl.concat([again.select("cursor", more=1), seen.select("cursor", more=-1)])
            unseen = unseen.join(counts.group_by("cursor").sum(), "cursor", maintain_order="left")
            unseen = unseen.filter(nth.over("cursor") < pl.col("more"))
        return unseen["index"]
