"""A use case as a Dagster job with typed config."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar, get_type_hints

import dagster as dg
import pydantic

from lifecycle_pipeline.model.errors import UnconfirmedError
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.runs import DATASET_TAG, run_store
from lifecycle_pipeline.store.home import Store

AnyConfig = TypeVar("AnyConfig", bound=dg.Config)
OUTCOME_TAG = "outcome"


class DatasetConfig(dg.Config):
    dataset: str = pydantic.Field(description="The dataset's name.")


class ConfirmConfig(dg.Config):
    confirm: bool = pydantic.Field(False, description="Until this is true, the run only logs its plan.")


def use_case_job(
    use_case: Callable[[Store, AnyConfig], object],
    blueprint: Blueprint,
    *,
    choices: Mapping[str, Collection[str]] | None = None,
    creates_store: bool = False,
) -> dg.JobDefinition:
    """A job with the name and docstring of `use_case(store, config)`, which logs what that returns.

    The launchpad offers `choices` for the config keys that they name, and the datasets for `dataset`.
    """
    name, description = use_case.__name__, inspect.getdoc(use_case)
    config_type = get_type_hints(use_case)["config"]
    fields = config_type.to_fields_dict()
    for key, values in {"dataset": [*blueprint.datasets, *blueprint.unreadable], **(choices or {})}.items():
        if key in fields and values:
            offered = dg.Enum(f"{name}_{key}", [dg.EnumValue(value) for value in sorted(values)])
            fields[key] = dg.Field(offered, is_required=fields[key].is_required, description=fields[key].description)

    @dg.op(name=f"{name}_step", description=description, config_schema=fields, out=dg.Out(dg.Nothing))
    def step(context: dg.OpExecutionContext) -> None:
        config = config_type(**context.op_config)
        if dataset := context.op_config.get("dataset"):
            context.instance.add_run_tags(context.run.run_id, {DATASET_TAG: dataset})
        with run_store(context, create=creates_store) as store:
            try:
                outcome = use_case(store, config)
            except UnconfirmedError as unconfirmed:
                context.log.info(unconfirmed.plan)
                context.log.warning(
                    "Nothing was changed. To carry out this plan, launch it again with 'confirm: true'."
                )
                context.instance.add_run_tags(context.run.run_id, {OUTCOME_TAG: "plan only"})
            else:
                context.log.info("Done." if outcome is None else str(outcome))

    # The operator writes the keys at the top of the launchpad, not three levels down.
    def to_run_config(config: dict[str, Any]) -> dict[str, Any]:
        return {"ops": {step.name: {"config": config}}}

    @dg.job(name=name, description=description, config=dg.ConfigMapping(to_run_config, fields))
    def job() -> None:
        step()

    return job
