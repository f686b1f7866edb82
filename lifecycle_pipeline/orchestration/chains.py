"""Each dataset as a group of assets, collected → rule_1 → … → rule_N, run by one step."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from lifecycle_pipeline.actions.cycle import run_rules
from lifecycle_pipeline.actions.status import status_of
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset, child_name
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.markdown import escaped
from lifecycle_pipeline.orchestration.runs import AS_OF_TAG, run_store
from lifecycle_pipeline.orchestration.tiers import Metadata, contents, holdings, tier_key, tier_specs
from lifecycle_pipeline.store.catalog import load_dataset
from lifecycle_pipeline.store.home import Store

Events = Iterator[dg.MaterializeResult[None] | dg.AssetObservation]
Work = Iterator[tuple[str, Metadata]]


def build(blueprint: Blueprint) -> dg.Definitions:
    unreadable = [
        dg.AssetSpec(tier_key(name), group_name=name, description=escaped(reason))
        for name, reason in blueprint.unreadable.items()
    ]
    return dg.Definitions(assets=[*map(_chain, blueprint.datasets.values()), *unreadable])


def _chain(dataset: Dataset) -> dg.AssetsDefinition:
    @dg.multi_asset(name=f"{dataset.name}_tiers", specs=tier_specs(dataset), can_subset=True)
    def chain(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with run_store(context) as store:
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
    found = status_of(store, dataset.name)
    for tier in found.tiers:
        key = tier_key(dataset.name, tier.name)
        if tier.name in done:
            metadata = done[tier.name] | holdings(tier) | contents(store, found.dataset, tier)
            yield dg.MaterializeResult(asset_key=key, metadata=metadata)
        elif tier.name in selected and not failures:
            yield dg.AssetObservation(key, metadata={"outcome": _why_idle(dataset)} | holdings(tier))
    for error_before in failures[:-1]:
        context.log.error(str(error_before))
    if failures:
        raise failures[-1]


def _collect(context: dg.AssetExecutionContext, store: Store, dataset: Dataset) -> Work:
    rows, outcome = 0, f"'{dataset.name}' has no source to read: its rows are sent to it."
    if dataset.definition.sources:
        from lifecycle_pipeline.actions.collect import collect

        for batch in collect(store, dataset.name):
            context.log.info(str(batch))
            rows += 0 if batch.repeat else batch.rows
        outcome = f"Collected {rows:,} rows."
    context.log.info(outcome)
    yield COLLECTED, {"outcome": outcome, "rows_in": rows, "rows_out": rows}


def _age(context: dg.AssetExecutionContext, store: Store, dataset: Dataset, rules: list[int]) -> Work:
    if not rules:
        return
    if not dataset.active:
        context.log.warning(_why_idle(dataset))
        return
    for run in run_rules(store, dataset.name, as_of=context.run.tags.get(AS_OF_TAG), only=rules):
        context.log.info(str(run))
        yield (
            run.step.child,
            {
                "outcome": str(run),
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
