"""An entry of `keep_raw`: which raw rows are copied before they leave collected, where to, and for how long."""

from typing import Annotated, Self

import pydantic
from pydantic import model_validator

from lifecycle_pipeline.model.base import Frozen, InvalidAt
from lifecycle_pipeline.model.calendar import before
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.periods import Age

MAX_ENTRIES = 100


def kept_name(entry: str) -> str:
    """As users' SQL, `status` and the asset graph know it."""
    return f"kept_{entry}"


def is_kept(table_name: str) -> bool:
    return table_name.startswith(kept_name(""))


class KeepRaw(Frozen):
    description: str = ""
    where: str | None = None
    age: Annotated[Age | None, pydantic.Field(alias="for")] = None
    hold: bool = False
    to: Annotated[str | None, pydantic.Field(min_length=1)] = None

    @model_validator(mode="after")
    def _has_one_fate(self) -> Self:
        if self.hold and self.age:
            raise InvalidAt("a hold lasts until it is taken out of the definition: leave 'for' out", "for")
        if self.to and self.age:
            raise InvalidAt("exported files never expire: leave 'for' out, and set an expiry where they lie", "for")
        if self.to and self.hold:
            raise InvalidAt("held rows stay in the store: to export them too, add a second entry", "to")
        if self.age and self.age.count == 0:
            raise InvalidAt("an age must be more than zero", "for")
        return self

    def cutoff(self, now: int, zone: str) -> int:
        """It keeps no row from before this time."""
        return max(EARLIEST, before(now, self.age, zone)) if self.age else EARLIEST

    def __str__(self) -> str:
        rows = f"rows where {self.where}" if self.where else "all rows"
        fate = f"exported to {self.to}" if self.to else "held" if self.hold else f"kept for {self.age or 'good'}"
        return f"{rows}, {fate}"
