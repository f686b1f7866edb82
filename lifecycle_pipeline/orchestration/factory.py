"""The one place where Dagster's definitions are put together."""

from collections.abc import Callable

import dagster as dg

from lifecycle_pipeline.orchestration import (
    chains,
    collect_job,
    dataset_jobs,
    definition_jobs,
    erasing,
    housekeeping,
    init_job,
    launching,
    load_view_jobs,
    load_views,
    overview,
    recovery_jobs,
    reloading,
    reporting,
    source_jobs,
    watch_jobs,
)
from lifecycle_pipeline.orchestration.blueprint import Blueprint, load_blueprint

BUILDERS: tuple[Callable[[Blueprint], dg.Definitions], ...] = (
    chains.build,
    overview.build,
    launching.build,
    reporting.build,
    init_job.build,
    definition_jobs.build,
    dataset_jobs.build,
    collect_job.build,
    watch_jobs.build,
    recovery_jobs.build,
    erasing.build,
    source_jobs.build,
    load_views.build,
    load_view_jobs.build,
    reloading.build,
    housekeeping.build,
)


def build_definitions() -> dg.Definitions:
    blueprint = load_blueprint()
    # A process for each step would cost more than a small cycle. Polars uses every core as it is.
    in_process = dg.Definitions(executor=dg.in_process_executor)
    return dg.Definitions.merge(in_process, *(build(blueprint) for build in BUILDERS))
