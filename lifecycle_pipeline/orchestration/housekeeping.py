"""Keeping the store and Dagster's own records in order."""

from datetime import UTC, datetime, timedelta

import dagster as dg

from lifecycle_pipeline.actions.ageing import clean_up as cleaning
from lifecycle_pipeline.model.errors import LifecycleError, RefusedError
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.dead_runs import free_dead_runs
from lifecycle_pipeline.orchestration.erasing import forget_filters
from lifecycle_pipeline.orchestration.pruning import prune
from lifecycle_pipeline.orchestration.sensing import UNFINISHED, current_datasets, running_sensor, sparing_others
from lifecycle_pipeline.orchestration.site import here
from lifecycle_pipeline.orchestration.use_cases import use_case_job
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.maintenance.clean_up import needs_clean_up

# Those of plans that nobody confirmed. With the sensor's interval, that is an hour.
_FILTERS_KEPT = timedelta(minutes=50)


class CleanUpConfig(dg.Config):
    datasets: list[str]


def clean_up(store: Store, config: CleanUpConfig) -> str:
    """Gives back the space of rows that are past their undo window. Every cycle does so too."""
    problems = []
    for name in config.datasets:
        try:
            cleaning.clean_up(store, name)
        except LifecycleError as error:
            problems.append(f"'{name}': {error.problem}")
    if problems:
        raise RefusedError("\n".join(problems), changed="Any other datasets were cleaned up.")
    return f"Cleaned up {', '.join(config.datasets)}."


def build(blueprint: Blueprint) -> dg.Definitions:
    job = use_case_job(clean_up, blueprint)

    @running_sensor(seconds=300, job=job)
    def give_space_back(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Cleans up datasets whose undo window has passed with no cycle to do it."""
        due, problems = [], list[str]()
        if blueprint.datasets and not context.instance.get_runs(dg.RunsFilter(job_name=job.name, statuses=UNFINISHED)):
            store = Store(here().home)
            for dataset in current_datasets(store, blueprint):
                with sparing_others(context, dataset.name, problems):
                    due += [dataset.name] if needs_clean_up(store, dataset) else []
        if due:
            return dg.RunRequest(run_config={"datasets": due})
        return dg.SkipReason(" ".join(["There is nothing to clean up.", *problems]))

    @running_sensor(seconds=30)
    def fail_dead_runs(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Fails runs whose process is gone, so that their work is launched again."""
        origin = context.code_location_origin
        return dg.SkipReason(
            f"Runs freed: {free_dead_runs(context.instance, origin.location_name if origin else None)}."
        )

    @running_sensor(seconds=600)
    def prune_history(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Deletes old runs with their files. The store's own log and statistics stay."""
        forget_filters(context.instance, before=datetime.now(UTC) - _FILTERS_KEPT)
        return dg.SkipReason(f"Runs pruned: {prune(context.instance, datetime.now(UTC))}.")

    return dg.Definitions(jobs=[job], sensors=[give_space_back, fail_dead_runs, prune_history])
