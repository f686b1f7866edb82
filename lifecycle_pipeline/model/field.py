"""A field of a dataset, and the operations that summarise it."""

from typing import Annotated, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, model_validator

from lifecycle_pipeline.model.base import InvalidAt
from lifecycle_pipeline.model.errors import suggest
from lifecycle_pipeline.model.input import FieldInput
from lifecycle_pipeline.model.periods import Age
from lifecycle_pipeline.model.strategy import MAX_RULES

FieldType = Literal["text", "integer", "float", "decimal", "boolean", "date", "datetime"]
NUMBER_TYPES = ("integer", "float", "decimal")
TIME_TYPES = ("date", "datetime")

GROUPBY = "GROUPBY"
QUANTILES = {"MEDIAN": (1, 2), "P99_9": (999, 1000)} | {f"P{n}": (n, 100) for n in range(1, 100)}
_FOR_ANY_TYPE = (GROUPBY, "MIN", "MAX", "COUNT", "FIRST", "LAST", "DISTINCT")
_FOR_BOOLEANS = (*_FOR_ANY_TYPE, "SUM", "AVG", "WAVG", "INTEGRAL", "TAVG")
COUNTER_OPERATIONS = ("INCREASE", "RATE")
OPERATIONS = (*_FOR_BOOLEANS, *COUNTER_OPERATIONS, "STDDEV", "VARIANCE", *QUANTILES)
# These follow each series from one value to the next.
STEP_OPERATIONS = (*COUNTER_OPERATIONS, "INTEGRAL", "TAVG")
_SETTINGS_OF = {"max_gap": STEP_OPERATIONS, "reset_below": COUNTER_OPERATIONS, "interpolate": ("INTEGRAL", "TAVG")}

# A decimal holds 28 digits, which leaves 10 of the 38 that are stored for sums to grow into.
DECIMAL_DIGITS = 28
DEFAULT_SCALE = 9


def _known_operation(name: str) -> str:
    operation = name.upper().replace(".", "_")
    if operation not in OPERATIONS:
        # By its letters, the nearest to 'mean' is MEDIAN.
        hint = suggest("AVG" if operation in ("MEAN", "AVERAGE") else name, OPERATIONS)
        raise ValueError(f"'{name}' is not an operation. {hint}")
    return operation


def _share(written: object) -> object:
    try:
        share = float(written[:-1]) / 100 if isinstance(written, str) and written.endswith("%") else float(str(written))
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise ValueError(f"'{written}' is not a share from 0% to 100%, such as 90% or 0.9")
    return share


class Field(FieldInput):
    type: FieldType
    description: str = ""
    unit: str = ""
    operations: tuple[Annotated[str, AfterValidator(_known_operation)], ...] | None = None
    drop_at_rule: Annotated[int, pydantic.Field(ge=1, le=MAX_RULES)] | None = None
    renamed_from: str | None = None
    scale: Annotated[int, pydantic.Field(ge=0, le=18)] = DEFAULT_SCALE
    max_gap: Age = Age(31, "day")
    reset_below: Annotated[float, BeforeValidator(_share)] = 0.9
    interpolate: Literal["hold", "linear"] = "hold"

    @model_validator(mode="after")
    def _operations_suit_type(self) -> Self:
        other = _FOR_BOOLEANS if self.type == "boolean" else _FOR_ANY_TYPE
        allowed = OPERATIONS if self.type in NUMBER_TYPES else other
        for index, operation in enumerate(listed := self.operations or ()):
            if operation not in allowed:
                raise InvalidAt(f"{operation} needs a number, and this field is {self.type}", "operations", index)
            if operation in listed[:index]:
                raise InvalidAt(f"{operation} is listed twice", "operations", index)
        if self.scale != DEFAULT_SCALE and self.type != "decimal":
            raise InvalidAt("only a decimal field has a scale", "scale")
        return self

    @model_validator(mode="after")
    def _settings_suit_operations(self) -> Self:
        for key, operations in _SETTINGS_OF.items():
            if getattr(self, key) != Field.model_fields[key].default and not {*operations} & {*(self.operations or ())}:
                raise InvalidAt(f"'{key}' is only for {', '.join(operations)}, and this field has none of them", key)
        if self.max_gap.count == 0:
            raise InvalidAt("a gap must be more than zero", "max_gap")
        if self.interpolate == "linear" and self.type == "boolean":
            raise InvalidAt("a boolean holds until its next value, and has no straight line", "interpolate")
        if self.has_steps and GROUPBY in (self.operations or ()):
            raise InvalidAt("a key never changes within its series, so it has no steps to count", "operations")
        return self

    @property
    def has_steps(self) -> bool:
        return any(operation in STEP_OPERATIONS for operation in self.operations or ())

    @property
    def default_operation(self) -> str:
        return "AVG" if self.type in NUMBER_TYPES else "MAX" if self.type in TIME_TYPES else GROUPBY
