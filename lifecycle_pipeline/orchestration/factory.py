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
    notifying,
    overview,
    published,
    recovery_jobs,
    reloading,
    reporting,
    source_jobs,
    watch_jobs,
)
from lifecycle_pipeline.orchestration.blueprint import Blueprint, load_blueprint
from lifecycle_pipeline.orchestration.site import OWN_LOCATION, Site

BUILDERS: tuple[Callable[[Blueprint], dg.Definitions], ...] = (
    chains.build,
    overview.build,
    launching.build,
    published.build,
    notifying.build,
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


def build_definitions(site: Site = OWN_LOCATION) -> dg.Definitions:
    # A process for each step would cost more than a small cycle. Polars uses every core as it is.
    # Our jobs say so themselves. This is for the button "Materialize", where the choice is ours.
    default = dg.Definitions(executor=None if site.is_shared else dg.in_process_executor)
    with site.entered():
        blueprint = load_blueprint()
        return dg.Definitions.merge(default, *(build(blueprint) for build in BUILDERS))
