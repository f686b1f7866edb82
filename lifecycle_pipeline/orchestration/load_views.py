"""Each load view as a job over its history tables, which are assets downstream of collected, and its schedule."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import dagster as dg

from lifecycle_pipeline.actions.load_views.control import describe_schedules
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.load_request import LoadRequest
from lifecycle_pipeline.model.load_view import LoadView
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.schedules import cron_rule, sentence
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.markdown import escaped, table
from lifecycle_pipeline.orchestration.runs import TASK_TAG, run_store
from lifecycle_pipeline.orchestration.sensing import running_sensor, sparing_others
from lifecycle_pipeline.orchestration.tiers import Metadata, tier_key
from lifecycle_pipeline.orchestration.use_cases import flat_config
from lifecycle_pipeline.orchestration.workers import summariser_for
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.definitions import load_dataset, view_named
from lifecycle_pipeline.store.catalog.load_runs import RESERVED_RUN_TAG, LoadRun
from lifecycle_pipeline.store.home import Store

_RANGE = {
    "all_rows": dg.Field(bool, False, description="Every row that the view lacks."),
    "start": dg.Field(dg.Noneable(str), is_required=False, description="Only rows from this time on. In quotes."),
    "end": dg.Field(dg.Noneable(str), is_required=False, description="Only rows before this time. In quotes."),
    "batch": dg.Field(dg.Noneable(int), is_required=False, description="Only the rows of this batch."),
    "parameters": dg.Field({str: str}, is_required=False, description="Recorded, and $name in the view's 'where'."),
}


def build(blueprint: Blueprint) -> dg.Definitions:
    @running_sensor(seconds=15)
    def report_loads(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Shows on the history assets the loads done outside Dagster, and rebuilds and rollbacks."""
        store, seen, events = Store(), json.loads(context.cursor or "{}"), []
        for view in blueprint.views:
            with sparing_others(context, view, []):
                for run in catalog.load_runs.latest(store, view, 1, only_complete=True):
                    events += _unreported(context.instance, store, run) if seen.get(view) != run.run else []
                    seen[view] = run.run
        return dg.SensorResult(asset_events=events, cursor=json.dumps(seen))

    views = [_view(name, view, blueprint) for name, view in blueprint.views.items()]
    return dg.Definitions.merge(dg.Definitions(sensors=[report_loads] if views else []), *views)


def _unreported(instance: dg.DagsterInstance, store: Store, run: LoadRun) -> list[Any]:
    keys = {name: _key(name, run.view) for name in view_named(store, run.view).datasets}
    for event in instance.get_latest_materialization_events(list(keys.values())).values():
        shown = event and event.asset_materialization and event.asset_materialization.metadata.get("load_run")
        if shown and shown.value == str(run.run):
            return []
    return [dg.AssetMaterialization(key, metadata=_metadata(store, name, run)) for name, key in keys.items()]


def _key(dataset: str, view: str) -> dg.AssetKey:
    return tier_key(dataset, f"history_{view}")


def _view(name: str, view: LoadView, blueprint: Blueprint) -> dg.Definitions:
    datasets = [blueprint.datasets[each] for each in view.datasets if each in blueprint.datasets]

    @dg.multi_asset(
        name=f"History_{name}",  # with a capital, so that no name of a job or of a dataset can collide with it
        specs=[_spec(dataset, name, view) for dataset in datasets],
        config_schema=_RANGE,
        can_subset=True,
    )
    def history(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from _load(context, name)

    job = dg.define_asset_job(
        f"load_view_{name}",
        [history],
        config=flat_config(history.op.name, _RANGE),
        description=f"Loads the new rows of {escaped(', '.join(view.datasets))} into history\\_{escaped(name)}.",
        run_tags={TASK_TAG: "load"},
    )
    return dg.Definitions(
        assets=[history], jobs=[job], schedules=[_schedule(name, view, job)] if view.schedules else []
    )


def _schedule(name: str, view: LoadView, job: Any) -> dg.ScheduleDefinition:
    """One for all of the view's rules, which is what makes those that coincide give one run."""
    return dg.ScheduleDefinition(
        f"load_view_{name}_schedule",
        cron_schedule=[cron_rule(each) for each in view.schedules],
        execution_timezone=view.timezone,
        job=job,
        description=" ".join(f"{sentence(each, view.timezone)}." for each in view.schedules),
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )


def _spec(dataset: Dataset, name: str, view: LoadView) -> dg.AssetSpec:
    scopes = ", ".join(dataset.histories[name])
    return dg.AssetSpec(
        _key(dataset.name, name),
        deps=[tier_key(dataset.name)],
        group_name=dataset.name,
        description=f"{escaped(view.description)}\n\nOne row sums up one period of a scope: {scopes}.".strip(),
        kinds={"polars", "duckdb"},
        skippable=True,
    )


def _load(context: dg.AssetExecutionContext, view: str) -> Iterator[dg.MaterializeResult[None]]:
    from lifecycle_pipeline.actions.load_views.running import carry_out

    keys = {key.path[0]: key for key in context.selected_asset_keys}
    # A run that is executed again inherits its tags, but not the run that was reserved for it.
    reserved = None if context.run.parent_run_id else context.run.tags.get(RESERVED_RUN_TAG)
    with run_store(context) as store:
        request = replace(LoadRequest(**context.op_execution_context.op_config), datasets=tuple(keys))
        run = carry_out(store, view, request, run=int(reserved or 0), summariser=summariser_for(context))
        context.log.info(str(completed(run)))
        for dataset, key in keys.items():
            yield dg.MaterializeResult(asset_key=key, metadata=_metadata(store, dataset, run))


def completed(run: LoadRun) -> LoadRun:
    """Fails the Dagster run unless every dataset was done."""
    if not run.is_complete:
        raise RefusedError(str(run), changed="Each dataset is changed wholly or not at all.")
    return run


def _metadata(store: Store, name: str, run: LoadRun) -> Metadata:
    dataset = load_dataset(store, name)
    held = catalog.tables.inventory(store, dataset)
    scopes = {scope: held.get(each.name, Holding()) for scope, each in dataset.histories.get(run.view, {}).items()}
    rows = [(scope, each.rows, each.raw_rows) for scope, each in scopes.items()]
    return {
        "outcome": str(run),
        "load_run": str(run.run),
        "started_by": run.who,
        "range": f"{run.kind} of {run.range}",
        "parameters": run.parameters,
        "rows_read": run.read,
        "rows_loaded": run.loaded,
        "rows_written": run.written,
        "dagster/row_count": sum(each.rows for each in scopes.values()),
        "scopes": dg.MetadataValue.md(table(["scope", "rows", "collected rows in them"], rows)),
        "schedules": dg.MetadataValue.md("\n\n".join(map(escaped, describe_schedules(store, run.view)))),
    }
