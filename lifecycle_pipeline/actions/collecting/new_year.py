"""`input.year` across batches: a log that was rotated after New Year would be stored a year early."""

from dataclasses import dataclass

from lifecycle_pipeline.actions.collecting.batch import BatchFilter, ReadAgain
from lifecycle_pipeline.actions.collecting.stored_rows import StoredRows
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.dtypes import time_span
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST, parse_instant
from lifecycle_pipeline.reading.chunk import Reader
from lifecycle_pipeline.reading.typed import Typed


@dataclass
class NewYear(BatchFilter):
    stored: StoredRows
    reader: Reader
    year: int
    has_waiting_batches: bool
    _span: tuple[int, int] = LATEST, EARLIEST

    def sift(self, typed: Typed) -> Typed:
        if typed.rows.height:
            earliest, latest = time_span(typed.rows, self.stored.dataset.time)
            self._span = min(self._span[0], earliest), max(self._span[1], latest)
        return typed

    def finish(self) -> None:
        definition = self.stored.dataset.definition
        zone = definition.input.timezone or definition.timezone
        july, december = (parse_instant(f"{self.year}-{month}-01", zone) for month in ("07", "12"))
        if not self.reader.context.years_passed or self._span[0] >= july or self._span[1] >= december:
            return
        if self.has_waiting_batches:
            raise ReadAgain
        if (self.stored.newest or EARLIEST) >= december:
            raise InputError(
                f"Its times have no year, and may be of {self.year + 1}: rows of December {self.year} are stored.",
                (
                    f"Set input.year to {self.year + 1} or, if they are of {self.year}, choose ",
                    Action(overlap="keep"),
                    ".",
                ),
            )
