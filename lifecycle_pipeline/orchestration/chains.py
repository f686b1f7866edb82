"""Each dataset as a group of assets, collected → rule_1 → … → rule_N, run by one step."""

from collections.abc import Iterator
from typing import Any, NoReturn

import dagster as dg

from lifecycle_pipeline.actions.ageing.cycle import run_rules
from lifecycle_pipeline.actions.collecting.polling import collect_sources
from lifecycle_pipeline.actions.collecting.reports import BatchesRefusedError, Report
from lifecycle_pipeline.actions.watching.status import status_of
from lifecycle_pipeline.model.errors import LifecycleError, RuleError
from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset, child_name
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.checks import as_result, check_specs, evaluations
from lifecycle_pipeline.orchestration.facts import FactReader
from lifecycle_pipeline.orchestration.markdown import Metadata, escaped, prose
from lifecycle_pipeline.orchestration.pages import DatasetPages
from lifecycle_pipeline.orchestration.runs import AS_OF_TAG, OUTCOME_TAG, TASK_TAG, run_store, told
from lifecycle_pipeline.orchestration.site import here
from lifecycle_pipeline.orchestration.tiers import kept_specs, tier_key, tier_specs
from lifecycle_pipeline.orchestration.workers import summariser_for
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.home import Store

Events = Iterator[dg.MaterializeResult[None] | dg.AssetObservation | dg.AssetCheckResult]
Work = Iterator[tuple[str, Metadata]]
# Dagster stores a line more slowly than a small file is collected. The store's log has them all.
_LOGGED_BATCHES = 50


def build(blueprint: Blueprint) -> dg.Definitions:
    unreadable = [
        dg.AssetSpec(tier_key(name), group_name=here().named(name), description=escaped(reason))
        for name, reason in blueprint.unreadable.items()
    ]
    kept = [spec for dataset in blueprint.datasets.values() for spec in kept_specs(dataset)]
    return dg.Definitions(assets=[*map(_chain, blueprint.datasets.values()), *kept, *unreadable])


def _chain(dataset: Dataset) -> dg.AssetsDefinition:
    site = here()

    @dg.multi_asset(
        name=site.named(f"{dataset.name}_tiers"),
        specs=tier_specs(dataset),
        check_specs=check_specs(dataset),
        can_subset=True,
    )
    def chain(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with site.entered(), run_store(context, config={"dataset": dataset.name}) as store:
            yield from _materialize(context, store, load_dataset(store, dataset.name))

    return chain


def _materialize(context: dg.AssetExecutionContext, store: Store, dataset: Dataset) -> Events:
    selected = {key.path[-1] for key in context.selected_asset_keys}
    rules = [number for number in range(1, len(dataset.rules) + 1) if child_name(number) in selected]
    done: dict[str, Metadata] = {}
    failures: list[LifecycleError] = []
    # A file that is refused must not keep the rows already collected from ageing.
    for work in (
        _collect(context, store, dataset) if COLLECTED in selected else (),
        _age(context, store, dataset, rules),
    ):
        try:
            done.update(work)
        except LifecycleError as error:
            failures.append(error)
    # Reported only now, because each rule changes what the tier before it holds.
    facts = FactReader(store, context.instance).of(status_of(store, dataset.name))
    pages = DatasetPages(store, facts)
    for tier in facts.status.tiers:
        key = tier_key(dataset.name, tier.name)
        if tier.name in done:
            yield pages.result(key, done[tier.name])
        elif tier.name in selected and not failures:
            yield dg.AssetObservation(key, metadata={"outcome": prose(_why_idle(dataset))})
    yield from (
        as_result(each) for each in evaluations(facts) if each.asset_check_key in context.selected_asset_check_keys
    )
    if failures:
        _fail(context, failures)


def _fail(context: dg.AssetExecutionContext, failures: list[LifecycleError]) -> NoReturn:
    # The store remembers these, and will not offer the same work again.
    if all(isinstance(each, RuleError | BatchesRefusedError) for each in failures):
        outcome = "rule in error" if isinstance(failures[-1], RuleError) else "refused"
        context.instance.add_run_tags(context.run.run_id, {OUTCOME_TAG: outcome})
    for error in failures[:-1]:
        context.log.error(told(error))
    raise failures[-1]


def _collect(context: dg.AssetExecutionContext, store: Store, dataset: Dataset) -> Work:
    reports: list[Report] = []
    if dataset.definition.sources:
        # A sensor leaves alone a source that has just failed. An operator's click tries it again.
        for report in collect_sources(store, dataset, patient=TASK_TAG in context.run.tags):
            reports.append(report)
            if len(reports) <= _LOGGED_BATCHES:
                (context.log.warning if report.rejected or report.refusal else context.log.info)(report.headline)
    rows, rejected = sum(each.rows for each in reports), sum(each.rejected for each in reports)
    refused = any(report.refusal for report in reports)
    outcome = f"Collected {counted(rows, 'row')}." if dataset.definition.sources else "There is no source to read."
    context.log.info(outcome)
    if rows or not refused:
        yield COLLECTED, {"outcome": prose(outcome), "rows_in": rows + rejected, "rows_out": rows}
    if refused:
        raise BatchesRefusedError(reports)


def _age(context: dg.AssetExecutionContext, store: Store, dataset: Dataset, rules: list[int]) -> Work:
    if not rules:
        return
    if not dataset.active:
        context.log.warning(_why_idle(dataset))
        return
    as_of = context.run.tags.get(AS_OF_TAG)
    for run in run_rules(store, dataset.name, as_of=as_of, only=rules, summariser=summariser_for(context)):
        context.log.info(str(run))
        yield (
            run.step.child,
            {
                "outcome": prose(str(run)),
                "rows_in": run.rows_in,
                "rows_out": run.rows_out,
                "cutoff": to_text(run.step.cutoff),
                "seconds": round(run.seconds, 3),
            },
        )


def _why_idle(dataset: Dataset) -> str:
    if not dataset.rules:
        return f"Nothing moved: '{dataset.name}' has no strategy."
    return f"Nothing moved: '{dataset.name}' is inactive. The job 'activate' starts its rules."
