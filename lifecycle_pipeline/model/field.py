"""A field of a dataset, and the operations that summarise it."""

from typing import Annotated, Literal, Self

import pydantic
from pydantic import AfterValidator, model_validator

from lifecycle_pipeline.model.base import InvalidAt
from lifecycle_pipeline.model.errors import suggest
from lifecycle_pipeline.model.input import FieldInput
from lifecycle_pipeline.model.strategy import MAX_RULES

FieldType = Literal["text", "integer", "float", "decimal", "boolean", "date", "datetime"]
NUMBER_TYPES = ("integer", "float", "decimal")
TIME_TYPES = ("date", "datetime")

GROUPBY = "GROUPBY"
QUANTILES = {"MEDIAN": (1, 2), "P99_9": (999, 1000)} | {f"P{n}": (n, 100) for n in range(1, 100)}
_FOR_ANY_TYPE = (GROUPBY, "MIN", "MAX", "COUNT", "FIRST", "LAST", "DISTINCT")
_FOR_BOOLEANS = (*_FOR_ANY_TYPE, "SUM", "AVG", "WAVG")
OPERATIONS = (*_FOR_BOOLEANS, "STDDEV", "VARIANCE", *QUANTILES)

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


class Field(FieldInput):
    type: FieldType
    description: str = ""
    unit: str = ""
    operations: tuple[Annotated[str, AfterValidator(_known_operation)], ...] | None = None
    drop_at_rule: Annotated[int, pydantic.Field(ge=1, le=MAX_RULES)] | None = None
    renamed_from: str | None = None
    scale: Annotated[int, pydantic.Field(ge=0, le=18)] = DEFAULT_SCALE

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

    @property
    def default_operation(self) -> str:
        return "AVG" if self.type in NUMBER_TYPES else "MAX" if self.type in TIME_TYPES else GROUPBY
