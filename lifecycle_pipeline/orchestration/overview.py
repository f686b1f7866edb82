"""The assets that only show: all datasets, all sources, and each dataset's own page."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from lifecycle_pipeline.actions.watching.status import status
from lifecycle_pipeline.actions.watching.tier_fields import tier_fields
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset
from lifecycle_pipeline.model.structures import STRUCTURES
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.checks import as_result, overview_check, overview_evaluation
from lifecycle_pipeline.orchestration.facts import FactReader
from lifecycle_pipeline.orchestration.markdown import escaped, in_dialog, table
from lifecycle_pipeline.orchestration.pages import DatasetPages, store_pages
from lifecycle_pipeline.orchestration.runs import run_store
from lifecycle_pipeline.orchestration.site import here
from lifecycle_pipeline.orchestration.tiers import OVERVIEW_GROUP, details_key, overview_key, sources_key, tier_names
from lifecycle_pipeline.store.catalog.definitions import unreadable_datasets


def build(blueprint: Blueprint) -> dg.Definitions:
    overview = dg.AssetSpec(
        overview_key(),
        description="All datasets, worst first, with the rows in each tier. Times are in UTC.",
        metadata={"Built-in structures": in_dialog(_structures())},
    )
    sources = dg.AssetSpec(
        sources_key(), description="Each source with its lag and last error, worst first.", skippable=True
    )
    details = [
        dg.AssetSpec(
            details_key(name),
            description=escaped(each.definition.description) or "The dataset as it is now, with its actions.",
            metadata={"fields": in_dialog(_fields(each))},
            skippable=True,
        )
        for name, each in blueprint.datasets.items()
    ]
    specs = [overview, *[sources] * blueprint.has_sources, *details]

    site = here()

    @dg.multi_asset(
        name=site.named("show_datasets"),
        specs=specs,
        check_specs=[overview_check()],
        group_name=site.named(OVERVIEW_GROUP),
        can_subset=True,
    )
    def show_datasets(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with site.entered(), run_store(context) as store:
            reader, unreadable = FactReader(store, context.instance), unreadable_datasets(store)
            datasets = [reader.of(each) for each in status(store)]
            for key, page in store_pages(datasets, unreadable).items():
                if key in context.selected_asset_keys:
                    yield dg.MaterializeResult(asset_key=key, metadata=page)
            for facts in datasets:
                if details_key(facts.name) in context.selected_asset_keys:
                    yield DatasetPages(store, facts).result(details_key(facts.name))
            if overview_check().key in context.selected_asset_check_keys:
                yield as_result(overview_evaluation(datasets, unreadable))

    return dg.Definitions(assets=[show_datasets])


def _structures() -> str:
    parts = ["A dataset takes the fields of one of these with `structure: NAME`."]
    for each in STRUCTURES:
        metrics = [(metric.name, metric.unit, metric.operation, metric.description) for metric in each.metrics]
        parts.append(f"### {each.name}: {each.description} (id {each.id}, {each.layout})")
        parts.append(table(["Metric", "Unit", "Operation", "Description"], metrics))
    return "\n\n".join(parts)


def _fields(dataset: Dataset) -> str:
    parts = []
    for tier in tier_names(dataset):
        rows = [
            (each.name, each.type, ", ".join(each.operations) or "indexed" * each.indexed, each.unit, each.description)
            for each in tier_fields(dataset, tier)
        ]
        use = "Index" if tier == COLLECTED else "Operations"
        parts += [f"### {tier}", table(["Field", "Type", use, "Unit", "Description"], rows)] if rows else []
    return "\n\n".join(parts)
