"""A dataset as users define it."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import JsonValue, model_validator

from lifecycle_pipeline.model.base import Frozen, InvalidAt, Name
from lifecycle_pipeline.model.errors import suggest
from lifecycle_pipeline.model.field import GROUPBY, NUMBER_TYPES, TIME_TYPES, Field
from lifecycle_pipeline.model.input import InputOptions
from lifecycle_pipeline.model.instants import ZoneName
from lifecycle_pipeline.model.keep_raw import MAX_ENTRIES, KeepRaw
from lifecycle_pipeline.model.layout import GRAIN, ROWS
from lifecycle_pipeline.model.notify import MAX_WEBHOOKS, Notify
from lifecycle_pipeline.model.periods import Age, Grain
from lifecycle_pipeline.model.structures import with_structure

MAX_FIELDS = 2000
DEFAULT_LOG_FILE_MEGABYTES = 10


class DatasetDefinition(Frozen):
    description: str = ""
    structure: str | None = None
    layout: Literal["horizontal", "vertical"] = "horizontal"
    time_field: str
    timezone: ZoneName = "UTC"
    weight_field: str | None = None
    strategy: str | None = None
    retention: Age | None = None
    archived_at_grain: Grain | None = None
    tags: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    indexes: tuple[str, ...] | None = None
    expect_every: Age | None = None
    notify: tuple[Notify, ...] = pydantic.Field((), max_length=MAX_WEBHOOKS)
    keep_rejected: Age = Age(30, "day")
    keep_raw: dict[Name, KeepRaw] = pydantic.Field(default_factory=dict, max_length=MAX_ENTRIES)
    undo_window: Age = Age(24, "hour")
    publish: str | None = None
    input: InputOptions = pydantic.Field(default_factory=InputOptions)
    # Each kind of source checks its own keys, as third parties may add kinds.
    sources: tuple[dict[str, JsonValue], ...] = ()
    fields: Annotated[dict[str, Field], pydantic.Field(max_length=MAX_FIELDS)]

    def operations_of(self, name: str) -> tuple[str, ...]:
        field = self.fields[name]
        if name == self.time_field:
            return (GROUPBY, *(operation for operation in field.operations or () if operation != GROUPBY))
        return (field.default_operation,) if field.operations is None else field.operations

    def result_name(self, name: str, operation: str) -> str:
        return name if operation == GROUPBY or len(self.operations_of(name)) == 1 else f"{name}_{operation}"

    @property
    def expressions(self) -> dict[str, str]:
        """Of the derived fields, by name."""
        return {name: field.expression for name, field in self.fields.items() if field.expression is not None}

    @property
    def holds(self) -> dict[str, KeepRaw]:
        return {name: entry for name, entry in self.keep_raw.items() if entry.hold}

    @property
    def indexed_fields(self) -> tuple[str, ...]:
        texts = tuple(name for name, field in self.fields.items() if field.type == "text")
        return tuple(dict.fromkeys((*self.keys[:1], *(texts if self.indexes is None else self.indexes))))

    @property
    def series_keys(self) -> list[str]:
        return [name for name in self.fields if name != self.time_field and GROUPBY in self.operations_of(name)]

    def fields_at(self, rule_number: int) -> list[str]:
        return [name for name, each in self.fields.items() if not each.drop_at_rule or rule_number < each.drop_at_rule]

    def mixed_series(self, kept: Collection[str]) -> tuple[str, str] | None:
        """A key that is not among these fields, and one of them whose steps would then run from series to series."""
        stepping = (name for name in kept if self.fields[name].has_steps)
        return next(((key, name) for name in stepping for key in self.series_keys if key not in kept), None)

    @model_validator(mode="before")
    @classmethod
    def _take_structure(cls, written: Any) -> Any:
        return with_structure(written) if isinstance(written, dict) and written.get("structure") else written

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        self._check_references()
        self._check_time_field()
        self._check_weight()
        self._check_column_names()
        self._check_series_stay_apart()
        if self.strategy and self.retention:
            raise InvalidAt("'retention' stands in for a strategy: give only one of them", "retention")
        if self.retention and self.retention.count == 0:
            raise InvalidAt("an age must be more than zero", "retention")
        return self

    def _check_references(self) -> None:
        weight = () if self.weight_field is None else (self.weight_field,)
        named = {"time_field": (self.time_field,), "weight_field": weight, "indexes": self.indexes, "keys": self.keys}
        for key, names in named.items():
            for name in names or ():
                if name not in self.fields:
                    raise InvalidAt(f"'{name}' is not one of the fields. {suggest(name, self.fields)}", key)

    def _check_time_field(self) -> None:
        field, where = self.fields[self.time_field], ("fields", self.time_field)
        if field.type not in TIME_TYPES:
            raise InvalidAt(f"the time field must be a date or datetime, not {field.type}", *where, "type")
        if field.expression is not None:
            raise InvalidAt("the time field cannot be derived: 'from' and 'format' build it", *where, "expression")
        if field.drop_at_rule or field.operations == ():
            raise InvalidAt("the time field is never dropped", *where, "drop_at_rule")
        if not set(field.operations or ()) <= {GROUPBY, "MIN", "MAX"}:
            raise InvalidAt("the time field is always GROUPBY, and may add only MIN and MAX", *where, "operations")
        if field.type == "date" and self.timezone != "UTC":
            raise InvalidAt("a time field of type date has no time zone: leave 'timezone' out", "timezone")

    def _check_weight(self) -> None:
        if self.weight_field is not None:
            if self.fields[self.weight_field].type not in NUMBER_TYPES:
                raise InvalidAt("the weight field must be a number", "weight_field")
            return
        for name in self.fields:
            if "WAVG" in self.operations_of(name):
                raise InvalidAt("WAVG needs the dataset's 'weight_field'", "fields", name, "operations")

    def _check_series_stay_apart(self) -> None:
        for rule in sorted({field.drop_at_rule for field in self.fields.values() if field.drop_at_rule}):
            if mixed := self.mixed_series(self.fields_at(rule)):
                raise InvalidAt(
                    f"rule {rule} would drop the key '{mixed[0]}' and keep '{mixed[1]}', whose operations follow each "
                    f"series from value to value. Keep the key, or give '{mixed[1]}' 'drop_at_rule: {rule}' too",
                    *("fields", mixed[0], "drop_at_rule"),
                )

    def _check_column_names(self) -> None:
        taken = {name: f"the built-in column '{name}'" for name in (ROWS, GRAIN)}
        for name in self.fields:
            if not name.strip() or not name.isprintable():
                raise InvalidAt(f"{name!r} is not a field name: it is blank or holds a control character", "fields")
            results = (self.result_name(name, operation) for operation in self.operations_of(name))
            for column in dict.fromkeys((name, *results)):
                if rival := taken.get(column.casefold()):
                    raise InvalidAt(f"'{column}' collides with {rival}: case does not tell them apart", "fields", name)
                taken[column.casefold()] = f"'{column}'" + ("" if column == name else f" (generated from '{name}')")
