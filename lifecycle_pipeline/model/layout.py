"""What one row of a child, a history table or a query holds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from lifecycle_pipeline.model.calendar import Calendar
from lifecycle_pipeline.model.field import DEFAULT_SCALE, FieldType
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.periods import Grain

ROWS = "_rows"
GRAIN = "_grain"
# In microseconds from the start of the bucket.
SPAN_START, SPAN_END = "_span_start", "_span_end"
Resolution = Grain | Literal["raw", "all"]


@dataclass(frozen=True)
class Column:
    """A field under its permanent id (`f1`). Users' names appear only in reading and in results."""

    id: str
    name: str
    type: FieldType
    scale: int = DEFAULT_SCALE

    @property
    def number(self) -> int:
        return int(self.id[1:])


# In a keyed dataset's segments: the digits after the time's microseconds, which tell records apart too.
NANOSECONDS = Column("_nanoseconds", "_nanoseconds", "integer")


@dataclass(frozen=True)
class StepRules:
    """How a field's steps count, from one of its values to the next."""

    max_gap: int  # microseconds
    reset_below: float
    is_linear: bool


@dataclass(frozen=True)
class Result:
    name: str
    column: Column
    operation: str
    steps: StepRules | None = None  # for an operation that is made of them


@dataclass(frozen=True)
class Layout:
    grain: Resolution  # raw: each instant is a bucket; all: one total
    zone: str
    time: Column
    keys: tuple[Column, ...]
    results: tuple[Result, ...]
    weight: Column | None
    # Tells a field that was added later (old rows have no value) from one that was dropped (their values are lost).
    newest_field: int
    # Children split a week at a month's end, so that months stay exact.
    whole_weeks: bool = False
    # Tables keep each summary's first and last raw time, which tell a late row from one that it may hold already.
    has_span: bool = False

    def __hash__(self) -> int:
        # Layouts key caches on hot paths, and may have thousands of results.
        return hash((self.grain, self.keys, len(self.results)))

    @property
    def group_ids(self) -> list[str]:
        return [self.time.id, *(key.id for key in self.keys)]

    @cached_property
    def step_results(self) -> tuple[Result, ...]:
        return tuple(result for result in self.results if result.steps)

    @cached_property
    def longest_step(self) -> int:
        return max((result.steps.max_gap for result in self.results if result.steps), default=0)

    @property
    def has_steps(self) -> bool:
        return self.longest_step > 0

    @cached_property
    def without_steps(self) -> "Layout":
        return replace(self, results=tuple(result for result in self.results if not result.steps))

    def has_keys(self, columns: Iterable[Column]) -> bool:
        return {column.id for column in columns} <= {key.id for key in self.keys}

    @cached_property
    def inputs(self) -> list[Column]:
        """The columns of raw rows that this layout reads."""
        weighted = self.weight and any(result.operation == "WAVG" for result in self.results)
        weight = [self.weight] if self.weight and weighted else []
        return list(dict.fromkeys([self.time, *self.keys, *(result.column for result in self.results), *weight]))


@dataclass(frozen=True)
class Table:
    """A child, an archive or one scope of a history."""

    name: str
    layout: Layout

    @property
    def grain(self) -> Grain:
        assert isinstance(self.layout.grain, Grain)
        return self.layout.grain

    @property
    def calendar(self) -> Calendar:
        return Calendar(self.grain, self.layout.zone)

    def bucket_at(self, instant: int) -> tuple[int, int]:
        """Its start and end."""
        split = self.grain.unit == "week" and not self.layout.whole_weeks
        calendars = [self.calendar, *[Calendar(Grain(1, "month"), self.layout.zone)] * split]
        return max(each.start(instant) for each in calendars), min(each.end(instant) for each in calendars)

    def ceiling(self, instant: int) -> int:
        """The first start of a bucket from then on."""
        return self.calendar.ceiling(instant) if EARLIEST < instant < LATEST else instant

    def end_of(self, held: Holding | None) -> int:
        """Where the last bucket that it holds ends."""
        return EARLIEST if held is None or held.latest is None else self.calendar.end(held.latest)
