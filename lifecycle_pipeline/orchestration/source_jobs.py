"""Jobs that steer sources."""

from typing import Any

import dagster as dg
import pydantic

from lifecycle_pipeline.actions.collecting import source_control
from lifecycle_pipeline.model.stops import TreatAs
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.use_cases import ConfirmConfig, DatasetConfig, use_case_job
from lifecycle_pipeline.store.home import Store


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


def build(blueprint: Blueprint) -> dg.Definitions:
    use_cases = (pause_source, resume_source, rebuild_source) if blueprint.has_sources else ()
    return dg.Definitions(jobs=[use_case_job(each, blueprint) for each in use_cases])
