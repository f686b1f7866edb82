"""Jobs that create, change and remove definitions."""

from typing import Literal

import dagster as dg
from pydantic import Field

from lifecycle_pipeline.actions.defining import apply, editing, removal, usages
from lifecycle_pipeline.engine import definition_file
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.links import asset_address, launchpad
from lifecycle_pipeline.orchestration.tiers import details_key
from lifecycle_pipeline.orchestration.use_cases import ConfirmConfig, DatasetConfig, Outcome, use_case_job
from lifecycle_pipeline.store.home import Store

_LINKED_DATASETS = 3


class ApplyConfig(ConfirmConfig):
    yaml: str = Field(description="Definitions as in a file. Write 'yaml: |' and indent them below it.")
    dry_run: bool = Field(False, description="Only log what would change.")


def apply_definitions(store: Store, config: ApplyConfig) -> object:
    """Creates or changes datasets, strategies, rules, tags and load views. Only a loss of detail needs confirming."""
    written, origin = definition_file.read_text(config.yaml, "yaml", store.home.parent)
    plan = apply.change(
        store, lambda current: current.overlaid(written), origin=origin, yes=config.answer, dry_run=config.dry_run
    )
    if config.dry_run:
        return Outcome(plan, {"Apply it": launchpad("apply_definitions", {"yaml": config.yaml})})
    links = {}
    for _, dataset in plan.datasets[:_LINKED_DATASETS]:
        if dataset.rules and not dataset.active:
            links[f"Activate {dataset.name}"] = launchpad("activate", {"dataset": dataset.name})
        links[f"Open {dataset.name}"] = asset_address(details_key(dataset.name))
    return Outcome(plan, links)


def export_definitions(store: Store, config: dg.Config) -> str:
    """Logs all definitions, as YAML that apply_definitions reads."""
    return apply.export(store)


class RuleConfig(ConfirmConfig):
    name: str
    older_than: str | None = Field(None, description="An age, such as '7 days'.")
    aggregate: str | None = Field(None, description="A grain, such as '1 hour'.")
    delete: bool | None = Field(None, description="Delete the rows instead of aggregating them.")
    every: str | None = Field(None, description="The least time between automatic runs.")
    description: str | None = None


def define_rule(store: Store, config: RuleConfig) -> object:
    """Creates or changes a named rule. What is left out stays as it is."""
    return editing.define_rule(store, **config.arguments())


class StrategyConfig(ConfirmConfig):
    name: str
    rules: list[str] = Field(description="Names of rules, or in quotes '7 days: 1 hour' and '5 years: delete'.")
    description: str | None = None


def define_strategy(store: Store, config: StrategyConfig) -> object:
    """Creates or changes a strategy of 1 to 8 rules. A change is checked against all its datasets."""
    return editing.define_strategy(store, **config.arguments())


class TagConfig(dg.Config):
    name: str
    description: str | None = None


def define_tag(store: Store, config: TagConfig) -> object:
    """Creates a tag, or changes its description."""
    return editing.define_tag(store, config.name, description=config.description)


class RenameFieldConfig(DatasetConfig, ConfirmConfig):
    field: str
    to: str


def rename_field(store: Store, config: RenameFieldConfig) -> object:
    """Renames a field of an inactive dataset in every tier."""
    return editing.rename_field(store, **config.arguments())


class FieldConfig(DatasetConfig, ConfirmConfig):
    field: str


def remove_field(store: Store, config: FieldConfig) -> object:
    """Removes a field of an inactive dataset, with its stored values."""
    return editing.remove_field(store, **config.arguments())


class RemoveConfig(ConfirmConfig):
    kind: Literal["tag", "rule", "strategy", "dataset", "load_view"]
    name: str


def remove(store: Store, config: RemoveConfig) -> object:
    """Removes a tag, rule, strategy, dataset or load view that nothing uses."""
    return removal.remove(store, config.kind.replace("_", " "), config.name, yes=config.answer)


class UsagesConfig(dg.Config):
    name: str | None = Field(None, description="A tag, rule, strategy or dataset. Without it, all of them.")
    field: str | None = Field(None, description="A field of that dataset.")


def show_usages(store: Store, config: UsagesConfig) -> str:
    """Logs what uses a tag, rule, strategy, dataset or field."""
    return "\n".join(map(str, usages.usages(store, config.name, field=config.field))) or "Nothing uses it."


def build(blueprint: Blueprint) -> dg.Definitions:
    return dg.Definitions(
        jobs=[
            use_case_job(apply_definitions, blueprint, creates_store=True),
            use_case_job(export_definitions, blueprint),
            use_case_job(define_rule, blueprint),
            use_case_job(define_strategy, blueprint),
            use_case_job(define_tag, blueprint),
            use_case_job(rename_field, blueprint),
            use_case_job(remove_field, blueprint),
            use_case_job(remove, blueprint),
            use_case_job(show_usages, blueprint),
        ]
    )
