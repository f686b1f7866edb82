"""What the sensors share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg

from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.site import here
from lifecycle_pipeline.orchestration.tiers import tier_names
from lifecycle_pipeline.store.catalog.definitions import load_datasets
from lifecycle_pipeline.store.home import Store

WITH_PROCESS = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
UNFINISHED = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.NOT_STARTED, *WITH_PROCESS]


def running_sensor(*, seconds: int, job: Any = None) -> Callable[[Callable[..., Any]], dg.SensorDefinition]:
    """A sensor that is on from the start, described by its docstring."""
    site = here()

    def define(tick: Callable[..., Any]) -> dg.SensorDefinition:
        @dg.sensor(
            name=site.named(tick.__name__),
            minimum_interval_seconds=seconds,
            job=job,
            description=tick.__doc__,
            default_status=dg.DefaultSensorStatus.RUNNING,
        )
        def sensor(context: dg.SensorEvaluationContext) -> Any:
            with site.entered():
                return tick(context)

        return sensor

    return define


def current_datasets(store: Store, blueprint: Blueprint) -> list[Dataset]:
    """As they are now. Those that are new, or whose tiers have changed, wait for the definitions to be reloaded."""
    loaded = {name: tier_names(dataset) for name, dataset in blueprint.datasets.items()}
    return [dataset for dataset in load_datasets(store) if tier_names(dataset) == loaded.get(dataset.name)]


@contextmanager
def sparing_others(context: dg.SensorEvaluationContext, dataset: str, problems: list[str]) -> Iterator[None]:
    """Whatever goes wrong with one dataset is noted, and the tick goes on to the next."""
    try:
        yield
    except Exception as error:
        problems.append(f"'{dataset}': {error.problem if isinstance(error, LifecycleError) else repr(error)}")
        context.log.warning(problems[-1])
