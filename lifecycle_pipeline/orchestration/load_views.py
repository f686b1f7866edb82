"""Each load view as a job over its history tables, which are assets downstream of collected, and its schedule."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NoReturn

import dagster as dg

from lifecycle_pipeline.actions.load_views.control import ask_to_stop
from lifecycle_pipeline.actions.load_views.in_dagster import BEGUN_TAG, job_name, reserved_run, schedule_name
from lifecycle_pipeline.actions.watching.status import status_of
from lifecycle_pipeline.model.errors import LifecycleError, RefusedError
from lifecycle_pipeline.model.load_request import LoadRequest
from lifecycle_pipeline.model.load_view import LoadView
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.schedules import cron_rule, sentence
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.facts import FactReader
from lifecycle_pipeline.orchestration.failure import PlainFailure
from lifecycle_pipeline.orchestration.markdown import escaped
from lifecycle_pipeline.orchestration.pages import DatasetPages
from lifecycle_pipeline.orchestration.runs import OUTCOME_TAG, TASK_TAG, run_store
from lifecycle_pipeline.orchestration.site import here
from lifecycle_pipeline.orchestration.tiers import history_key, tier_key
from lifecycle_pipeline.orchestration.use_cases import flat_config
from lifecycle_pipeline.orchestration.workers import summariser_for
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.load_runs import LoadRun
from lifecycle_pipeline.store.home import Store

_RANGE = {
    "all_rows": dg.Field(bool, False, description="Every row that the view lacks."),
    "start": dg.Field(dg.Noneable(str), is_required=False, description="Only rows from this time on. In quotes."),
    "end": dg.Field(dg.Noneable(str), is_required=False, description="Only rows before this time. In quotes."),
    "batch": dg.Field(dg.Noneable(int), is_required=False, description="Only the rows of this batch."),
    "parameters": dg.Field({str: str}, is_required=False, description="Recorded, and $name in the view's 'where'."),
}


def build(blueprint: Blueprint) -> dg.Definitions:
    return dg.Definitions.merge(dg.Definitions(), *(_view(*each, blueprint) for each in blueprint.views.items()))


def _view(name: str, view: LoadView, blueprint: Blueprint) -> dg.Definitions:
    datasets = [blueprint.datasets[each] for each in view.datasets if each in blueprint.datasets]

    site = here()

    @dg.multi_asset(
        # With a capital, so that no name of a job or of a dataset can collide with it.
        name=site.named(f"History_{name}"),
        specs=[_spec(dataset, name, view) for dataset in datasets],
        config_schema=_RANGE,
        can_subset=True,
    )
    def history(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with site.entered():
            yield from _load(context, name)

    job = dg.define_asset_job(
        site.named(job_name(name)),
        [history],
        config=flat_config(history.op.name, _RANGE),
        description=f"Loads the new rows of {', '.join(view.datasets)} into history_{name}.",
        executor_def=dg.in_process_executor,
        run_tags={TASK_TAG: "load"} | site.run_tags,
    )
    return dg.Definitions(
        assets=[history], jobs=[job], schedules=[_schedule(name, view, job)] if view.schedules else []
    )


def _schedule(name: str, view: LoadView, job: Any) -> dg.ScheduleDefinition:
    """One for all of the view's rules, which is what makes those that coincide give one run."""
    return dg.ScheduleDefinition(
        here().named(schedule_name(name)),
        cron_schedule=[cron_rule(each) for each in view.schedules],
        execution_timezone=view.timezone,
        job=job,
        description=" ".join(f"{sentence(each, view.timezone)}." for each in view.schedules),
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )


def _spec(dataset: Dataset, name: str, view: LoadView) -> dg.AssetSpec:
    scopes = ", ".join(dataset.histories[name])
    return dg.AssetSpec(
        history_key(dataset.name, name),
        deps=[tier_key(dataset.name)],
        group_name=here().named(dataset.name),
        description=f"{escaped(view.description)}\n\nOne row sums up one period of a scope: {scopes}.".strip(),
        kinds={"polars", "duckdb"},
        skippable=True,
    )


def _load(context: dg.AssetExecutionContext, view: str) -> Iterator[dg.MaterializeResult[None]]:
    from lifecycle_pipeline.actions.load_views.running import carry_out, reserved

    names, own_id = sorted(key.path[-2] for key in context.selected_asset_keys), context.run.run_id
    config = context.op_execution_context.op_config
    with run_store(context, job=job_name(view), config=config) as store, ExitStack() as stack:
        request = replace(LoadRequest(**config), datasets=tuple(names))
        number = reserved_run(context.run.tags, context.run.parent_run_id)
        number = number or stack.enter_context(reserved(store, view, request))
        context.instance.add_run_tags(own_id, {BEGUN_TAG: own_id})
        if _is_cancelled(context):
            ask_to_stop(store, number, by="a cancellation in Dagster")
        try:
            run = carry_out(store, view, request, run=number, summariser=summariser_for(context))
        except (LifecycleError, KeyboardInterrupt, dg.DagsterExecutionInterruptedError):
            yield from _results(context, store, view, catalog.loads.datasets_of(store, number))
            raise
        context.log.info(str(run))
        yield from _results(
            context, store, view, names if run.is_complete else catalog.loads.datasets_of(store, number)
        )
        if run.state == "STOPPED" and not run.is_complete:
            _end_as_cancelled(context)
        completed(run)


def _results(
    context: dg.AssetExecutionContext, store: Store, view: str, loaded: list[str]
) -> Iterator[dg.MaterializeResult[None]]:
    reader = FactReader(store, context.instance)
    for name in loaded:
        pages, key = DatasetPages(store, reader.of(status_of(store, name))), history_key(name, view)
        if key in pages.keys and key in context.selected_asset_keys:
            yield pages.result(key)


def _is_cancelled(context: dg.AssetExecutionContext) -> bool:
    run = context.instance.get_run_by_id(context.run.run_id)
    return not run or run.status in (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)


def _end_as_cancelled(context: dg.AssetExecutionContext) -> NoReturn:
    """A load that was stopped has not failed. Dagster ends a run that is being cancelled so, whatever its steps did."""
    context.instance.add_run_tags(context.run.run_id, {OUTCOME_TAG: "stopped"})
    if not _is_cancelled(context):
        context.instance.report_run_canceling(context.run, "The load was stopped.")
    raise PlainFailure("The load was stopped. Each dataset is loaded wholly or not at all.")


def completed(run: LoadRun) -> LoadRun:
    """Fails the Dagster run unless every dataset was done."""
    if not run.is_complete:
        raise RefusedError(str(run), changed="Each dataset is changed wholly or not at all.")
    return run
