"""The rows of some pages: parsed once, described for the source's memory, and handed to the collector."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.errors import suggest
from lifecycle_pipeline.model.field import NUMBER_TYPES
from lifecycle_pipeline.reading.chunk import Chunk, Reader, numbered
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.reading.json_lines import read_objects
from lifecycle_pipeline.reading.time_patterns import ONE_WAY, patterns_of
from lifecycle_pipeline.reading.times import read_times
from lifecycle_pipeline.rollup.distinct import value_hashes
from lifecycle_pipeline.rollup.fingerprints import combined
from lifecycle_pipeline.sources.base import SourceError
from lifecycle_pipeline.sources.fitting import check_fit

Hashes = NDArray[np.int64]


def _hashes(texts: Sequence[Any]) -> Hashes:
    return np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(texts)).view(np.int64)


@dataclass(frozen=True)
class Lines:
    """A page's rows, one to a line."""

    content: bytes
    hashes: Hashes

    @classmethod
    def of(cls, rows: Sequence[Any]) -> Self:
        if (content := b"\n".join([*rows, b""])).count(b"\n") != len(rows):
            content = b"".join(bytes(row).replace(b"\n", b" ").replace(b"\r", b" ") + b"\n" for row in rows)
        return cls(content, _hashes(rows))


@dataclass(frozen=True)
class Basis:
    """The columns that rows are known by. It is stored, as hashes mean nothing without it."""

    cursor: str
    keys: list[str]
    times: list[str]
    series: list[str]
    type: Literal["number", "time", "text"] | None = None
    format: str | None = None

    @classmethod
    def of(cls, definition: DatasetDefinition, cursor: str | None, keys: Sequence[str]) -> Self:
        columns, time = Columns(definition.input, definition), definition.time_field
        times, series = list(columns.sources[time]), [] if keys else columns.of_series
        cursor = cursor or times[0]
        return cls(
            cursor, list(keys), times, series, format=definition.fields[time].format if [cursor] == times else None
        )

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([self.cursor, *self.keys, *self.times, *self.series]))

    @property
    def cursor_is_time(self) -> bool:
        return self.type == "time" or self.cursor in self.times


class _WithSteering(Columns):
    """The cursor and the keys are read though they have no field."""

    def __init__(self, definition: DatasetDefinition, steering: Sequence[str], first_line: bytes) -> None:
        super().__init__(definition.input, definition)
        self.steering, self._first_line = {name.casefold() for name in steering}, first_line
        self.marks = {name: "." for name, field in definition.fields.items() if field.type in NUMBER_TYPES}

    def wants(self, name: str) -> bool:
        return name.casefold() in self.steering or super().wants(name)

    def only_steers(self, name: str) -> bool:
        return name.casefold() in self.steering and not self.declares(name)

    def plain_numbers(self, names: Any, mark: str = ".") -> dict[str, pl.DataType]:
        whole = {key.decode() for key in re.findall(rb'"(\w+)":\s*-?[0-9]+\s*[,}]', self._first_line)}
        ids: dict[str, pl.DataType] = {name: pl.Int64() for name in names if name in whole and self.only_steers(name)}
        return super().plain_numbers(names, mark) | ids


