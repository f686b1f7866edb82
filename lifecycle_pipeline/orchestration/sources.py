"""The sources in Dagster: their state, lag and last error as an asset, and jobs that steer them."""

import hashlib
from collections import Counter
from datetime import datetime
from typing import Any

import dagster as dg
import pydantic

from lifecycle_pipeline.actions.collecting import source_control
from lifecycle_pipeline.actions.collecting.source_control import SourceStatus, source_status
from lifecycle_pipeline.model.stops import TreatAs
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.markdown import asset_link, escaped
from lifecycle_pipeline.orchestration.runs import run_store
from lifecycle_pipeline.orchestration.sensing import current_datasets, running_sensor
from lifecycle_pipeline.orchestration.tiers import OVERVIEW_GROUP
from lifecycle_pipeline.orchestration.use_cases import ConfirmConfig, DatasetConfig, use_case_job
from lifecycle_pipeline.store.home import Store

SOURCES = dg.AssetKey("sources")
_WORST_FIRST = ("failing", "paused", "behind", "new", "current")


class SourceConfig(DatasetConfig):
    source: str = pydantic.Field("", description="A source's name or kind. Empty for all of the dataset's.")


class RebuildConfig(SourceConfig, ConfirmConfig):
    starting_offsets: str = pydantic.Field("", description="earliest, latest or JSON. Empty for the definition's.")
    treat_as: TreatAs | None = pydantic.Field(
        None, description="For a stopped source: whether the rows in doubt are new, or were collected before."
    )
    after: Any = pydantic.Field(None, description="For a stopped database source: the last collected row's cursor.")


def pause_source(store: Store, config: SourceConfig) -> str:
    """Stops collecting from a source. It keeps its position, and the rules go on."""
    return f"Paused {', '.join(source_control.pause(store, config.dataset, config.source))}."


def resume_source(store: Store, config: SourceConfig) -> str:
    """Collects from a paused or failing source again."""
    return f"Resumed {', '.join(source_control.resume(store, config.dataset, config.source))}."


def rebuild_source(store: Store, config: RebuildConfig) -> str:
    """Tells a stopped source how to go on, or reads Kafka again. No offset is counted twice."""
    from lifecycle_pipeline.actions.collecting.rebuild import rebuild

    offsets, after = config.starting_offsets or None, None if config.after == "" else config.after
    reports = rebuild(
        store, config.dataset, offsets, source=config.source, treat_as=config.treat_as, after=after, yes=config.answer
    )
    return "\n".join(["The checkpoint is rebuilt.", *map(str, reports)])


def _statuses(store: Store, blueprint: Blueprint) -> list[SourceStatus]:
    found = (each for dataset in current_datasets(store, blueprint) for each in source_status(store, dataset.name))
    return sorted(found, key=lambda each: _WORST_FIRST.index(each.state))


def _clock(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def _described(status: SourceStatus) -> str:
    """A paragraph, as a table would push the error out of sight."""
    lines = [
        f"**{status.state}** · {asset_link(status.dataset, status.dataset, 'collected')} · {escaped(status.source)}"
    ]
    if status.lag:
        since = (
            f", last caught up at {_clock(status.caught_up)}" if status.caught_up and status.state != "current" else ""
        )
        lines.append(f"Lag: {escaped(status.lag)}{since}")
    if status.last_error_at:
        lines.append(f"Last error, at {_clock(status.last_error_at)}: {escaped(status.last_error)}")
    if status.next_try:
        lines.append(f"Next try at {_clock(status.next_try)}")
    return "  \n".join(lines)


def _metadata(statuses: list[SourceStatus]) -> dict[str, Any]:
    states = Counter(each.state for each in statuses)
    counts = {state: states[state] for state in ("failing", "paused", "behind")}
    return {"sources": dg.MetadataValue.md("\n\n".join(map(_described, statuses))), **counts}


def build(blueprint: Blueprint) -> dg.Definitions:
    if not any(dataset.definition.sources for dataset in blueprint.datasets.values()):
        return dg.Definitions()

    @dg.asset(
        key=SOURCES, group_name=OVERVIEW_GROUP, description="Each source with its lag and last error, worst first."
    )
    def sources(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        with run_store(context) as store:
            return dg.MaterializeResult(metadata=_metadata(_statuses(store, blueprint)))

    @running_sensor(seconds=15)
    def show_sources(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Brings the asset `sources` up to date whenever a source's state, lag or error has changed."""
        metadata = _metadata(_statuses(Store(interface="dagster"), blueprint))
        cursor = hashlib.sha256(metadata["sources"].value.encode()).hexdigest()
        if cursor == context.cursor:
            return dg.SensorResult(skip_reason="No source has changed.")
        return dg.SensorResult(asset_events=[dg.AssetMaterialization(SOURCES, metadata=metadata)], cursor=cursor)

    jobs = [use_case_job(pause_source, blueprint), use_case_job(resume_source, blueprint)]
    return dg.Definitions(
        assets=[sources], sensors=[show_sources], jobs=[*jobs, use_case_job(rebuild_source, blueprint)]
    )
