"""A scheduled load of datasets into history tables."""

from datetime import timezone as fixed_offset
from typing import Annotated, Literal, Self

import pydantic
from pydantic import model_validator

from lifecycle_pipeline.model.base import Frozen, InvalidAt, Name
from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.errors import suggest
from lifecycle_pipeline.model.instants import ZoneName, zone_named
from lifecycle_pipeline.model.periods import Age
from lifecycle_pipeline.model.schedules import Schedule

Scope = Literal["hour", "day", "week", "month", "quarter", "year"]
SCOPE_COLUMN = "scope"


class LoadView(Frozen):
    description: str = ""
    datasets: Annotated[tuple[str, ...], pydantic.Field(min_length=1)]
    scopes: Annotated[tuple[Scope, ...], pydantic.Field(min_length=1)]
    fields: dict[str, tuple[str, ...]] = pydantic.Field(default_factory=dict)  # by dataset
    where: str | None = None
    parameters: dict[Name, str] = pydantic.Field(default_factory=dict)  # defaults for $name in `where`
    keep: dict[Scope, Age] = pydantic.Field(default_factory=dict)
    drain: bool = False
    schedules: Annotated[tuple[Schedule, ...], pydantic.Field(max_length=100)] = ()
    timezone: ZoneName = "UTC"  # of the schedules; buckets follow each dataset's

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for key in ("datasets", "scopes", "schedules"):
            for index, item in enumerate(listed := getattr(self, key)):
                if item in listed[:index]:
                    raise InvalidAt(f"'{item}' is listed twice", key, index)
        for key, owner in (("fields", "datasets"), ("keep", "scopes")):
            for item in getattr(self, key):
                if item not in (known := getattr(self, owner)):
                    raise InvalidAt(f"'{item}' is not one of the view's {owner}. {suggest(item, known)}", key, item)
        if self.drain and self.where:
            raise InvalidAt("a view that drains must load every row, so it cannot have a 'where'", "drain")
        if self.timezone != "UTC" and isinstance(zone_named(self.timezone), fixed_offset):
            raise InvalidAt("schedules need a named time zone, such as Europe/Paris", "timezone")
        return self

    def check_against(self, name: str, dataset: DatasetDefinition) -> None:
        """Raises InvalidAt, located within the view, where it does not suit one of its datasets."""
        for index, field in enumerate(self.fields.get(name, ())):
            if field not in dataset.fields:
                message = f"'{name}' has no field '{field}'. {suggest(field, dataset.fields)}"
                raise InvalidAt(message, "fields", name, index)
        if mixed := dataset.mixed_series(self.fields.get(name, dataset.fields)):
            message = f"the view would drop the key '{mixed[0]}' and keep '{mixed[1]}', whose operations follow each"
            raise InvalidAt(f"{message} series from value to value. List both, or neither", "fields", name)
        if "hour" in self.scopes and dataset.fields[dataset.time_field].type == "date":
            raise InvalidAt(f"the time field of '{name}' is a date, which has no hours", "scopes")
        if self.drain and (dataset.strategy or dataset.retention):
            raise InvalidAt(f"only an orphan can be drained, and rules age the rows of '{name}'", "drain")
        for field in {dataset.time_field, *self.fields.get(name, dataset.fields)}:
            if any(
                dataset.result_name(field, each).casefold() == SCOPE_COLUMN for each in dataset.operations_of(field)
            ):
                message = f"the field '{field}' of '{name}' collides with the history's own column 'scope'"
                raise InvalidAt(f"{message}: rename it, or leave it out with 'fields'", "datasets")
