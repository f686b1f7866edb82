"""What every format is read into: cells under their own column names, a bounded piece at a time."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from types import MappingProxyType

import numpy as np
import polars as pl

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading.columns import Columns, folded

_REJECTED = {"line": pl.Int64, "cause": pl.String, "reason": pl.String, "text": pl.String, "kind": pl.String}
NONE_REJECTED = pl.DataFrame(schema=_REJECTED)
# A panic is no Exception, and Polars raises it for some damaged content.
DECODER_FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


class RejectKind(StrEnum):
    """Of the rejected rows that are treated apart from others. It is stored with them."""

    ENCODING = "encoding"
    OTHER_WIDTH = "other width"
    TOO_DEEP = "too deep"
    UNSUPPORTED_METRIC = "unsupported metric"
    CUT_SHORT = "cut short"
    NOT_COMPARABLE = "not comparable"
    NO_OBJECT = "no object"
    MALFORMED = "malformed"


def rejects(
    lines: pl.Series,
    texts: pl.Series,
    cause: str | pl.Series,
    reason: pl.Series | None = None,
    kind: str | pl.Series | None = None,
) -> pl.DataFrame:
    """A cause is shared by many rows and quotes no value, so it can be counted and logged. A reason is one row's."""
    causes, kinds = (
        each if isinstance(each, pl.Series) else pl.repeat(each, len(lines), dtype=pl.String, eager=True)
        for each in (cause, kind)
    )
    columns = (lines, causes, causes if reason is None else reason, texts, kinds)
    return pl.DataFrame(dict(zip(_REJECTED, columns, strict=True))).cast(NONE_REJECTED.schema)


def numbered(first: int, count: int) -> pl.Series:
    return pl.Series("line", np.arange(first, first + count))


class IncompleteError(InputError):
    """The content is damaged, or its writer has not finished."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem, "Check that the file is complete and undamaged.")


@dataclass(frozen=True)
class Chunk:
    cells: pl.DataFrame
    lines: pl.Series
    # The rows at these positions as they were delivered. Missing for what is no row, such as a repeated header.
    text: Callable[[pl.Series], pl.Series]
    unreadable: pl.DataFrame = field(default_factory=lambda: NONE_REJECTED)
    # Whether the format says that a column is text, whatever its values look like.
    is_text: Callable[[pl.Series], bool] = lambda cells: False
    # For rows that have no line to be found by: what the source knows those at these positions as.
    key: Callable[[pl.Series], pl.Series] | None = None


@dataclass
class Context:
    """What a row's own text does not show, by the line from which it holds."""

    headers: dict[int, str] = field(default_factory=dict)
    # For each field whose times have no year: how many years have passed since the first row.
    years_passed: dict[str, dict[int, int]] = field(default_factory=dict)
    # The columns that only steered a source's reading, and need no field.
    steering: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        if len(self.headers) < 2 and not self.years_passed and not self.steering:
            return "".join(self.headers.values())
        # No header starts with a line end.
        years = {name: list(passed.items()) for name, passed in self.years_passed.items()}
        return "\n" + json.dumps([list(self.headers.items()), years, *self.steering])

    @classmethod
    def parse(cls, text: str) -> "Context":
        headers, years, *steering = json.loads(text) if text.startswith("\n") else ([(0, text)], {})
        return cls(dict(headers), {name: dict(passed) for name, passed in years.items()}, steering)


class Reader(ABC):
    # Whether cells are text that people type and spreadsheets save, where spaces mean nothing.
    untyped = False
    # Whether values come from a program with their types, so that text is never touched.
    typed = False
    # Whether any number may have been spelled by a person or a spreadsheet.
    only_text = False
    # Whether 1.234 is in doubt even where no number has a decimal comma.
    may_group_by_points = False
    # Whether all rows are there, in the order in which they were written.
    in_order = True
    # Text fields that come as categories, and may stay so all the way to a segment.
    category_fields: Collection[str] = ()
    # Columns with one value for all rows, which count where the rows lack them.
    constants: Mapping[str, str | None] = MappingProxyType({})

    @cached_property
    def context(self) -> Context:
        return Context()

    @property
    def header(self) -> str:
        """What makes the text of rejected rows readable again. It is complete once the rows have been read."""
        return str(self.context)

    @abstractmethod
    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        """May be called again. With `whole`, the lines that were collected before are included."""

    def completed(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        """The chunks with the constants among their cells."""
        for chunk in self.chunks(columns, whole=whole):
            present = set(map(folded, chunk.cells.columns)) if self.constants else ()
            lacking = {
                name: pl.lit(value, pl.String) for name, value in self.constants.items() if folded(name) not in present
            }
            yield replace(chunk, cells=chunk.cells.with_columns(**lacking)) if lacking and chunk.cells.width else chunk
