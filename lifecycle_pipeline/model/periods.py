"""Ages ("7 days") and grains ("1 hour")."""

import re
from dataclasses import dataclass
from typing import Any, Self

from pydantic_core import core_schema

from lifecycle_pipeline.model.errors import suggest

MINUTE = 60_000_000
HOUR = 60 * MINUTE
DAY = 24 * HOUR
_MEAN_MONTH = 2_629_746_000_000
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_MICROSECONDS = {"minute": MINUTE, "hour": HOUR, "day": DAY, "week": 7 * DAY} | {
    unit: months * _MEAN_MONTH for unit, months in _MONTHS.items()
}
_SPELLINGS = {"min": "minute", "h": "hour", "d": "day", "w": "week", "mo": "month", "y": "year"}
_ADVERBS = {"hourly": "hour", "daily": "day", "weekly": "week", "monthly": "month", "yearly": "year"}
MAX_AGE_YEARS = 1000


@dataclass(frozen=True)
class Period:
    count: int
    unit: str

    @classmethod
    def parse(cls, value: object) -> Self:
        if isinstance(value, cls):
            return value
        text = str(value).strip().lower()
        match = re.fullmatch(r"([0-9]{1,12})?\s*([a-z]+)", _ADVERBS.get(text, text))
        if not match:
            raise ValueError(f"'{value}' is not a whole number and a unit, such as '7 days'")
        count, word = int(match[1] or 1), match[2]
        if word == "m":
            raise ValueError(f"'{value}' is ambiguous: write '{count} minutes' or '{count} months'")
        unit = _SPELLINGS.get(word, word.removesuffix("s"))
        if unit not in _MICROSECONDS:
            raise ValueError(f"'{value}' has an unknown unit. {suggest(word, _MICROSECONDS)}")
        return cls(count, unit)

    @property
    def length(self) -> int:
        """In microseconds; for months and longer, the mean."""
        return self.count * _MICROSECONDS[self.unit]

    @property
    def months(self) -> int:
        """0 for units below a month."""
        return self.count * _MONTHS.get(self.unit, 0)

    def __str__(self) -> str:
        return f"{self.count} {self.unit}{'' if self.count == 1 else 's'}"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            cls.parse,
            json_schema_input_schema=core_schema.str_schema(),
            serialization=core_schema.to_string_ser_schema(when_used="always"),
        )


@dataclass(frozen=True)
class Age(Period):
    def __post_init__(self) -> None:
        if self.length > MAX_AGE_YEARS * _MICROSECONDS["year"]:
            raise ValueError(f"'{self}' is longer than the limit of {MAX_AGE_YEARS} years")


_GRAIN_COUNTS = {"minute": (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30), "hour": (1, 2, 3, 4, 6, 8, 12)}
ALL_GRAINS = [Period(count, unit) for unit in _MICROSECONDS for count in _GRAIN_COUNTS.get(unit, (1,))]


@dataclass(frozen=True)
class Grain(Period):
    def __post_init__(self) -> None:
        nearest = min(ALL_GRAINS, key=lambda grain: abs(grain.length - self.length))
        if nearest.length != self.length:
            raise ValueError(
                f"'{self}' is not a grain: use minutes that divide an hour, hours that divide a day, or 1 day, "
                f"week, month, quarter or year. The nearest is '{nearest}'"
            )
        # '60 minutes' and '1 hour' must compare equal.
        object.__setattr__(self, "count", nearest.count)
        object.__setattr__(self, "unit", nearest.unit)

    def fits_in(self, coarser: "Grain") -> bool:
        """Whether every stored bucket of this grain lies within one bucket of the other."""
        if self.length > coarser.length:
            return False
        return coarser.length >= DAY or coarser.length % self.length == 0
