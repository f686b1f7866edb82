"""What the sensors share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import dagster as dg

from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.tiers import tier_names
from lifecycle_pipeline.store.catalog import load_dataset
from lifecycle_pipeline.store.home import Store

WITH_PROCESS = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
UNFINISHED = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.NOT_STARTED, *WITH_PROCESS]


def running_sensor(*, seconds: int, job: Any = None) -> Callable[[Callable[..., Any]], dg.SensorDefinition]:
    """A sensor that is on from the start, described by its docstring."""
    return lambda tick: dg.sensor(
        minimum_interval_seconds=seconds,
        job=job,
        description=tick.__doc__,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )(tick)


def current_datasets(store: Store, blueprint: Blueprint) -> Iterator[Dataset]:
    """As they are now. Those whose tiers have changed, or that are gone, wait for the definitions to be reloaded."""
    for name, loaded in blueprint.datasets.items():
        with suppress(LifecycleError):
            dataset = load_dataset(store, name)
            if tier_names(dataset) == tier_names(loaded):
                yield dataset


@contextmanager
def sparing_others(context: dg.SensorEvaluationContext, dataset: str, problems: list[str]) -> Iterator[None]:
    """Whatever goes wrong with one dataset is noted, and the tick goes on to the next."""
    try:
        yield
    except Exception as error:
        problems.append(f"'{dataset}': {error.problem if isinstance(error, LifecycleError) else repr(error)}")
        context.log.warning(problems[-1])
