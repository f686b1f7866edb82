"""A whole catalog of definitions, or the part of one that a file holds."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

import pydantic

from lifecycle_pipeline.model.base import Frozen, InvalidAt, Location, Name
from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.errors import suggest
from lifecycle_pipeline.model.load_view import LoadView
from lifecycle_pipeline.model.periods import DAY
from lifecycle_pipeline.model.strategy import Rule, Strategy, check_chain

Kind = Literal["tags", "rules", "strategies", "datasets", "load_views"]
SINGULAR: dict[Kind, str] = {
    "tags": "tag",
    "rules": "rule",
    "strategies": "strategy",
    "datasets": "dataset",
    "load_views": "load view",
}


class Tag(Frozen):
    description: str = ""


class Definitions(Frozen):
    tags: dict[str, Tag] = pydantic.Field(default_factory=dict)
    rules: dict[str, Rule] = pydantic.Field(default_factory=dict)
    strategies: dict[str, Strategy] = pydantic.Field(default_factory=dict)
    datasets: dict[Name, DatasetDefinition] = pydantic.Field(default_factory=dict)
    load_views: dict[Name, LoadView] = pydantic.Field(default_factory=dict)

    def section(self, kind: Kind) -> dict[str, Frozen]:
        return dict(getattr(self, kind))

    def overlaid(self, newer: "Definitions") -> "Definitions":
        return self.model_copy(update={kind: self.section(kind) | newer.section(kind) for kind in SINGULAR})

    def rules_of_strategy(self, name: str) -> tuple[Rule, ...]:
        return tuple(self.rules[rule] if isinstance(rule, str) else rule for rule in self.strategies[name].rules)

    def rules_of(self, dataset: DatasetDefinition) -> tuple[Rule, ...]:
        if dataset.retention:
            return (Rule(older_than=dataset.retention, delete=True),)
        return () if dataset.strategy is None else self.rules_of_strategy(dataset.strategy)

    def problems(self) -> Iterator[tuple[Location, str]]:
        """What is wrong between definitions that are each valid alone."""
        checks: dict[Kind, Callable[[str], None]] = {
            "strategies": self._check_strategy,
            "datasets": self._check_dataset,
            "load_views": self._check_view,
        }
        for kind, check in checks.items():
            found = [p for name in self.section(kind) for p in _caught(partial(check, name), kind, name)]
            if found:
                # Later kinds lean on earlier ones, and would only repeat the complaint.
                yield from found
                return

    def _check_strategy(self, name: str) -> None:
        for index, rule in enumerate(self.strategies[name].rules):
            if isinstance(rule, str) and rule not in self.rules:
                raise InvalidAt(f"there is no rule '{rule}'. {suggest(rule, self.rules)}", "rules", index)
        try:
            check_chain(self.rules_of_strategy(name))
        except InvalidAt as problem:
            raise InvalidAt(str(problem), "rules", *problem.location) from None

    def _check_dataset(self, name: str) -> None:
        dataset = self.datasets[name]
        if (strategy := dataset.strategy) is not None and strategy not in self.strategies:
            raise InvalidAt(f"there is no strategy '{strategy}'. {suggest(strategy, self.strategies)}", "strategy")
        rules = self.rules_of(dataset)
        finest = rules[0].aggregate if rules else None
        if finest and finest.length < DAY and dataset.fields[dataset.time_field].type == "date":
            raise InvalidAt(f"a date has no grain below a day, and '{strategy}' aggregates to {finest}", "strategy")
        for field_name, field in dataset.fields.items():
            if rules and field.drop_at_rule and field.drop_at_rule > len(rules):
                message = f"there is no rule {field.drop_at_rule}: the strategy has {len(rules)}"
                raise InvalidAt(message, "fields", field_name, "drop_at_rule")

    def _check_view(self, name: str) -> None:
        view = self.load_views[name]
        for index, dataset in enumerate(view.datasets):
            if dataset not in self.datasets:
                message = f"there is no dataset '{dataset}'. {suggest(dataset, self.datasets)}"
                raise InvalidAt(message, "datasets", index)
            view.check_against(dataset, self.datasets[dataset])


def _caught(check: Callable[[], None], *location: str) -> Iterator[tuple[Location, str]]:
    try:
        check()
    except InvalidAt as problem:
        yield (*location, *problem.location), str(problem)
