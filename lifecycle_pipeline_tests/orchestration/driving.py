"""Doing in this process what Dagster's daemon and launchpad do."""

import os
import re

import dagster as dg

from lifecycle_pipeline.orchestration.factory import build_definitions


def launch(instance, job, config=None, *, assets=None, tags=None, defs=None):
    keys = assets and [dg.AssetKey.from_coercible(key.split("/") if isinstance(key, str) else key) for key in assets]
    found = (defs or build_definitions()).get_repository_def().get_job(job)
    return found.execute_in_process(config, instance, asset_selection=keys, tags=tags, raise_on_error=False)


def confirmed(instance, job, config, **options):
    """The config with the code of the plan that the job shows for it."""
    planned = launch(instance, job, config, **options)
    return config | {"confirm": re.search(r"'confirm: (\w+)'", logged(instance, planned))[1]}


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
