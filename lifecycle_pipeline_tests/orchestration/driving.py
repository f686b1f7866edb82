"""Doing in this process what Dagster's daemon and launchpad do."""

import os
import re
from urllib.parse import parse_qs, urlsplit

import dagster as dg
from dagster_shared.yaml_utils import load_run_config_yaml

from lifecycle_pipeline.orchestration.factory import build_definitions


def launch(instance, job, config=None, *, assets=None, tags=None, defs=None):
    keys = assets and [dg.AssetKey.from_coercible(key.split("/") if isinstance(key, str) else key) for key in assets]
    found = (defs or build_definitions()).get_repository_def().get_job(job)
    return found.execute_in_process(config, instance, asset_selection=keys, tags=tags, raise_on_error=False)


def confirmed(instance, job, config, **options):
    """The config behind the link that ends the job's plan."""
    linked_job, linked = launchpad(links(launch(instance, job, config, **options))["Confirm this plan"])
    assert linked_job == job
    return linked


def links(result):
    """Those that end a run's log, by their labels."""
    found = {}
    for event in result.all_events:
        if event.is_successful_output:
            found |= plain(event.step_output_data.metadata)
        elif event.is_step_failure and event.step_failure_data.user_failure_data:
            found |= plain(event.step_failure_data.user_failure_data.metadata)
    return found


def launchpad(address):
    """The job that an address opens, and its config as Dagster reads it."""
    parts = urlsplit(address)
    job = re.fullmatch(r"/locations/lifecycle/jobs/(\w+)/playground/setup", parts.path)[1]
    return job, load_run_config_yaml(parse_qs(parts.query)["config"][0])


def page(instance, key):
    """The metadata of an asset's latest record."""
    event = instance.get_latest_materialization_event(dg.AssetKey(key.split("/")))
    return event and plain(event.asset_materialization.metadata)


def read(markdown):
    """As a person does: without images, addresses, escapes and special spaces."""
    text = re.sub(r"!\[.*?\]\(.*?\)\s?|(?<!\\)\]\(.*?\)|(?<!\\)[\[*]|\u200b", "", markdown)
    return " ".join(re.sub(r"\\(.)", r"\1", text).replace("\N{NON-BREAKING HYPHEN}", "-").split())


def addresses(shown):
    """Of all links in a page, by their text."""
    markdown = " ".join(each for each in shown.values() if isinstance(each, str))
    return {read(text): address for text, address in re.findall(r"(?<!!)\[([^\[\]]+)\]\((/\S*?)\)", markdown)}


def materialize(instance, *assets, **options):
    return launch(instance, "collect_and_age", assets=assets, **options)


def tick(instance, sensor, cursor=None, defs=None):
    repository = (defs or build_definitions()).get_repository_def()
    with dg.build_sensor_context(instance, cursor, repository_def=repository) as context:
        return repository.get_sensor_def(sensor).evaluate_tick(context)


def follow(instance, sensor, job="collect_and_age", tags=None, defs=None):
    """One tick, and the runs that it asks for."""
    return [
        launch(instance, job, ask.run_config, assets=ask.asset_selection, tags=ask.tags | (tags or {}), defs=defs)
        for ask in tick(instance, sensor, defs=defs).run_requests
    ]


def logged(instance, result):
    return "\n".join(entry.user_message for entry in instance.all_logs(result.run_id) if not entry.dagster_event)


def materialized(result):
    """Plain metadata values, by asset."""
    found = [event.materialization for event in result.get_asset_materialization_events()]
    return {each.asset_key.to_user_string(): plain(each.metadata) for each in found}


def plain(metadata):
    return {name: value.value for name, value in metadata.items()}


def deliver(path, text):
    """A file that was finished long ago, so that a source need not wait for it to settle."""
    path.write_text(text)
    os.utime(path, (1e9, 1e9))
