"""A use case as a Dagster job with typed config."""

import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints
from zlib import crc32

import dagster as dg
import pydantic

from lifecycle_pipeline.model.errors import RefusedError, UnconfirmedError
from lifecycle_pipeline.model.paths import expanded
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.links import Config, asset_address, launchpad
from lifecycle_pipeline.orchestration.runs import DATASET_TAG, OUTCOME_TAG, PLAN_TAG, as_links, run_store
from lifecycle_pipeline.orchestration.site import here
from lifecycle_pipeline.orchestration.tiers import details_key
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store

AnyConfig = TypeVar("AnyConfig", bound=dg.Config)


class DatasetConfig(dg.Config):
    dataset: str = pydantic.Field(description="The dataset's name.")


class ConfirmConfig(dg.Config):
    confirm: Any = pydantic.Field(
        False,
        description="The code of the plan to carry out. Without it, a run that could lose detail only logs its plan.",
    )

    @property
    def answer(self) -> str:
        """The launchpad keeps what was typed last, so only a plan's own code confirms it. No plan has the empty one."""
        return "" if isinstance(self.confirm, bool | None) else str(self.confirm)

    def arguments(self) -> dict[str, Any]:
        """For a use case whose parameters are named as these keys are."""
        return self.model_dump(exclude={"confirm"}) | {"yes": self.answer}


@dataclass(frozen=True)
class Outcome:
    """What a use case logs, with the addresses of what comes next."""

    text: object
    links: dict[str, str]


def beside(store: Store, path: str) -> Path:
    """A run's own working folder is inside the store, so a relative path counts from the folder that holds it."""
    return store.home.parent / expanded(path)


def _as_given(context: dg.OpExecutionContext) -> AbstractContextManager[tuple[Config, Config]]:
    return nullcontext((context.op_config, context.op_config))


def use_case_job(
    use_case: Callable[[Store, AnyConfig], object],
    blueprint: Blueprint,
    *,
    choices: Mapping[str, Collection[str]] | None = None,
    creates_store: bool = False,
    configured: Callable[[dg.OpExecutionContext], AbstractContextManager[tuple[Config, Config]]] = _as_given,
) -> dg.JobDefinition:
    """A job with the name and docstring of `use_case(store, config)`, which logs what that returns.

    The launchpad offers `choices` for the config keys that they name, and the datasets for `dataset`.
    `configured` gives the config for the use case and that for links, and ends normally only if the work was done.
    """
    name, description = use_case.__name__, inspect.getdoc(use_case)
    site = here()
    config_type = get_type_hints(use_case)["config"]
    fields = _fields(config_type, {"dataset": [*blueprint.datasets, *blueprint.unreadable], **(choices or {})})

    def work(context: dg.OpExecutionContext) -> None:
        if dataset := context.op_config.get("dataset"):
            context.instance.add_run_tags(context.run.run_id, {DATASET_TAG: dataset})
        try:
            with configured(context) as (config, in_links):
                # A code is for the plan that showed it, and not for one with other options.
                in_links = {key: value for key, value in in_links.items() if key != "confirm" and value is not None}
                with run_store(context, create=creates_store, job=name, config=in_links) as store:
                    outcome = _attempt(context, partial(use_case, store, config_type(**config)))
        except _OnlyPlanned as planned:
            links = {"Confirm this plan": launchpad(name, {**in_links, "confirm": planned.code})}
        else:
            text, links = (outcome.text, outcome.links) if isinstance(outcome, Outcome) else (outcome, {})
            context.log.info("Done." if text is None else str(text))
            if dataset in catalog.definitions.names(store):
                links = links | {"Back to the dataset": asset_address(details_key(dataset))}
        context.add_output_metadata(as_links(links))

    @dg.op(name=site.named(f"{name}_step"), description=description, config_schema=fields, out=dg.Out(dg.Nothing))
    def step(context: dg.OpExecutionContext) -> None:
        with site.entered():
            work(context)

    @dg.job(
        name=site.named(name),
        description=description,
        config=flat_config(step.name, fields),
        executor_def=dg.in_process_executor,
        run_tags=site.run_tags,
    )
    def job() -> None:
        step()

    return job


class _OnlyPlanned(Exception):
    def __init__(self, code: str) -> None:
        self.code = code


def _attempt(context: dg.OpExecutionContext, use_case: Callable[[], object]) -> object:
    try:
        return use_case()
    except UnconfirmedError as unconfirmed:
        context.instance.add_run_tags(context.run.run_id, {PLAN_TAG: unconfirmed.code})
        if given := context.op_config["confirm"]:
            why = (
                "'confirm: true' confirms no plan." if given is True else "That code is used up, or is another plan's."
            )
            raise RefusedError(f"{why} The plan is:\n{unconfirmed.plan}", unconfirmed.next_steps) from None
        context.log.info(unconfirmed.plan)
        context.log.warning(
            "Nothing was changed. To carry out this plan, open the link below, "
            f"or launch it again with 'confirm: {unconfirmed.code}'."
        )
        context.instance.add_run_tags(context.run.run_id, {OUTCOME_TAG: "plan only"})
        raise _OnlyPlanned(unconfirmed.code) from None


def flat_config(step: str, fields: Mapping[str, dg.Field]) -> dg.ConfigMapping:
    """The operator writes the keys at the top of the launchpad, not three levels down."""
    return dg.ConfigMapping(lambda config: {"ops": {step: {"config": config}}}, fields)


def _fields(config: type[dg.Config], choices: Mapping[str, Collection[str]]) -> dict[str, dg.Field]:
    """Dagster's own translation also accepts `{env: NAME}` for each value, which buries the launchpad's help."""
    return {
        field.alias or key: dg.Field(
            _config_type(field.annotation, key.capitalize(), choices.get(key, ())),
            is_required=field.is_required(),
            description=field.description,
            # The launchpad fills these in, which shows that they are there to be changed.
            **({"default_value": field.default} if isinstance(field.default, bool | int | float | str) else {}),  # type: ignore[arg-type]
        )
        for key, field in config.model_fields.items()
    }


def _config_type(annotation: Any, name: str, choices: Collection[str]) -> Any:
    origin, inner = get_origin(annotation), [each for each in get_args(annotation) if each is not NoneType]
    if annotation is Any:
        return dg.Any
    if origin in (Union, UnionType):
        return dg.Noneable(_config_type(inner[0], name, choices))
    if origin is list:
        return [_config_type(inner[0], name, choices)]
    if origin is dict:
        return dict if inner[1] is Any else {str: _config_type(inner[1], name, ())}
    if values := inner if origin is Literal else sorted(choices):
        # Dagster caches config types by name, so other values need another name.
        return dg.Enum(f"{name}_{crc32(repr(values).encode()):x}", [dg.EnumValue(value) for value in values])
    return _fields(annotation, {}) if issubclass(annotation, dg.Config) else annotation
