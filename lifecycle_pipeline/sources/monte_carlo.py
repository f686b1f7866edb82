"""Generated rows: so many, those of a period, or on and on as time passes."""

import math
from collections.abc import Iterator
from typing import Annotated, Self, cast

from pydantic import AfterValidator, Field, model_validator

from lifecycle_pipeline.model.base import InvalidAt
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST, parse_instant, to_text
from lifecycle_pipeline.model.periods import DAY, Age
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.sources.base import Delivery, Source, SourceError, Step

_CELLS_PER_BATCH = 6_000_000


def _a_time(text: str) -> str:
    try:
        parse_instant(text)
    except InputError as error:
        raise ValueError(f"{error.problem} {error.advice}") from None
    return text


Time = Annotated[str, AfterValidator(_a_time)]


class MonteCarloSource(Source):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    rows: Annotated[int, Field(ge=1)] | None = None
    start: Time | None = None
    end: Time | None = None
    history: Age = Age(30, "day")
    series: Annotated[int, Field(ge=1, le=1_000_000)] = 10
    step_seconds: Annotated[float, Field(ge=0.001, le=366 * 86_400)] = 60
    gaps: Annotated[float, Field(ge=0, le=0.9)] = 0.01
    late: Annotated[float, Field(ge=0, le=1)] = 0.001

    @model_validator(mode="after")
    def _runs_forward(self) -> Self:
        if self.start and self.end and parse_instant(self.start) >= parse_instant(self.end):
            raise InvalidAt("the end must come after the start", "end")
        return self

    @property
    def identity(self) -> str:
        return f"monte_carlo {self.seed}"

    @property
    def _step(self) -> int:
        return round(self.step_seconds * 1e6)

    def backlog(self, position: Position) -> int:
        start, end, left = self._remaining(position)
        return int(min(left, max(0, -start // self._step - -end // self._step) * self.series))

    def deliveries(self, position: Position) -> Iterator[Delivery | Step]:
        import polars as pl

        from lifecycle_pipeline.sources.generator import Rhythm, generate

        rhythm = Rhythm(self.series, self._step, self.gaps, self.late, self.seed)
        span = max(1, _CELLS_PER_BATCH // len(self._definition.fields) // self.series) * self._step
        while self.backlog(position):
            start, end, left = self._remaining(position)
            # With room for gaps, so that a few rows are not cut from millions.
            until = min(end, start + span, start + 2 * math.ceil(min(left, 1e9) / self.series) * self._step)
            rows = pl.concat(generate(self._definition, start, until, rhythm)).head(int(min(left, 2**31)))
            position = {"next": until, "made": cast(int, position.get("made", 0)) + rows.height}
            source = f"{self.label} from {to_text(start)}"
            yield Delivery(source, rows, f"{self.key} {start}", position) if rows.height else Step(position)

    def _remaining(self, position: Position) -> tuple[int, int, float]:
        """The period still to fill, and the most rows that it may get."""
        zone = self._definition.timezone
        end = parse_instant(self.end, zone) if self.end else self._now
        if self.start:
            start = parse_instant(self.start, zone)
        else:
            needed = self.rows and math.ceil(1.05 * self.rows / self.series / (1 - self.gaps)) * self._step
            # From a midnight, so that a seed gives the same rows all day.
            start = (end // DAY - math.ceil((needed or self.history.length) / DAY)) * DAY
        if start < EARLIEST + 3 * DAY:
            raise SourceError("These rows would start before the year 1100.", "Raise 'series' or lower 'step_seconds'.")
        left = max(0, self.rows - cast(int, position.get("made", 0))) if self.rows else math.inf
        return cast(int, position.get("next", start)), LATEST if self.rows and not self.end else end, left
