"""What every run shares: its tags, its store, and how it fails."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.store.disk import STORAGE_ERRORS
from lifecycle_pipeline.store.home import Store

DATASET_TAG = "lifecycle/dataset"
TASK_TAG = "lifecycle/task"
AS_OF_TAG = "lifecycle/as_of"
WHO_TAG = "lifecycle/who"
PLAN_TAG = "lifecycle/plan_code"
OUTCOME_TAG = "outcome"

RunContext = dg.OpExecutionContext | dg.AssetExecutionContext


@contextmanager
def run_store(context: RunContext, *, create: bool = False) -> Iterator[Store]:
    """The store, reporting to the run's log. A failure that users can act on ends the run with its message alone."""
    tags = context.run.tags
    launcher = tags.get(WHO_TAG) or tags.get("dagster/sensor_name") or tags.get("dagster/schedule_name")
    try:
        yield Store(
            create=create,
            who=f"Dagster ({launcher or f'run {context.run.run_id[:8]}'})",
            notify=context.log.info,
            interface="dagster",
        )
    except (LifecycleError, *STORAGE_ERRORS) as error:
        context.log.error(message := error.told_in("dagster") if isinstance(error, LifecycleError) else str(error))
        raise dg.Failure(message, allow_retries=False) from None
