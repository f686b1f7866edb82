"""What all definitions share."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

Location = tuple[str | int, ...]


class Frozen(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        coerce_numbers_to_str=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _leave_out_empty_keys(cls, written: Any) -> Any:
        """Such as 'sources:' with nothing after it. An unknown one stays, as a stray comma in {…} makes those."""
        if not isinstance(written, dict) or None not in written.values():
            return written
        known = {field.alias or name for name, field in cls.model_fields.items()}
        return {key: value for key, value in written.items() if value is not None or key not in known}


class InvalidAt(ValueError):
    """Raised by a validator that can point below its own model, so that the message gets the right line."""

    def __init__(self, message: str, *location: str | int) -> None:
        super().__init__(message)
        self.location: Location = location


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,99}", name):
        raise ValueError(f"'{name}' is not a valid name: use up to 100 of a-z, 0-9 and _, starting with a letter")
    return name


Name = Annotated[str, AfterValidator(_check_name)]
