"""InfluxDB's line protocol: `measurement,tag=text field=value stamp`. A bad line costs only itself."""

import codecs
import re
from collections.abc import Iterator
from typing import Any, get_args

import numpy as np
import polars as pl
import xxhash
from numpy.typing import NDArray

from lifecycle_pipeline.model.dtypes import TIME
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.reading import limits
from lifecycle_pipeline.reading.agents.line_tokens import EQUALS, NEWLINE, SPACE, tokens_of
from lifecycle_pipeline.reading.agents.samples import (
    MOST_CELLS,
    MOST_SERIES,
    NANOSECONDS_COLUMN,
    TIME_COLUMN,
    Kind,
    Places,
    Samples,
    TooLargeError,
    column_name,
)
from lifecycle_pipeline.reading.chunk import NONE_REJECTED, RejectKind, rejects
from lifecycle_pipeline.reading.content import ends_lines_with_returns

MEASUREMENT = "measurement"
# Microseconds in a unit. None stands for nanoseconds.
_UNITS = {"ns": None, "n": None, "us": 1, "u": 1, "µ": 1, "ms": 10**3, "s": 10**6, "m": 60 * 10**6, "h": 3600 * 10**6}
_KINDS: tuple[Kind, ...] = get_args(Kind)
_GOOD_SHAPE = re.compile(r"(?:,=)*+ =(?:,=)*+ ?\n")
_WHOLE = {"integer": pl.Int64, "unsigned": pl.UInt64}
_TRUE, _FALSE = ["t", "T", "true", "True", "TRUE"], ["f", "F", "false", "False", "FALSE"]
_CAUSES = (
    _ENCODING := "the line is not UTF-8",
    _SHAPE := "the line is not 'measurement,tag=text field=value stamp'",
    _RETURNS := "the lines end in a carriage return alone, where a line feed is needed",
    _STAMP := "the stamp is not a whole number of a time at this precision",
    _VALUE := "a value is not a finite number, a 64-bit integer, a boolean or quoted text",
    _TWICE := "the line has a name twice",
)


def _kinds_by_letter(letters: dict[bytes, Kind]) -> NDArray[np.uint8]:
    table = np.full(256, _KINDS.index("float"), np.uint8)
    for each, kind in letters.items():
        table[list(each)] = _KINDS.index(kind)
    return table


_KIND_BY_LAST_LETTER = _kinds_by_letter({b"i": "integer", b"u": "unsigned", b"tTfFeE": "boolean", b'"': "text"})


def read_lines(body: bytes, precision: str, now: int) -> Samples:
    """A line without a stamp has the time `now`."""
    if precision not in _UNITS:
        raise InputError(f"'{precision[:20]}' is no precision.", "Choose from: ns, us, ms, s, m, h.")
    lines = _Lines(body.removeprefix(codecs.BOM_UTF8))
    columns = [lines.measurements(), *lines.values(), *lines.times(_UNITS[precision], now)]
    cells, is_good = pl.DataFrame(columns), lines.is_good[lines.shaped]
    if not is_good.all():
        cells = cells.filter(is_good)
        cells = cells[[each.name for each in cells if each.count() or each.name == TIME_COLUMN]]
    if cells.height > MOST_SERIES and cells.select(f"^{column_name('tag', '.*')}$").n_unique() > MOST_SERIES:
        raise TooLargeError("series", MOST_SERIES)
    # The same body is new samples each time, if its lines leave their time to us.
    known_by = f"{xxhash.xxh3_128_hexdigest(body)} {precision} {'' if lines.has_stamp.all() else now}"
    return Samples(cells, pl.Series(np.flatnonzero(lines.is_good) + 1), lines.unreadable(), known_by)


def _tags_in(shape: str) -> int:
    """Of a line with these separators. Negative if no line can have them."""
    return shape.index(" ") // 2 if _GOOD_SHAPE.fullmatch(shape) else -1


