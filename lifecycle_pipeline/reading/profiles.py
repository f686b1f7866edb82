"""What a column holds, from all of its values, in bounded memory."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import polars as pl

from lifecycle_pipeline.model.field import DECIMAL_DIGITS, GROUPBY, TIME_TYPES
from lifecycle_pipeline.reading import names
from lifecycle_pipeline.reading.cells import tidy_text, tidy_values
from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.reading.numbers import plain_text, without_unit
from lifecycle_pipeline.reading.time_forms import time_form

_MOST_DISTINCT = 20_000
_SAMPLE = 2000
_PLACEHOLDER = r"(?i)^(\W+|unavailable|unknown|undefined|missing|no ?data|err(or)?)$"


class Role(Enum):
    """What a column is for, by its own name and values. The rows of one time may still show that it is a key."""

    TIME = auto()
    KEY = auto()
    ID = auto()
    QUOTED = auto()
    EMPTY = auto()
    MEASURE = auto()
    # These stay in collected only.
    PROSE = auto()
    OF_ONE_ROW = auto()
    PART_OF_DATE = auto()


@dataclass
class Profile:
    name: str
    # Counts of values, by what they can be read as.
    counts: Counter[str] = field(default_factory=Counter)
    dtypes: set[pl.DataType] = field(default_factory=set)
    distinct: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))
    # The values among which the distinct ones were counted.
    _counted: int = 0
    unit: str | None = None
    # Its words such as NA, which mean no value unless it is text.
    blanks: set[str] = field(default_factory=set)
    # Whether the format says so, as JSON does by quotes.
    is_text: bool = False

    def add(self, cells: pl.Series, missing: tuple[str, ...]) -> None:
        text = tidy_text(as_text(cells), ("", *missing)).drop_nulls().alias("text")
        self.counts["empty"] += len(cells) - len(text)
        if text.is_empty():
            return
        self.dtypes.add(cells.dtype)
        tally = text.value_counts(name="count")
        if len(self.distinct) < _MOST_DISTINCT:
            self.distinct = pl.concat([self.distinct, text.unique(maintain_order=True)]).unique(maintain_order=True)
            self._counted += len(text)
        values = tidy_values(tally["text"], missing)
        self.blanks.update(tally["text"].filter(values.is_null()))
        if self.unit is None:
            self.unit = _unit_of(values)
        values = without_unit(values, self.unit)
        point = values if cells.dtype.is_numeric() else plain_text(values, ".")
        number, value = pl.lit(point.fill_null(plain_text(values, ",")) if point.has_nulls() else point), pl.lit(values)
        is_number = number.is_not_null() | value.str.contains(r"(?i)^[-+]?inf(inity)?$")
        has_fraction = value.str.contains(r"[.,][0-9]{0,2}$|^[-+]?[0-9]{1,3}[.,][0-9]{3}$")
        kinds = {
            "value": value.is_not_null(),
            "number": is_number,
            "whole": number.str.contains(rf"^[-+]?[0-9]{{1,{DECIMAL_DIGITS}}}$") & ~has_fraction,
            "integer": number.cast(pl.Int64, strict=False).is_not_null(),
            "code": value.str.contains(rf"^0[0-9]+$|^[0-9]{{{DECIMAL_DIGITS + 1},}}$|^\+[0-9]{{8,}}$"),
            "digits": value.str.contains("[0-9]"),
            "boolean": value.str.contains(r"(?i)^(true|false|yes|no)$"),
            "prose": value.str.contains(r"(\S+\s+){3}\S|^[\[{]"),
        }
        counts = tally.select(**{kind: pl.col("count").filter(rows).sum() for kind, rows in kinds.items()})
        self.counts.update(counts.row(0, named=True))

    def telling(self, cells: pl.Series) -> pl.Series:
        """A sample, and values that would change the column's type."""
        present = cells.alias("cell").drop_nulls()
        sample = present.gather_every(len(present) // _SAMPLE + 1)
        if cells.dtype.is_numeric():
            return pl.concat([sample, present.top_k(1)])
        if cells.dtype != pl.String or not self.mostly("number"):
            return sample
        plain = present.cast(pl.Int64 if self.is_whole else pl.Float64, strict=False)
        return pl.concat(
            [sample, present.filter(plain.is_null() | present.str.contains(r"^0[0-9]")).unique().head(_SAMPLE)]
        )

    def mostly(self, kind: str) -> bool:
        """All values but as many as a batch may have rejected."""
        count, values = self.counts[kind], self.counts["value"]
        return count > values / 2 and values - count <= max(1, values / 100)

    @property
    def placeholders(self) -> list[str]:
        """The few words, such as unavailable, that stand among its numbers. A rare one may be a slip of the pen."""
        if not self.counts["value"] / 2 < self.counts["number"] == self.counts["digits"] or names.names_an_id(
            self.name
        ):
            return []
        words = self.distinct.filter(~self.distinct.str.contains("[0-9]") & ~self.distinct.is_in(list(self.blanks)))
        # Among a few whole numbers, a word may name a series as they do, like the processor "all".
        may_be_codes = not self._is_measured and len(self.distinct) <= max(20, self._counted / 4)
        words = words.filter(words.str.contains(_PLACEHOLDER)) if self.mostly("number") or may_be_codes else words
        return words.to_list() if len(words) <= 3 else []

    @property
    def _is_measured(self) -> bool:
        return self.counts["whole"] < self.counts["number"] / 2 or names.ends_in(self.name, names.MEASURE)

    @property
    def words_among_measurements(self) -> list[str]:
        """Too many to reject, such as a historian's "I/O Timeout" or a laboratory's "<0.5"."""
        if self.mostly("number") or self.counts["number"] < 0.75 * self.counts["value"] or not self._is_measured:
            return []
        values = tidy_values(self.distinct, ())
        is_word = values.is_not_null() & plain_text(values, ".").is_null() & plain_text(values, ",").is_null()
        return [] if names.ends_in(self.name, names.DOTTED) else self.distinct.filter(is_word).to_list()

    @property
    def is_whole(self) -> bool:
        return self.mostly("number") and self.counts["whole"] == self.counts["number"]

    @property
    def is_count_from_one(self) -> bool:
        """Or from 0, as things are numbered."""
        numbers = set(self.distinct.head(1000).cast(pl.Int64, strict=False))
        return len(numbers) > 2 and numbers in ({*range(len(numbers))}, {*range(1, len(numbers) + 1)})

    @property
    def number_type(self) -> dict[str, Any]:
        if scales := [dtype.scale for dtype in self.dtypes if isinstance(dtype, pl.Decimal)]:
            return {"type": "decimal", "scale": min(18, max(scales))}
        if not self.is_whole or any(dtype.is_float() for dtype in self.dtypes):
            return {"type": "float"}
        return (
            {"type": "integer"} if self.counts["integer"] == self.counts["whole"] else {"type": "decimal", "scale": 0}
        )

    def as_field(self) -> tuple[dict[str, Any], Role]:
        """A column is a key unless it is plainly something else."""
        name, distinct, text = self.name, len(self.distinct), {"type": "text"}
        if not self.counts["value"]:
            is_number = names.ends_in(name, names.MEASURE) or any("nan" in each.lower() for each in self.blanks)
            return {"type": "float"} if is_number else text, Role.EMPTY
        form = time_form(name, self.distinct)
        if (
            form
            and form.kind in TIME_TYPES
            and form.share >= 0.99
            and (form.is_plain or names.names_a_time(name, surely=True))
        ):
            return dict(form.field), Role.TIME
        if self.counts["boolean"] == self.counts["value"] and not self.is_text:
            return {"type": "boolean"}, Role.KEY
        is_unique = distinct > 100 and distinct > 0.9 * self._counted
        if not self.mostly("number"):
            is_prose = self.counts["prose"] > self._counted / 4 and distinct > max(2, self._counted / 5)
            is_json = self.distinct.str.contains(r'^\[?\{"').any()
            if is_prose or is_json or (names.ends_in(name, names.PROSE) and (distinct > 20 or self.counts["prose"])):
                return text | {"operations": []}, Role.PROSE
            if is_unique or (form and form.kind == "clock"):
                return text | {"operations": []}, Role.OF_ONE_ROW
            return text, Role.KEY
        is_id, is_dotted = names.names_an_id(name), names.ends_in(name, names.DOTTED)
        if self.counts["code"] or (is_id and self.is_whole) or (is_dotted and (is_id or distinct <= self._counted / 2)):
            code = self.number_type if all(dtype.is_integer() for dtype in self.dtypes) else text
            is_unique = is_unique and distinct > 1000
            return code | {"operations": [] if is_unique else [GROUPBY]}, Role.OF_ONE_ROW if is_unique else Role.ID
        if self.is_text:
            return text, Role.QUOTED
        if self.is_whole and name.lower() in names.CALENDAR.split():
            return {"type": "integer", "operations": []}, Role.PART_OF_DATE
        if self.is_whole and name.lower() in names.ROW_NUMBER.split() and distinct == self._counted:
            return self.number_type | {"operations": []}, Role.OF_ONE_ROW
        if self.is_whole and names.names_a_series(name) and distinct <= max(20, self._counted / 4):
            return self.as_key(self.number_type), Role.ID
        return self.number_type | ({"unit": self.unit} if self.unit else {}), Role.MEASURE

    def as_key(self, field: dict[str, Any]) -> dict[str, Any]:
        """A workbook has only floats."""
        is_integer = field["type"] == "float" and self.is_whole and self.counts["integer"] == self.counts["whole"]
        return field | {"type": "integer" if is_integer else field["type"], "operations": [GROUPBY]}


def _unit_of(values: pl.Series) -> str:
    """The sign or short word that stands beside every number, as in $5, 5% and 5 kWh."""
    beside = r"^[-+(]? ?([$€£¥₹]) ?-?[0-9][0-9., ]*\)?$|^-?[0-9][0-9., ]*?(?: ?([%$€£¥₹]|°[CF])| ([A-Za-z/]{1,5}))$"
    if not (first := values.drop_nulls().head(1)).str.contains(beside).any():
        return ""
    unit = first.str.replace(beside, "$1$2$3").item()
    return str(unit) if values.str.contains(unit, literal=True).all() else ""
