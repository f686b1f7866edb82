"""How delivered rows are read."""

from typing import Annotated, Literal

import pydantic

from lifecycle_pipeline.model.base import Frozen
from lifecycle_pipeline.model.instants import ZoneName


class InputOptions(Frozen):
    timezone: ZoneName | None = None
    unknown_fields: Literal["refuse", "ignore", "add"] = "refuse"


class FieldInput(Frozen):
    """The keys of a field that only reading looks at."""

    source: Annotated[str | tuple[str, ...] | None, pydantic.Field(alias="from")] = None
    format: str | None = None
