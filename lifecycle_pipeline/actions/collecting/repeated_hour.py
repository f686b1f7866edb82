"""`repeated_hour: in_order` across batches: one that starts inside the hour cannot show which pass it is of."""

from dataclasses import dataclass, field

import polars as pl

from lifecycle_pipeline.actions.collecting.batch import BatchFilter, ReadAgain
from lifecycle_pipeline.actions.collecting.delivered import Delivered
from lifecycle_pipeline.actions.collecting.stored_rows import StoredRows
from lifecycle_pipeline.model.calendar import clock_changes, offset_at
from lifecycle_pipeline.model.dtypes import instants, time_span
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.periods import DAY
from lifecycle_pipeline.reading.conversion import Conversion
from lifecycle_pipeline.reading.typed import Typed

_AMBIGUOUS = "its time is in the repeated hour, whose first pass is stored already"


@dataclass
class RepeatedHour(BatchFilter):
    """Such rows are placed in the first pass. That is a guess if their series has rows there from then on."""

    stored: StoredRows
    zone: str
    is_tolerant: bool
    has_waiting_batches: bool
    _conversion: Conversion | None = None
    _shown: set[int] = field(default_factory=set)  # the clock changes whose passes the batch tells apart
    _guessed: dict[int, int] = field(default_factory=dict)  # by clock change, a line

    def start(self, conversion: Conversion) -> None:
        self._conversion = conversion

    def sift(self, typed: Typed) -> Typed:
        dataset, time = self.stored.dataset, instants(self.stored.dataset.time)
        earliest, latest = time_span(typed.rows, dataset.time)
        has_local_times = self._conversion and self._conversion.local_times.were_seen
        for change in clock_changes(self.zone, earliest - DAY, latest + DAY) if has_local_times else ():
            if (hour := offset_at(self.zone, change - 1) - offset_at(self.zone, change)) <= 0:
                continue
            is_first = time.is_between(change - hour, change - 1)
            if typed.rows.select((time.is_between(change - DAY, change + hour - 1) & ~is_first).any()).item():
                self._shown.add(change)
            if change not in self._shown and (guessed := self._meeting_stored(typed, is_first, change)).any():
                if self.is_tolerant:
                    return typed.rejecting(guessed, _AMBIGUOUS)
                self._guessed.setdefault(change, typed.lines.filter(guessed)[0])
        return typed

    def _meeting_stored(self, typed: Typed, is_first: pl.Expr, change: int) -> pl.Series:
        dataset, time = self.stored.dataset, instants(self.stored.dataset.time)
        guessed, rows = pl.repeat(False, typed.rows.height, eager=True), typed.rows.with_row_index().filter(is_first)
        if rows.height and self.has_waiting_batches:
            raise ReadAgain
        keys = [
            key.id
            for key in (dataset.identity if dataset.definition.keys else Delivered(dataset, rows).keys)
            if key.id in rows
        ]
        own = rows.select("index", *keys, own=time, series=0).cast({pl.Categorical: pl.String})
        # Events of one instant may well come apart.
        shares_instants = dataset.definition.input.rows == "events" and not dataset.definition.keys
        for segment in self.stored.segments(time_span(rows, dataset.time)[0], change - 1) if rows.height else ():
            held = self.stored.rows(segment).filter(is_first).group_by(*keys, series=pl.lit(0)).agg(last=time.max())
            met = own.join(held, on=[*keys, "series"], nulls_equal=True).filter(
                pl.col("own") + shares_instants <= pl.col("last")
            )
            guessed.scatter(met["index"].sort(), True)
        return guessed

    def finish(self) -> None:
        for change in sorted(self._guessed.keys() - self._shown):
            raise InputError(
                f"The time on line {self._guessed[change]:,} is ambiguous: it is in the hour that the clocks of "
                f"{self.zone} repeat from {to_text(change)}, and rows of its first pass are stored already.",
                "For this batch, set input.repeated_hour to later if it is of the second pass, or else to earlier.",
            )
