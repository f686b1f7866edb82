"""A dataset as the use cases see it: its definition joined with its rules, views and permanent ids."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.errors import NotFoundError
from lifecycle_pipeline.model.field import GROUPBY, STEP_OPERATIONS
from lifecycle_pipeline.model.layout import NANOSECONDS, Column, Layout, Resolution, Result, StepRules, Table
from lifecycle_pipeline.model.load_view import LoadView
from lifecycle_pipeline.model.periods import Grain
from lifecycle_pipeline.model.strategy import Rule

COLLECTED = "collected"
ARCHIVE = "archive"
CARRIED = "carried"
_CELLS_PER_SEGMENT = 7_000_000


def child_name(rule_number: int) -> str:
    return f"rule_{rule_number}" if rule_number else COLLECTED


def is_history(table_name: str) -> bool:
    return table_name.startswith("history/")


def shown_name(table: Table) -> str:
    """As users' SQL knows it."""
    kind, *view_and_scope = table.name.split("/")
    return "{}_{} ({})".format(kind, *view_and_scope) if view_and_scope else kind


@dataclass(frozen=True)
class Dataset:
    id: int
    name: str
    definition: DatasetDefinition
    rules: tuple[Rule, ...]
    views: Mapping[str, LoadView]
    field_numbers: Mapping[str, int]
    newest_field: int
    active: bool

    @cached_property
    def columns(self) -> dict[str, Column]:
        """By field name, in the order of the definition."""
        return {
            name: Column(f"f{self.field_numbers[name]}", name, field.type, field.scale)
            for name, field in self.definition.fields.items()
        }

    @property
    def stored_columns(self) -> list[Column]:
        return [*self.columns.values(), *[NANOSECONDS] * bool(self.definition.keys)]

    @property
    def time(self) -> Column:
        return self.columns[self.definition.time_field]

    @property
    def identity(self) -> list[Column]:
        """The fields that, with the time, tell one record of a keyed dataset from another."""
        return [self.columns[name] for name in self.definition.keys if name != self.definition.time_field]

    @cached_property
    def rows_per_segment(self) -> int:
        keys = self.layout("all").keys
        # Free text takes the room of several numbers.
        width = sum(8 if column.type == "text" and column not in keys else 1 for column in self.columns.values())
        return max(10_000, min(600_000, _CELLS_PER_SEGMENT // width))

    def rule_number(self, rule: int | str) -> int:
        """Of a rule given as 1 or 'rule_1'."""
        numbers = {str(number): number for number in range(1, len(self.rules) + 1)}
        if (number := numbers.get(str(rule).removeprefix("rule_"))) is None:
            advice = f"Its rules are numbered 1 to {len(numbers)}." if numbers else "It has no strategy."
            raise NotFoundError(f"'{self.name}' has no rule '{rule}'.", advice)
        return number

    def layout(self, grain: Resolution, fields: Collection[str] | None = None) -> Layout:
        definition = self.definition
        uses = [
            (column, operation)
            for name, column in self.columns.items()
            if fields is None or name in fields or name == definition.time_field
            for operation in definition.operations_of(name)
        ]
        return Layout(
            grain=grain,
            zone=definition.timezone,
            time=self.time,
            keys=tuple(column for column, operation in uses if operation == GROUPBY and column != self.time),
            results=tuple(
                Result(
                    definition.result_name(column.name, operation), column, operation, self._steps(column, operation)
                )
                for column, operation in uses
                if operation != GROUPBY
            ),
            weight=None if definition.weight_field is None else self.columns[definition.weight_field],
            newest_field=self.newest_field,
        )

    def _steps(self, column: Column, operation: str) -> StepRules | None:
        if operation not in STEP_OPERATIONS:
            return None
        field = self.definition.fields[column.name]
        return StepRules(field.max_gap.length, field.reset_below, field.interpolate == "linear")

    def _stored(self, grain: Grain, fields: Collection[str] | None = None) -> Layout:
        return replace(self.layout(grain, fields), has_span=True)

    @cached_property
    def children(self) -> tuple[Table, ...]:
        """The tiers after collected that can hold rows, finest first."""
        if not self.rules and self.definition.archived_at_grain:
            return (Table(ARCHIVE, self._stored(self.definition.archived_at_grain)),)
        return tuple(
            Table(child_name(number), self._stored(rule.aggregate, self.definition.fields_at(number)))
            for number, rule in enumerate(self.rules, start=1)
            if rule.aggregate
        )

    @cached_property
    def histories(self) -> dict[str, dict[str, Table]]:
        """By view, then scope, finest first."""
        return {
            name: {
                scope: Table(
                    f"history/{name}/{scope}",
                    replace(self._stored(Grain(1, scope), view.fields.get(self.name)), whole_weeks=True),
                )
                for scope in sorted(view.scopes, key=lambda scope: Grain(1, scope).length)
            }
            for name, view in self.views.items()
        }

    @cached_property
    def carried(self) -> Table | None:
        """Where the tiers keep each series' last value from before a deletion, if steps need it."""
        layout = self._stored(Grain(1, "day" if self.time.type == "date" else "minute"))
        if not (layout.has_steps and (self.rules or self.children)):
            return None
        return Table(CARRIED, replace(layout, results=layout.step_results))

    @property
    def tier_tables(self) -> tuple[Table, ...]:
        return (*self.children, *filter(None, [self.carried]))

    @property
    def history_tables(self) -> tuple[Table, ...]:
        return tuple(table for scopes in self.histories.values() for table in scopes.values())

    @property
    def tables(self) -> tuple[Table, ...]:
        return (*self.tier_tables, *self.history_tables)