class _Lines:
    """Each column has a row for each line of the right shape. Reading them finds further bad lines."""

    def __init__(self, body: bytes) -> None:
        # Each byte that is not UTF-8 becomes a question mark, so all keep their places.
        valid = body if body.isascii() else body.decode(errors="surrogateescape").encode(errors="replace")
        self._tokens = tokens = tokens_of(valid)
        line_ends = np.flatnonzero(tokens.separators == NEWLINE)
        self._first, self._last = line_ends[:-1] + 1, line_ends[1:]
        self._starts, self._ends = tokens.starts[self._first], tokens.ends[self._last]
        self.is_good = (self._starts < self._ends) & (tokens.letters[self._starts] != ord("#"))
        self._causes = np.full(len(self._first), -1, np.int8)
        if valid != body:
            changed = np.flatnonzero(np.frombuffer(body, np.uint8) != tokens.letters[1:-1]) + 1
            self._reject(np.searchsorted(self._starts, changed, "right") - 1, _ENCODING)
        shapes = tokens.shapes(line_ends)
        tags_of_shapes = np.array([_tags_in(each) for each in shapes.dictionary.to_pylist()], np.intp)
        tags = tags_of_shapes[pl.Series(shapes.indices).to_numpy()]
        self._reject(np.flatnonzero(tags < 0), _RETURNS if ends_lines_with_returns(body) else _SHAPE)
        self._reject(np.searchsorted(self._last, np.flatnonzero(tokens.starts == tokens.ends)[1:]), _SHAPE)
        self.shaped = np.flatnonzero(self.is_good)
        self._tags = tags[self.shaped]
        self.has_stamp = tokens.separators[self._last[self.shaped] - 1] == SPACE

    def _reject(self, lines: Places, cause: str) -> None:
        lines = lines[self.is_good[lines]]
        self._causes[lines], self.is_good[lines] = _CAUSES.index(cause), False

    def _unescaped(self, text: pl.Series) -> pl.Series:
        return text.str.replace_all(r"\\([, =])", "$1") if b"\\" in self._tokens.content else text

    def measurements(self) -> pl.Series:
        tokens, first = self._tokens, self._first[self.shaped]
        text = tokens.text(tokens.starts[first], tokens.ends[first])
        return self._unescaped(text).alias(column_name("tag", MEASUREMENT))

    def times(self, unit: int | None, now: int) -> Iterator[pl.Series]:
        tokens, rows = self._tokens, np.flatnonzero(self.has_stamp)
        last = self._last[self.shaped[rows]]
        stamps = tokens.text(tokens.starts[last], tokens.ends[last]).cast(pl.Int64, strict=False)
        is_bad = stamps.is_null().to_numpy() if stamps.has_nulls() else np.zeros(len(rows), bool)
        numbers = (stamps.fill_null(0) if stamps.has_nulls() else stamps).to_numpy()
        instants = np.full(len(self.shaped), now)
        if unit:
            is_bad = is_bad | (numbers <= EARLIEST // unit) | (numbers >= LATEST // unit)
        instants[rows] = numbers * unit if unit else numbers // 1000
        self._reject(self.shaped[rows[is_bad]], _STAMP)
        yield pl.Series(TIME_COLUMN, instants).cast(TIME)
        if not unit and len(finer := np.flatnonzero(digits := numbers % 1000)):
            yield self._spread(pl.Series(NANOSECONDS_COLUMN, digits[finer]), rows[finer])

    def values(self) -> Iterator[pl.Series]:
        tokens, first = self._tokens, self._first[self.shaped]
        if not len(first):
            return
        counts = (self._last[self.shaped] - first) // 2
        rows = np.repeat(np.arange(len(first)), counts)
        names = np.flatnonzero(tokens.separators == EQUALS)
        if len(names) > len(rows):
            names = names[self.is_good[np.searchsorted(self._last, names)]]
        starts, ends = tokens.starts[1:][names], tokens.ends[1:][names]
        kinds = _KIND_BY_LAST_LETTER[tokens.letters[ends - 1]]
        kinds[names < np.repeat(first + 2 * self._tags, counts)] = _KINDS.index("tag")
        encoded = tokens.cut(tokens.starts[names], tokens.ends[names]).dictionary_encode()
        if len(encoded.dictionary) > limits.COLUMNS:
            raise TooLargeError("different tags and fields", limits.COLUMNS)
        spelled = self._unescaped(pl.Series(encoded.dictionary)).to_list()
        # Sixteen bits sort in linear time.
        codes = (pl.Series(encoded.indices).to_numpy() * len(_KINDS) + kinds).astype(np.uint16)
        order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
        if len(used := np.flatnonzero(sizes)) * len(first) > MOST_CELLS:
            raise TooLargeError("lines times different names", MOST_CELLS)
        for code, own in zip(used.tolist(), np.split(order, sizes[used].cumsum()[:-1]), strict=True):
            name, kind, at = spelled[code // len(_KINDS)], _KINDS[code % len(_KINDS)], rows[own]
            if (kind, name) == ("tag", MEASUREMENT):
                self._reject(self.shaped[at], _TWICE)
                continue
            values = self._read(kind, starts[own], ends[own]).alias(column_name(kind, name))
            if values.has_nulls():
                self._reject(self.shaped[at[values.is_null().to_numpy()]], _VALUE)
            if len(twice := at[1:][at[1:] == at[:-1]]):
                self._reject(self.shaped[twice], _TWICE)
            yield values if len(at) == len(first) and not len(twice) else self._spread(values, at)

    def _read(self, kind: Kind, starts: Places, ends: Places) -> pl.Series:
        """Missing where it is no such value."""
        tokens = self._tokens
        text = tokens.text(starts, ends - (kind in _WHOLE))
        if kind == "tag":
            return self._unescaped(text)
        if kind in _WHOLE:
            return text.cast(_WHOLE[kind], strict=False)
        if kind == "boolean":
            return text.replace_strict(dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False), default=None)
        if kind == "text":
            inner = text.str.slice(1).str.head(-1).str.replace_all(r'\\(["\\])', "$1")
            return _missing_unless(inner, np.isin(starts, tokens.quotes))
        numbers = text.cast(pl.Float64, strict=False)
        return _missing_unless(numbers, np.isfinite(numbers.to_numpy()))

    def _spread(self, values: pl.Series, rows: Places) -> pl.Series:
        places = np.full(len(self.shaped), len(rows), np.uint32)
        places[rows] = np.arange(len(rows))
        return values.extend_constant(None, 1).rechunk().gather(places)

    def unreadable(self) -> pl.DataFrame:
        if not len(bad := np.flatnonzero(self._causes >= 0)):
            return NONE_REJECTED
        texts, causes = self._tokens.text(self._starts[bad], self._ends[bad]), pl.Series(_CAUSES)[self._causes[bad]]
        return rejects(pl.Series(bad + 1), texts, causes, kind=RejectKind.MALFORMED)


def _missing_unless(values: pl.Series, is_good: NDArray[Any]) -> pl.Series:
    return values if is_good.all() else values.set(pl.Series(~is_good), None)
