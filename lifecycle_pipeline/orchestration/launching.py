"""The sensors that launch what is due. Each serves all datasets, as every sensor costs time even when idle."""

import time
from collections.abc import Callable
from itertools import takewhile

import dagster as dg

from lifecycle_pipeline.actions.collecting.polling import has_news
from lifecycle_pipeline.actions.watching.status import due_rules
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset, child_name
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.runs import DATASET_TAG, OUTCOME_TAG, TASK_TAG
from lifecycle_pipeline.orchestration.sensing import UNFINISHED, current_datasets, running_sensor, sparing_others
from lifecycle_pipeline.orchestration.site import here
from lifecycle_pipeline.orchestration.tiers import tier_key, tier_names
from lifecycle_pipeline.store.home import Store

AGEING_JOB = "collect_and_age"
# Dagster drops a tick that takes a minute, as one with many slow sources could.
_TICK_SECONDS = 30
_FIRST_RETRY_SECONDS = 30
_MOST_DOUBLINGS = 5


def build(blueprint: Blueprint) -> dg.Definitions:
    if not blueprint.datasets:
        return dg.Definitions()
    keys = [tier_key(name, tier) for name, dataset in blueprint.datasets.items() for tier in tier_names(dataset)]
    job = dg.define_asset_job(
        here().named(AGEING_JOB),
        dg.AssetSelection.assets(*keys),
        description="Collects from the sources and runs the rules. Sensors launch the part of it that is due.",
        executor_def=dg.in_process_executor,
        run_tags=here().run_tags,
    )

    @running_sensor(seconds=10, job=job)
    def collect_new_rows(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Collects for each dataset whose sources have something new."""
        return launch_due(context, blueprint, "collect", _tiers_with_news, "No source has anything new.")

    @running_sensor(seconds=10, job=job)
    def age_due_rows(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Runs the rules of active datasets when rows have passed their cutoff, as often as each may."""
        return launch_due(context, blueprint, "cycle", _tiers_due, "No rule is due.")

    return dg.Definitions(jobs=[job], sensors=[collect_new_rows, age_due_rows])


def _tiers_with_news(store: Store, dataset: Dataset) -> list[str]:
    return [COLLECTED] if has_news(store, dataset) else []


def _tiers_due(store: Store, dataset: Dataset) -> list[str]:
    return [child_name(number) for number in due_rules(store, dataset)]


def launch_due(
    context: dg.SensorEvaluationContext,
    blueprint: Blueprint,
    task: str,
    wanted: Callable[[Store, Dataset], list[str]],
    idle: str,
) -> dg.SensorResult:
    """One run for each dataset of which `wanted` names assets, unless one is under way or has just failed."""
    # Read before the store: a run that ends in between would otherwise be launched again, with nothing to do.
    under_way = context.instance.get_runs(dg.RunsFilter(statuses=UNFINISHED, tags={TASK_TAG: task} | here().run_tags))
    busy = {run.tags.get(DATASET_TAG) for run in under_way}
    store, requests, problems = Store(here().home), [], list[str]()
    deadline = time.monotonic() + _TICK_SECONDS
    # Each tick starts after the dataset that the last one reached, so slow ones starve no other.
    last = context.cursor or ""
    for dataset in sorted(current_datasets(store, blueprint), key=lambda each: (each.name <= last, each.name)):
        tags = {DATASET_TAG: dataset.name, TASK_TAG: task} | here().run_tags
        with sparing_others(context, dataset.name, problems):
            tiers = [] if dataset.name in busy else wanted(store, dataset)
            if tiers and not _resting(context.instance, tags):
                keys = [tier_key(dataset.name, tier) for tier in tiers]
                requests.append(dg.RunRequest(asset_selection=keys, tags=tags))
        if time.monotonic() >= deadline:
            context.update_cursor(dataset.name)
            break
    return dg.SensorResult(requests) if requests else dg.SensorResult(skip_reason=" ".join([idle, *problems]))


def _resting(instance: dg.DagsterInstance, tags: dict[str, str]) -> bool:
    """The wait doubles with each run in a row that was cut short, or failed in a way that the store did not note."""

    def would_repeat(record: dg.RunRecord) -> bool:
        return not record.dagster_run.is_success and OUTCOME_TAG not in record.dagster_run.tags

    failed = list(takewhile(would_repeat, instance.get_run_records(dg.RunsFilter(tags=tags), _MOST_DOUBLINGS + 1)))
    waited = time.time() - failed[0].update_timestamp.timestamp() if failed else -1
    return bool(0 <= waited < _FIRST_RETRY_SECONDS * 2 ** (len(failed) - 1))