class Rows:
    """They are numbered from 0, also those that are no JSON objects."""

    def __init__(self, pages: Sequence[Lines], definition: DatasetDefinition, steering: Sequence[str]) -> None:
        self.content = b"".join(page.content for page in pages)
        self.hashes = np.concatenate([page.hashes for page in pages])
        self.pages = np.repeat(np.arange(len(pages)), [len(page.hashes) for page in pages])
        self._columns = _WithSteering(definition, steering, self.content[: self.content.find(b"\n")])
        self._chunk = read_objects(self.content, numbered(1, len(self.hashes)), self._columns)

    @cached_property
    def _names(self) -> dict[str, str]:
        """The delivered columns by the names that a definition may give them."""
        delivered, columns = self._chunk.cells.columns, self._columns
        fed = (
            zip(columns.sources[field], found, strict=False) for field, found in columns.match(delivered).fields.items()
        )
        return {wanted.casefold(): name for pairs in fed for wanted, name in pairs} | {
            n.casefold(): n for n in delivered
        }

    def column(self, name: str) -> pl.Series:
        chunk, missing = self._chunk, pl.Series("cell", [], pl.String).clear(len(self.hashes))
        if (delivered := self._names.get(name.casefold())) is None:
            return missing
        values = chunk.cells[delivered].alias("cell")
        return values if len(values) == len(missing) else missing.scatter(chunk.lines - 1, as_text(values))

    def with_type(self, basis: Basis) -> Basis:
        """For the first rows: they must have the cursor and the keys, and show how the cursor sorts."""
        for name in (basis.cursor, *basis.keys):
            if not self.column(name).count():
                hint = suggest(name, self._chunk.cells.columns)
                raise SourceError(f"The rows have no '{name}'. {hint}", "Correct 'cursor', 'keys' or the time field.")
        sample = as_text(self.column(basis.cursor)).drop_nulls().head(100)
        fits = (replace(basis, type=kind) for kind in ("number", "time", "text"))
        found = next(each for each in fits if _order(sample, each).count() >= len(sample) / 2)
        if found.type == "time" and not found.format and ONE_WAY not in (patterns_of(sample[0]) or [ONE_WAY]):
            problem = f"The dates in '{basis.cursor}' are ambiguous: the day or the month may come first."
            raise SourceError(problem, "Make the time field the cursor, and give it a 'format'.")
        return found

    def described(self, basis: Basis, twins: Hashes) -> pl.DataFrame:
        """A row's `mark` is how it is known again. Rows with one `identity` may be versions of each other.

        `twins` tells equal rows apart: how many like it came before each.
        """
        cursor = self.column(basis.cursor)
        order = _order(cursor, basis)
        # A time stays the same in another spelling.
        parts = [order if basis.type == "time" else cursor, *map(self.column, basis.columns[1:])]
        identity = combined(list(map(_value_hashes, parts)))
        mark = pl.Series(self.hashes + twins)
        if basis.keys:
            has_keys = pl.select(pl.any_horizontal(self.column(name).is_not_null() for name in basis.keys))
            mark = identity.zip_with(has_keys.to_series(), mark)
        return pl.DataFrame({"order": order, "cursor": as_text(cursor), "mark": mark, "identity": identity})

    def lines(self, chosen: pl.Series) -> list[bytes]:
        return pl.Series(self.content.split(b"\n")[:-1]).filter(chosen).to_list()

    def reader(self, chosen: pl.Series, *, are_first: bool) -> "ChosenRows":
        chunk = self._chunk
        steering = list(filter(self._columns.only_steers, chunk.cells.columns))
        cells = chunk.cells[[name for name in chunk.cells.columns if name not in steering]]
        reader = ChosenRows(replace(chunk, cells=cells), are_first)
        reader.context.steering = steering
        if not chosen.all():
            kept, bad = chosen.gather(chunk.lines - 1).arg_true(), chunk.unreadable
            reader.chunk = replace(
                chunk,
                cells=cells[kept] if cells.width else cells,
                lines=chunk.lines.gather(kept),
                text=lambda positions: chunk.text(kept.gather(positions)),
                unreadable=bad.filter(chosen.gather(bad["line"] - 1)),
            )
        return reader


@dataclass
class ChosenRows(Reader):
    chunk: Chunk
    # Nothing has shown yet that the definition suits the service.
    are_first: bool

    in_order = False

    def __len__(self) -> int:
        return len(self.chunk.lines) + self.chunk.unreadable.height

    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        if self.are_first and (cells := self.chunk.cells).height:
            usual = [name for name in cells.columns if cells[name].count() > cells.height / 2 or columns.declares(name)]
            check_fit(replace(self.chunk, cells=cells[usual]), self, columns)
        yield self.chunk


def _order(cursors: pl.Series, basis: Basis) -> pl.Series:
    """Missing where a cursor is not of the type. Ids too long for a float count as sharing a value, which is safe."""
    if basis.type == "number":
        numbers = cursors.cast(pl.Float64, strict=False)
        return numbers.set(~numbers.is_finite().fill_null(True), None)
    text = as_text(cursors)
    if basis.type == "time":
        return read_times(text, basis.format, lambda patterns, _: next(iter(patterns)), ()).values.cast(pl.Float64)
    # So that a10 follows a9.
    return text.str.len_bytes().cast(pl.String).str.zfill(6) + text


def _value_hashes(values: pl.Series) -> pl.Series:
    """The same whether a number was read as one or as text."""
    if values.dtype == pl.Int64:
        return value_hashes(values)
    if values.dtype.is_float() and (values == values.floor()).all() and (values.abs() < 2**53).all():
        return value_hashes(values.cast(pl.Int64))
    distinct = (text := as_text(values)).drop_nulls().unique()
    whole = distinct.cast(pl.Int64, strict=False)
    whole = whole.set(whole.cast(pl.String).ne_missing(distinct), None)
    hashes = value_hashes(whole).fill_null(pl.Series(_hashes(distinct.cast(pl.Binary).to_list())))
    return text.replace_strict(distinct, hashes, default=None, return_dtype=pl.Int64)
