"""Which rows a run of a load view is asked to load. Whatever it says, a row that the view has is passed over."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.batch_ranges import NO_LAST_BATCH, BatchTimeRange
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import parse_range

_MOST_PARAMETERS = 100
_LONGEST_PARAMETER = 10_000


@dataclass(frozen=True)
class LoadRequest:
    all_rows: bool = False
    start: date | str | None = None
    end: date | str | None = None
    batch: int | None = None
    parameters: Mapping[str, str] = field(default_factory=dict)
    datasets: tuple[str, ...] | None = None  # by default, all of the view's

    def __post_init__(self) -> None:
        if self.all_rows and (self.start, self.end, self.batch) != (None, None, None):
            raise InputError("A load takes all rows, or a range or a batch, not both.")
        if self.batch is not None and not 0 < self.batch < NO_LAST_BATCH:
            raise InputError(f"{self.batch} is not the number of a batch.", (Action("batches"), " lists them."))
        if len(self.parameters) > _MOST_PARAMETERS:
            raise InputError(f"A run takes at most {_MOST_PARAMETERS} parameters.")
        for name, value in self.parameters.items():
            if not re.fullmatch(r"[\w.-]{1,100}", name):
                raise InputError(
                    f"{name[:100]!r} is not a parameter's name.", "Use up to 100 letters, digits and _ . -"
                )
            if not isinstance(value, str) or len(value) > _LONGEST_PARAMETER or not value.isprintable():
                raise InputError(f"The parameter '{name}' must be one line of up to {_LONGEST_PARAMETER:,} characters.")

    def __str__(self) -> str:
        limits = {"of batch": self.batch, "from": self.start, "before": self.end}
        words = [f"{word} {value}" for word, value in limits.items() if value is not None]
        return " ".join(["rows", *words]) if words else "all rows" if self.all_rows else "new rows"

    def rows(self, zone: str) -> BatchTimeRange:
        return BatchTimeRange(self.batch or 1, self.batch or NO_LAST_BATCH, *parse_range(self.start, self.end, zone))
