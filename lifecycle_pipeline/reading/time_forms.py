"""Whether a column holds times, judged by the same reading that collecting uses."""

import re
from dataclasses import dataclass
from typing import Literal

import polars as pl

from lifecycle_pipeline.reading.cells import tidy_values
from lifecycle_pipeline.reading.names import names_a_time, names_an_id
from lifecycle_pipeline.reading.settling import UNSETTLED
from lifecycle_pipeline.reading.time_patterns import has_time_cell, lacks_year
from lifecycle_pipeline.reading.times import epoch_unit, read_times

_SAMPLE = 1000
_CLOCK = (
    r"^(1899-12-3[01] )?[0-9]{1,2}:[0-9]{1,2}(:[0-9]{1,2}([.,][0-9]+)?)?( ?[AaPp][Mm])?"
    r"(Z| ?[-+][0-9:]{2,5}| [A-Z]{3,4})?$"
)
_BARE_CLOCK = r"^([01][0-9]|2[0-4])([0-5][0-9]){1,2}$"
_BARE_DATE = r"(19|20)[0-9]{6}([0-9]{4}|[0-9]{6})?"
_WITH_A_MONTH_NAME = r"[0-3]?[0-9][-. /]+(de )?[^\W\d_]{3,12}[-. /]+(de )?(19|20)[0-9]{2}\b"
# Versions, serial numbers and sort codes are written so too.
_LIKE_A_CODE = r"(?![0-9]{2}\.[0-9]{2}\.[0-9]{4}$)([0-9 ._]*[0-9]|([0-9]{1,2}[-/]){2}[0-9]{2}|\w+[-/ ][0-9]{1,2})"


@dataclass(frozen=True)
class TimeForm:
    # A clock is a time of day alone. What is unknown looks like times, and cannot be read.
    kind: Literal["date", "datetime", "clock", "unknown"]
    format: str | None = None
    # The share of its values that can be read.
    share: float = 1.0
    # Whether the values show by themselves that they are times.
    is_plain: bool = True

    @property
    def field(self) -> dict[str, str]:
        return {"type": self.kind} | ({"format": self.format} if self.format else {})


def time_form(name: str, text: pl.Series) -> TimeForm | None:
    """A number is a time only if the name says so."""
    present, is_named = text.drop_nulls(), names_a_time(name)
    examples = [each.strip() for each in present.gather_every(len(present) // 9 + 1)]
    is_number = [re.fullmatch(r"[-+]?[0-9]*[.,]?[0-9]*(e[-+]?[0-9]+)?", each, re.IGNORECASE) for each in examples]
    could_be = (
        each
        for each, number in zip(examples, is_number, strict=True)
        if is_named or not number or re.fullmatch(_BARE_DATE, each)
    )
    if not any(re.search("[0-9]", each) and len(each) < 100 for each in could_be):
        return None
    values = tidy_values(present.gather_every(len(present) // _SAMPLE + 1), ()).drop_nulls()
    # Footers and notes have no digits.
    if not len(digits := values.filter(values.str.contains("[0-9]"))):
        return None
    if _most(digits.str.contains(_CLOCK)) or (name.lower() == "time" and digits.str.contains(_BARE_CLOCK).all()):
        return TimeForm("clock", is_plain=":" in digits[0])
    numbers = digits.str.replace(",", ".").cast(pl.Float64, strict=False)
    if are_numbers := _most(numbers.is_not_null()):
        if is_named and (unit := epoch_unit(digits.str.replace(",", "."))):
            return TimeForm("datetime", unit, numbers.count() / len(values), is_plain=False)
        digits = digits.filter(digits.str.contains(f"^{_BARE_DATE}$"))
    readings = read_times(digits, None, _most_read, ())
    read = digits.filter(readings.values.is_not_null())
    if len(read) > max(len(digits), numbers.count()) / 2:
        has_clock = readings.where(lambda pattern: bool(re.search("%[HIs]", pattern))) is not None
        is_plain = not re.fullmatch(_LIKE_A_CODE, read[0]) and (has_clock or readings.where(lacks_year) is None)
        is_plain &= has_clock or not names_an_id(name)
        return TimeForm("datetime" if has_clock else "date", None, len(read) / len(values), is_plain)
    if are_numbers:
        # A spreadsheet's days, or digits in some other order.
        is_time = names_a_time(name, surely=True) and _most(numbers.is_between(30_000, 60_000) | (numbers > 1e7))
    else:
        is_time = _most(pl.Series(list(map(_resembles_a_time, examples)))) or (
            names_a_time(name, surely=True) and _most(digits.str.contains(r"[0-9]{2}\W.*[0-9]{2}"))
        )
    return TimeForm("unknown") if is_time else None


def _resembles_a_time(cell: str) -> bool:
    has_clock = has_time_cell([cell]) and ":" in cell and "day" not in cell.split(":")[0][-8:]
    return len(cell) < 45 and (has_clock or bool(re.match(_WITH_A_MONTH_NAME, cell)))


def _most(holds: pl.Series) -> bool:
    return holds.sum() > len(holds) / 2


def _most_read(patterns: dict[str, str], readings: dict[str, pl.Series]) -> str:
    return max(readings, key=lambda order: readings[order].count(), default=UNSETTLED)
