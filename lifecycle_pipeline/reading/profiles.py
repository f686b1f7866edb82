"""What a column holds, from all of its values, in bounded memory."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from lifecycle_pipeline.model.field import DEFAULT_SCALE, NUMBER_TYPES, FieldType
from lifecycle_pipeline.reading.cells import MISSING_TEXT, tidy_text, tidy_values
from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.reading.numbers import plain_text, without_unit
from lifecycle_pipeline.reading.time_patterns import MOST_SHAPES, patterns_of, shape_of, simplified
from lifecycle_pipeline.reading.times import epoch_unit

_MOST_DISTINCT = 20_000
_CLOCK = r"^(1899-12-3[01] )?[0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.,][0-9]+)?)?( ?[AaPp][Mm])?(Z| ?[-+][0-9:]{2,5})?$"
_CODE_WORDS = (
    "id ids uid gid pid tid sid uuid guid code codes status port zip postcode plz ean sku isbn imei key flag flags "
    "flg version no nr phone vlan"
)
_TIME_WORDS = "time timestamp ts t date datetime epoch at created updated stamp unixtime when"
_PROSE_WORDS = "message msg comment comments description note notes text remark remarks reason error details body"
_CALENDAR_WORDS = "year month day hour minute weekday week quarter"
_ENDS_OF_CODES = re.compile(
    r"(user|host|session|device|customer|order|node|job|sensor)id$|(code|flg|konto|nummer)$"
    r"|(account|card|meter|order|phone|reference|serial)[ _]?number$"
)


def words_of(name: str) -> list[str]:
    return re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)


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

    def add(self, cells: pl.Series, missing: tuple[str, ...]) -> None:
        text = tidy_text(as_text(cells), (*MISSING_TEXT, *missing)).drop_nulls().alias("text")
        if text.is_empty():
            return
        self.dtypes.add(cells.dtype)
        tally = text.value_counts(name="count")
        if len(self.distinct) < _MOST_DISTINCT:
            self.distinct = pl.concat([self.distinct, text.unique(maintain_order=True)]).unique(maintain_order=True)
            self._counted += len(text)
        values = tidy_values(tally["text"], missing)
        if self.unit is None:
            self.unit = _unit_of(values)
        values = without_unit(values, self.unit)
        point = values if cells.dtype.is_numeric() else plain_text(values, ".")
        number = point.fill_null(plain_text(values, ",")) if point.has_nulls() else point
        is_number = number.is_not_null() | values.str.contains(r"(?i)^[-+]?inf(inity)?$")
        kinds = {
            "text": tally["text"].is_not_null(),
            "value": values.is_not_null(),
            "number": is_number,
            "integer": number.cast(pl.Int64, strict=False).is_not_null() & ~values.str.contains(r"[.,][0-9]{0,2}$"),
            "marked": values.str.contains(r"^[-+]?[0-9]{1,3}[.,][0-9]{3}$") & is_number,
            "code": values.str.contains(r"^0[0-9]+$|^[0-9]{19,}$|^\+[0-9]{8,}$"),
            "digits": values.str.contains("[0-9]"),
            "boolean": values.str.contains(r"(?i)^(true|false|yes|no)$"),
            "clock": values.str.contains(_CLOCK),
            "prose": tally["text"].str.contains(r"(\S+\s+){3}\S|^[\[{]"),
        } | _time_kinds(values)
        self.counts.update(
            {kind: int(tally["count"].filter(rows.fill_null(False)).sum()) for kind, rows in kinds.items()}
        )

    def mostly(self, kind: str) -> bool:
        """All values but as many as a batch may have rejected."""
        count, values = self.counts[kind], self.counts["value"]
        return count > values / 2 and values - count <= max(1, values / 100)

    @property
    def placeholders(self) -> list[str]:
        """The few words, such as ? or unavailable, that keep a column of numbers from being one."""
        if self.mostly("number") or self.counts["number"] <= self.counts["value"] / 2 or self.is_named(_CODE_WORDS):
            return []
        words = self.distinct.filter(~self.distinct.str.contains("[0-9]")).to_list()
        return words if len(words) <= 3 and self.counts["digits"] == self.counts["number"] else []

    def is_named(self, words: str) -> bool:
        return bool(found := words_of(self.name)) and found[-1].lower() in words.split()

    @property
    def is_named_as_time(self) -> bool:
        return any(word.lower() in _TIME_WORDS.split() for word in words_of(self.name))

    @property
    def epoch(self) -> str | None:
        return epoch_unit(self.distinct) if self.mostly("number") else None

    @property
    def time_type(self) -> FieldType:
        return "date" if 0 < self.counts["date"] == self.counts["time"] else "datetime"

    @property
    def type(self) -> FieldType:
        if self.dtypes and all(dtype.is_decimal() for dtype in self.dtypes):
            return "decimal"
        if self.mostly("time") and (not self.mostly("number") or self.is_named_as_time):
            return self.time_type
        if self.mostly("boolean") and self.counts["boolean"] == self.counts["value"]:
            return "boolean"
        if not self.mostly("number") or self.counts["code"]:
            return "text"
        whole = self.counts["integer"] == self.counts["number"] and not self.counts["marked"]
        return "integer" if whole and not (self.dtypes & {pl.Float32(), pl.Float64()}) else "float"

    def as_field(self, *, over_time: bool = True) -> tuple[dict[str, Any], str]:
        """Its definition, and a remark if that needs one. `over_time` says that the rows have many different times."""
        kind, distinct = self.type, len(self.distinct)
        unique = over_time and distinct > 100 and distinct > 0.9 * self._counted
        dropped: dict[str, Any] = {"type": "text", "operations": []}
        if not self.counts["value"]:
            return {"type": "text"}, "has no values in this file, so check its type"
        if kind in ("integer", "float") and self.is_named_as_time and self.epoch:
            return {"type": "datetime", "format": self.epoch}, ""
        named_as_code = self.is_named(_CODE_WORDS) or _ENDS_OF_CODES.search(self.name.lower())
        if (named_as_code and self.mostly("integer")) or (kind == "text" and self.mostly("number")):
            code = {"type": "integer" if all(dtype.is_integer() for dtype in self.dtypes) else "text"}
            if unique and distinct > 1000:
                return code | {"operations": []}, "an id of single rows: kept in collected, left out of the children"
            return code | {"operations": ["GROUPBY"]}, "a code, so a key and not a metric"
        if kind == "text":
            named_as_prose = self.is_named(_PROSE_WORDS) and (distinct > 20 or self.counts["prose"])
            if named_as_prose or (
                self.counts["prose"] > self.counts["text"] / 4 and distinct > min(20, self._counted / 2)
            ):
                return dropped, "free text: kept in collected, left out of the children"
            if unique or self.mostly("clock"):
                return dropped, "differs from row to row: kept in collected, left out of the children"
        if kind == "integer" and self.name.lower() in _CALENDAR_WORDS.split():
            return {"type": kind, "operations": []}, "part of a date: kept in collected, left out of the children"
        scale = max((dtype.scale for dtype in self.dtypes if isinstance(dtype, pl.Decimal)), default=DEFAULT_SCALE)
        unit = {"unit": self.unit} if self.unit and kind in NUMBER_TYPES else {}
        return {"type": kind} | ({"scale": min(18, scale)} if kind == "decimal" else {}) | unit, ""


def _unit_of(values: pl.Series) -> str:
    """The sign or short word that stands beside every number, as in $5, 5% and 5 kWh."""
    beside = r"^[-+(]? ?([$€£¥₹]) ?-?[0-9][0-9., ]*\)?$|^-?[0-9][0-9., ]*?(?: ?([%$€£¥₹]|°[CF])| ([A-Za-z/]{1,5}))$"
    if not (first := values.drop_nulls().head(1)).str.contains(beside).any():
        return ""
    unit = first.str.replace(beside, "$1$2$3").item()
    return str(unit) if values.str.contains(unit, literal=True).all() else ""


def _time_kinds(values: pl.Series) -> dict[str, pl.Series]:
    """One example of each shape stands for all."""
    maybe = values.str.contains(
        r"[0-9][-/. 年년]\D{0,10}[0-9]+[-/.,月월 ]|[A-Za-z]{3}[-/. ]*[0-9]{2}|^(19|20)[0-9]{2}[-/]?[01][0-9]"
    )
    if not maybe.any():
        return {}
    candidates = pl.DataFrame({"text": simplified(values)}).with_columns(
        shape=shape_of(pl.when(maybe).then(pl.col("text")))
    )
    examples = (
        candidates.drop_nulls().group_by("shape").agg(pl.col("text").min(), pl.len()).top_k(MOST_SHAPES, by="len")
    )
    shapes = [shape for shape, text, _ in examples.rows() if _is_time(text)]
    is_time = candidates["shape"].is_in(shapes)
    timed = candidates["shape"].str.contains(r"9:99|9T9|9{12}|[-_ ]99?\.99\.99|9 9{6}") & is_time
    return {"time": is_time, "date": is_time & ~timed}


def _is_time(text: str) -> bool:
    example = pl.Series([text])
    patterns = patterns_of(text).values()
    return any(example.str.to_datetime(pattern, strict=False, time_unit="us").count() for pattern in patterns)
