"""How delivered rows are read."""

import codecs
import math
import re
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, model_validator

from lifecycle_pipeline.model.base import Frozen, InvalidAt
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import ZoneName, parse_instant
from lifecycle_pipeline.model.periods import Age

# Microseconds in a unit.
EPOCHS = {"epoch_s": 1e6, "epoch_ms": 1e3, "epoch_us": 1.0, "epoch_ns": 1e-3}
SPREADSHEET_DAYS = "spreadsheet_days"
MOST_FOOTER_ROWS = 50


def _delimiter(written: str) -> str:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(written, written)
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n' or delimiter.isalnum():
        raise ValueError("a delimiter is one ASCII sign, 'tab' or 'space'; for anything else use 'parser'")
    return delimiter


def _encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except (LookupError, ValueError):
        raise ValueError(f"'{name}' is not an encoding; examples are utf-8, utf-16, cp1252 and shift_jis") from None


def _share(written: Any) -> Any:
    if isinstance(written, str) and (percent := re.fullmatch(r"([0-9]+\.?[0-9]*) ?%", written)):
        written = float(percent[1]) / 100
    elif isinstance(written, bool) or not isinstance(written, int | float):
        written = -1
    if not 0 <= written <= 1:
        raise ValueError("give the share of a batch's rows, such as 5% or 0.05")
    return written


def _listed(written: Any) -> Any:
    return [written] if isinstance(written, str | int | float) else written


def _format(pattern: str) -> str:
    if pattern in (*EPOCHS, SPREADSHEET_DAYS):
        return pattern
    codes = set(re.findall(r"%[-.:#0-9]*(.?)", pattern))
    has_date = codes & set("YyFDs+") or (codes & set("mbBh") and codes & set("de"))
    if not has_date or not codes <= set("YymdejbBhaAHIklMSfpPzZFTRDs+%"):
        named = ", ".join((*EPOCHS, SPREADSHEET_DAYS))
        raise ValueError(f"'{pattern}' is not a strptime pattern with a date, such as %d/%m/%Y %H:%M, nor {named}")
    if ("M" in codes and not codes & set("HIkl")) or ("S" in codes and "M" not in codes):
        raise ValueError("minutes (%M) need hours (%H), and seconds need minutes; the month is %m")
    if codes & set("Il") and not codes & set("pP"):
        raise ValueError("a 12-hour clock (%I) needs AM or PM (%p); %H is the 24-hour clock")
    return pattern


def interval_length(written: str) -> tuple[int, int]:
    """In months, or else in microseconds."""
    if seconds := re.fullmatch(r"([0-9]{1,9}) ?(s|secs?|seconds?)", written.strip().lower()):
        return 0, int(seconds[1]) * 1_000_000
    age = Age.parse(written)
    return age.months, 0 if age.months else age.length


def _interval(written: str) -> str:
    if not any(interval_length(written)):
        raise ValueError("an interval must be more than zero")
    return written


def _parser(parser: Any) -> Any:
    if isinstance(parser, dict):
        for name, columns in parser.items():
            ends = re.fullmatch(r"([1-9][0-9]{0,5})(?:-([0-9]{1,6})?)?", str(columns))
            if not ends or int(ends[2] or ends[1]) < int(ends[1]):
                raise InvalidAt("give the first and last character, counted from 1, such as 1-19 or 20-", name)
    elif not isinstance(parser, str):
        raise ValueError("give a regular expression, positions by column such as {host: 1-8}, or a plug-in's name")
    elif not is_plug_in(parser):
        import polars as pl

        try:
            groups = pl.Series([""]).str.extract_groups(parser).struct.fields
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise ValueError(f"this is not a regular expression: {str(error).splitlines()[-1]}") from None
        if all(group.isdigit() for group in groups):
            raise ValueError("the regular expression needs named groups, such as (?P<host>\\S+)")
    return parser


def is_plug_in(parser: str) -> bool:
    return bool(re.fullmatch(r"[\w.-]+", parser))


Overlap = Literal["refuse", "skip", "replace", "keep"]
Texts = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class InputOptions(Frozen):
    timezone: ZoneName | None = None
    repeated_hour: Literal["in_order", "earlier", "later"] | None = None
    year: Annotated[int, pydantic.Field(ge=1100, le=2999)] | None = None
    time_marks: Literal["start", "end"] = "start"
    interval: Annotated[str, AfterValidator(_interval)] | None = None
    # If it is not given, agents' new tags and fields are added, and all others refused.
    unknown_fields: Literal["refuse", "ignore", "add"] | None = None
    rows: Literal["samples", "events"] = "samples"
    overlap: Overlap = "refuse"
    where: str | None = None
    max_rejected: Annotated[float, BeforeValidator(_share)] = 0.01
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    quote: Literal['"', "none"] | None = None
    decimal: Literal[".", ","] | None = None
    thousands: Literal[".", ",", " ", "'"] | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    sheet: str | None = None
    table: Annotated[int, pydantic.Field(ge=1)] | None = None
    columns: Texts = ()
    unit_rows: Annotated[int, pydantic.Field(ge=0, le=20)] = 0
    footer_rows: Annotated[int, pydantic.Field(ge=0, le=MOST_FOOTER_ROWS)] = 0
    skip: Texts = ()
    missing: Texts = ()
    missing_cells: Texts = ()
    parser: Annotated[str | dict[str, str] | None, BeforeValidator(_parser)] = None
    metric_column: str | None = None
    value_column: str = "VALUE"

    @model_validator(mode="after")
    def _marks_differ(self) -> Self:
        if self.decimal and self.decimal == self.thousands:
            raise InvalidAt("the decimal mark and the thousands mark must differ", "thousands")
        return self

    @model_validator(mode="after")
    def _ends_have_an_interval(self) -> Self:
        if self.time_marks == "end" and not self.interval:
            raise InvalidAt("times that end their interval need input.interval, such as '1 hour'", "time_marks")
        return self

    def are_too_many(self, unreadable: int, rows: int) -> bool:
        return unreadable > max(1, round(self.max_rejected * rows, 6))

    @property
    def decimal_mark(self) -> str | None:
        return self.decimal or {".": ",", ",": "."}.get(self.thousands or "")


class FieldInput(Frozen):
    """The keys of a field that only reading looks at."""

    expression: str | None = None
    source: Annotated[str | tuple[str, ...] | None, pydantic.Field(alias="from")] = None
    format: Annotated[str, AfterValidator(_format)] | None = None
    min: int | float | str | None = None
    max: int | float | str | None = None
    allowed: tuple[str | bool | int | float, ...] | None = None

    @model_validator(mode="after")
    def _suits_type(self) -> Self:
        kind = getattr(self, "type", "text")
        if self.format and kind not in ("date", "datetime"):
            raise InvalidAt("only a date or datetime field has a format", "format")
        if self.expression is not None and (self.source or self.format):
            raise InvalidAt("a derived field is not read from a column: leave 'from' and 'format' out", "expression")
        if self.source in ("", ()):
            raise InvalidAt("name at least one column", "from")
        for key, values in {"min": [self.min], "max": [self.max], "allowed": self.allowed or ()}.items():
            for value in values:
                if value is not None and not _is_value_of(kind, str(value)):
                    raise InvalidAt(f"'{value}' is not a value of the type {kind}", key)
        return self


def _is_value_of(kind: str, text: str) -> bool:
    try:
        if kind in ("date", "datetime"):
            parse_instant(text)
        elif kind != "text":
            return text.lower() in ("true", "false") if kind == "boolean" else math.isfinite(float(text))
    except (ValueError, InputError):
        return False
    return True
