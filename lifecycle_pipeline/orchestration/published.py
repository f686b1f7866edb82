"""A dataset's published copy as an asset, and the sensor that has it follow the rows."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import dagster as dg

from lifecycle_pipeline.engine.publish_due import LEAST_SECONDS_BETWEEN, is_due, rows_version
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.launching import launch_due
from lifecycle_pipeline.orchestration.markdown import Metadata, escaped, prose
from lifecycle_pipeline.orchestration.pages import SHOWS_TAG
from lifecycle_pipeline.orchestration.runs import run_store
from lifecycle_pipeline.orchestration.sensing import running_sensor
from lifecycle_pipeline.orchestration.site import here
from lifecycle_pipeline.orchestration.tiers import PUBLISHED, tier_key, tier_names
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import current_dataset


def build(blueprint: Blueprint) -> dg.Definitions:
    if not (assets := [_asset(each) for each in blueprint.datasets.values() if each.definition.publish]):
        return dg.Definitions()
    job = dg.define_asset_job(
        here().named("publish_copies"),
        assets,
        description="Brings published copies up to date. A sensor launches the part of it that is due.",
        executor_def=dg.in_process_executor,
        run_tags=here().run_tags,
    )

    @running_sensor(seconds=10, job=job)
    def publish_new_rows(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Publishes each dataset whose rows have changed since it was last published here."""
        due = partial(_copy_if_due, context.instance, blueprint)
        return launch_due(context, blueprint, "publish", due, "No published copy is due.")

    return dg.Definitions(assets=assets, jobs=[job], sensors=[publish_new_rows])


def _asset(loaded: Dataset) -> dg.AssetsDefinition:
    site, name = here(), loaded.name
    spec = dg.AssetSpec(
        tier_key(name, PUBLISHED),
        deps=[tier_key(name, tier) for tier in tier_names(loaded)],
        group_name=site.named(name),
        description=escaped(f"The whole history, for other tools, at {loaded.definition.publish}."),
        kinds={"parquet"},
    )

    # With a capital, so that no name of a job or of a dataset can collide with it.
    @dg.multi_asset(name=site.named(f"Published_{name}"), specs=[spec], can_subset=True)
    def published(context: dg.AssetExecutionContext) -> Iterator[Any]:
        from lifecycle_pipeline.engine.publishing import publish_unless_copied

        with site.entered(), run_store(context, config={"dataset": name}) as store:
            dataset = current_dataset(store, name)
            # Read first: rows that arrive in between are published again, and never missed.
            state, place = rows_version(store, dataset), dataset.definition.publish
            if not place:
                raise RefusedError(f"'{name}' has no 'publish' folder in its definition any more.")
            if not (outcome := publish_unless_copied(store, dataset, place)):
                raise RefusedError(f"{place} is not this store's to write.", "The job 'publish' takes it over.")
            context.log.info(str(outcome))
            metadata: Metadata = {
                "outcome": prose(str(outcome)),
                "dagster/uri": outcome.target,
                "written": len(outcome.written),
            }
            yield dg.MaterializeResult(asset_key=spec.key, metadata=metadata, tags={SHOWS_TAG: state})

    return published


def _copy_if_due(instance: dg.DagsterInstance, blueprint: Blueprint, store: Store, dataset: Dataset) -> list[str]:
    if not blueprint.datasets[dataset.name].definition.publish:
        return []
    version, event = None, instance.get_latest_materialization_event(tier_key(dataset.name, PUBLISHED))
    if event and (record := event.asset_materialization):
        if 0 <= time.time() - event.timestamp < LEAST_SECONDS_BETWEEN:
            return []
        version = (record.tags or {}).get(SHOWS_TAG)
    return [PUBLISHED] if is_due(store, dataset, version) else []
