"""Addresses: of assets, of the live pages, and of launchpads that are filled in."""

import textwrap
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote_plus, urlencode

import dagster as dg

from lifecycle_pipeline.actions.load_views.in_dagster import LOCATION
from lifecycle_pipeline.engine.definition_file import dumped
from lifecycle_pipeline.model.advice import Action, Advice, job_for, spelled
from lifecycle_pipeline.orchestration.markdown import Markup, escaped, link, shortened, wrapping
from lifecycle_pipeline.orchestration.site import here
from lifecycle_pipeline.orchestration.tiers import sources_key

# Web servers refuse an address of 64 kB.
_LONGEST_ADDRESS = 60_000
# Advice gives these options without their job, to runs that may not take them.
_JOB_WITH_OPTION = {"overlap": "collect", "treat_as": "rebuild_source", "after": "rebuild_source"}
# Advice may name these without the dataset.
_ABOUT_A_DATASET = ("batches", "verify")

Config = Mapping[str, Any]


def asset_address(key: dg.AssetKey) -> str:
    return f"/assets/{'/'.join(key.path)}"


def asset_link(text: object, key: dg.AssetKey) -> Markup:
    return link(text, asset_address(key))


def live_link(text: str, dataset: str, page: str, **options: object) -> Markup:
    return link(text, f"/lifecycle/{dataset}/{page}{'?' * bool(options)}{urlencode(options)}")


def job_link(text: str, job: str, /, **config: object) -> Markup:
    return link(text, launchpad(job, config))


def launchpad(job: str, config: Config) -> str:
    """Where the config is too long for an address, its longest value is left for the operator to paste."""
    lines = {key: _yaml_entry(key, value) for key, value in config.items()}
    # Signs that need no escape stay, as only short Markdown shows in a page.
    jobs = "/guess" if here().is_shared else f"/locations/{LOCATION}/jobs"  # Dagster then looks for its location
    address = f"{jobs}/{here().named(job)}/playground/setup?config="
    address += quote_plus("".join(lines.values()) or "{}", safe=":,/{}[]")
    if len(address) > _LONGEST_ADDRESS:
        return launchpad(job, {**config, max(lines, key=lambda key: len(lines[key])): None})
    return address


def _yaml_entry(key: str, value: object) -> str:
    is_document = isinstance(value, str) and value.endswith("\n") and not value[0].isspace()
    if isinstance(value, str) and is_document and value.replace("\n", "").isprintable():
        return f"{key}: |\n{textwrap.indent(value, '  ')}"
    return f"{dumped({key: value}, one_line=True).strip()[1:-1]}\n"


def linked(advice: Advice, **config: str) -> Markup:
    """The advice, with each action in it as a link to its job. `config` says what it is about."""

    def shown(part: str | Action) -> str:
        if isinstance(part, str):
            return f"{' ' * part[:1].isspace()}{wrapping(shortened(part))}{' ' * part[-1:].isspace()}"
        address = _address_of(part, config)
        return link(_label(part), address) if address else escaped(spelled((part,), "dagster"))

    return Markup("".join(map(shown, [advice] if isinstance(advice, str) else advice)))


def cures(advice: Advice, job: str | None, config: Config) -> dict[str, str]:
    """An address for each action in the advice on a failure of this job with this config."""
    actions = (part for part in advice if isinstance(part, Action))
    return {_label(each): address for each in actions if (address := _address_of(each, config, job))}


def _address_of(action: Action, config: Config, failed_job: str | None = None) -> str | None:
    job, options = job_for(action)
    about = {key: config[key] for key in ("dataset", "source") if config.get(key)}
    if job:
        return launchpad(job, about | options if action.name in _ABOUT_A_DATASET else options)
    if action.name:
        return asset_address(sources_key()) if action.name == "source_status" else None
    if not (job := _JOB_WITH_OPTION.get(next(iter(options), ""), failed_job)):
        return None
    return launchpad(job, {**(config if job == failed_job else about), **options})


def _label(action: Action) -> str:
    job, options = job_for(action)
    if action.name:
        return job or "sources"
    return "Confirm this plan" if "confirm" in options else ", ".join(f"{key}: {each}" for key, each in options.items())
