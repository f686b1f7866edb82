"""Jobs that take a dataset through its life, from assigning a strategy to archiving. Slow imports wait for a run."""

import dagster as dg
from pydantic import Field

from lifecycle_pipeline.actions.ageing import activation
from lifecycle_pipeline.actions.defining import editing
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.use_cases import ConfirmConfig, DatasetConfig, use_case_job
from lifecycle_pipeline.store.home import Store


class ConfirmedDatasetConfig(DatasetConfig, ConfirmConfig):
    pass


class AssignConfig(ConfirmedDatasetConfig):
    strategy: str
    time_field: str | None = Field(None, description="The date or datetime field that ages are counted by.")
    timezone: str | None = Field(None, description="Where days start, such as Europe/Brussels.")
    operations: dict[str, list[str]] | None = Field(None, description="By field, such as {temp: [AVG, MAX]}.")
    fields: list[str] | None = Field(None, description="The fields that the children keep.")
    indexes: list[str] | None = None
    tags: list[str] | None = None


def assign_strategy(store: Store, config: AssignConfig) -> object:
    """Gives an inactive dataset or an orphan a strategy. No row moves until it is activated."""
    return editing.assign(store, **config.arguments())


class RuleFieldsConfig(ConfirmedDatasetConfig):
    rule: int
    fields: list[str] = Field(description="The fields that this rule keeps.")


def set_rule_fields(store: Store, config: RuleFieldsConfig) -> object:
    """Chooses the fields of a rule. A field that it drops is dropped from all later rules too."""
    return editing.set_rule_fields(store, **config.arguments())


class ResetFieldsConfig(ConfirmedDatasetConfig):
    rule: int | None = Field(None, description="Without it, every rule.")


def reset_rule_fields(store: Store, config: ResetFieldsConfig) -> object:
    """Lets a rule keep all fields again."""
    return editing.reset_rule_fields(store, **config.arguments())


class IndexesConfig(DatasetConfig):
    fields: list[str] | None = Field(None, description="Without it, all text fields.")


def set_indexes(store: Store, config: IndexesConfig) -> object:
    """Chooses the indexed fields of an inactive dataset. They are built when it is activated."""
    return editing.set_indexes(store, config.dataset, config.fields)


class TagsConfig(DatasetConfig):
    tags: list[str]


def set_tags(store: Store, config: TagsConfig) -> object:
    """Replaces a dataset's tags."""
    return editing.set_tags(store, config.dataset, config.tags)


def activate(store: Store, config: ConfirmedDatasetConfig) -> str:
    """Logs what the first cycle will aggregate and delete and, if confirmed, lets cycles run."""
    changed = activation.activate(store, config.dataset, yes=config.answer)
    return f"'{config.dataset}' is active{'. Its cycles start when they are due' if changed else ' already'}."


def deactivate(store: Store, config: DatasetConfig) -> str:
    """Starts no more cycles. A running one finishes, and collecting goes on."""
    return f"'{config.dataset}' is inactive{'' if activation.deactivate(store, config.dataset) else ' already'}."


def run_cycle(store: Store, config: DatasetConfig) -> str:
    """Runs all rules of an active dataset now, on this machine alone, however lately they ran."""
    from lifecycle_pipeline.actions.ageing.cycle import run

    return "\n".join(map(str, run(store, config.dataset)))


def publish(store: Store, config: DatasetConfig) -> object:
    """Brings the Parquet copy in the definition's publish folder up to date."""
    from lifecycle_pipeline.actions.querying.publish import publish

    return publish(store, config.dataset)


class RestartConfig(DatasetConfig):
    rule: int = Field(description="Its number, from 1.")


def restart_rule(store: Store, config: RestartConfig) -> str:
    """Takes a rule from error to ready."""
    changed = activation.restart(store, config.dataset, config.rule)
    return f"Rule {config.rule} {'is ready again' if changed else 'was not in error'}."


class ArchiveConfig(ConfirmedDatasetConfig):
    archive: str | None = Field(None, description="The new dataset's name. Without it, the plan offers one.")


def unassign_and_archive(store: Store, config: ArchiveConfig) -> object:
    """Aggregates all tiers of an inactive dataset into a new one, and leaves it an orphan that still collects."""
    from lifecycle_pipeline.actions.defining.unassigning import unassign

    return unassign(store, config.dataset, archive=config.archive or True, yes=config.answer)


def unassign_and_delete(store: Store, config: ConfirmedDatasetConfig) -> object:
    """Deletes all rows of an inactive dataset for good. A custom dataset is removed, a built-in one stays empty."""
    from lifecycle_pipeline.actions.defining.unassigning import unassign

    return unassign(store, config.dataset, delete=True, yes=config.answer)


def build(blueprint: Blueprint) -> dg.Definitions:
    return dg.Definitions(
        jobs=[
            use_case_job(assign_strategy, blueprint, choices={"strategy": blueprint.strategies}),
            use_case_job(set_rule_fields, blueprint),
            use_case_job(reset_rule_fields, blueprint),
            use_case_job(set_indexes, blueprint),
            use_case_job(set_tags, blueprint),
            use_case_job(activate, blueprint),
            use_case_job(deactivate, blueprint),
            use_case_job(run_cycle, blueprint),
            use_case_job(publish, blueprint),
            use_case_job(restart_rule, blueprint),
            use_case_job(unassign_and_archive, blueprint),
            use_case_job(unassign_and_delete, blueprint),
        ]
    )
