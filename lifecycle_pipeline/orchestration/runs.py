"""What every run shares: its tags, its store, and how it fails."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from lifecycle_pipeline.actions.collecting.reports import BatchesRefusedError
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.orchestration.failure import PlainFailure
from lifecycle_pipeline.orchestration.links import Config, asset_address, cures
from lifecycle_pipeline.orchestration.site import here
from lifecycle_pipeline.orchestration.tiers import details_key
from lifecycle_pipeline.store.disk import STORAGE_ERRORS
from lifecycle_pipeline.store.home import Store

DATASET_TAG = "lifecycle/dataset"
TASK_TAG = "lifecycle/task"
AS_OF_TAG = "lifecycle/as_of"
WHO_TAG = "lifecycle/who"
PLAN_TAG = "lifecycle/plan_code"
PARENT_TAG = "lifecycle/for_run"
OUTCOME_TAG = "outcome"

RunContext = dg.OpExecutionContext | dg.AssetExecutionContext


@contextmanager
def run_store(
    context: RunContext, *, create: bool = False, job: str | None = None, config: Config | None = None
) -> Iterator[Store]:
    """The store, reporting to the run's log. A failure that users can act on ends the run with links to its cures.

    `job` is the one to launch again with other options, and `config` says what the run is about.
    """
    tags = context.run.tags
    launcher = tags.get(WHO_TAG) or tags.get("dagster/sensor_name") or tags.get("dagster/schedule_name")
    try:
        yield Store(
            here().home,
            create=create,
            who=f"Dagster ({launcher or f'run {context.run.run_id[:8]}'})",
            notify=context.log.info,
            interface="dagster" if isinstance(context, dg.AssetExecutionContext) else "dagster job",
        )
    except (LifecycleError, *STORAGE_ERRORS) as error:
        context.log.error(message := told(error) if isinstance(error, LifecycleError) else str(error))
        addresses = cures(error.next_steps, job, config or {}) if isinstance(error, LifecycleError) else {}
        if dataset := (config or {}).get("dataset"):
            addresses["The dataset's page"] = asset_address(details_key(dataset))
        raise PlainFailure(message, as_links(addresses)) from None


def as_links(addresses: dict[str, str]) -> dict[str, dg.UrlMetadataValue]:
    """The only metadata that a run's log shows as a link, without a dialog."""
    return {label: dg.MetadataValue.url(address) for label, address in addresses.items()}


def told(error: LifecycleError) -> str:
    """Without the rows that a refusal quotes: Dagster's storage holds none, as `erase` could not reach them."""
    if isinstance(error, BatchesRefusedError):
        error = LifecycleError(error.without_examples, error.next_steps, changed=error.changed)
    return error.told_in("dagster")
