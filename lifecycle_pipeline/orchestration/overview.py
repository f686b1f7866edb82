"""One asset that lists all datasets, worst state first."""

from collections.abc import Mapping, Sequence

import dagster as dg

from lifecycle_pipeline.actions.status import WORST_FIRST, DatasetStatus, status
from lifecycle_pipeline.model.sizes import size_text
from lifecycle_pipeline.model.structures import STRUCTURES
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.details import minute_text, next_cycle_text, state_text
from lifecycle_pipeline.orchestration.markdown import Markup, asset_link, escaped, table, unbroken
from lifecycle_pipeline.orchestration.runs import run_store
from lifecycle_pipeline.orchestration.tiers import OVERVIEW, OVERVIEW_GROUP, Metadata, tier_key
from lifecycle_pipeline.store.catalog import unreadable_datasets

_COLUMNS = [
    *("State", "Dataset", "Id", "Category", "Strategy", "Rules", "Author", "Assigned", "Tags", "API path"),
    *("Rows", "Size", "Next cycle (UTC)"),
]
_DESCRIPTION = """All datasets, worst state first. It keeps itself up to date.

Open **all_datasets** below for the table, and a dataset for its tiers, statistics and log. \
To change anything, launch one of the [jobs](/jobs)."""
_WITHOUT_DATASETS = "There is no dataset yet. The [job](/jobs) **apply_definitions** creates one."


def build(blueprint: Blueprint) -> dg.Definitions:
    @dg.asset(
        key=OVERVIEW,
        group_name=OVERVIEW_GROUP,
        description=_DESCRIPTION if blueprint.datasets else _WITHOUT_DATASETS,
        metadata={"built_in_structures": dg.MetadataValue.md(_structures())},
    )
    def overview(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        with run_store(context) as store:
            return dg.MaterializeResult(metadata=overview_page(status(store), unreadable_datasets(store), store.now()))

    return dg.Definitions(assets=[overview])


def overview_page(datasets: Sequence[DatasetStatus], unreadable: Mapping[str, str], now: int) -> Metadata:
    broken = [
        (unbroken(state_text("error")), _link(name), None, reason, *[None] * (len(_COLUMNS) - 4))
        for name, reason in unreadable.items()
    ]
    page: Metadata = {
        "all_datasets": dg.MetadataValue.md(table(_COLUMNS, [*broken, *(_row(d, now) for d in datasets)]))
    }
    for state in WORST_FIRST:
        names = [*(unreadable if state == "error" else ()), *(d.dataset.name for d in datasets if d.state == state)]
        if names:
            page[state_text(state)] = dg.MetadataValue.md(", ".join(map(_link, names)))
    return page | {
        "datasets": len(datasets) + len(unreadable),
        "rows_held": sum(each.rows for each in datasets),
        "size": size_text(sum(each.bytes for each in datasets)),
    }


def _structures() -> str:
    parts = ["A dataset takes the fields of one of these with `structure: NAME`."]
    for each in STRUCTURES:
        metrics = [(metric.name, metric.unit, metric.operation, metric.description) for metric in each.metrics]
        parts.append(f"### {each.name}: {each.description} (id {each.id}, {each.layout})")
        parts.append(table(["Metric", "Unit", "Operation", "Description"], metrics))
    return "\n\n".join(parts)


def _link(dataset: str) -> Markup:
    return asset_link(dataset, *tier_key(dataset).path)


def _row(found: DatasetStatus, now: int) -> Sequence[object]:
    dataset = found.dataset
    return (
        unbroken(state_text(found.state)),
        _link(dataset.name),
        dataset.id,
        found.category,
        dataset.definition.strategy,
        len(dataset.rules),
        found.author,
        unbroken(minute_text(found.assigned_at)[:10]),
        Markup(", ".join(map(escaped, found.tags))),
        found.api_path,
        found.rows,
        unbroken(size_text(found.bytes)),
        unbroken(next_cycle_text(found, now)),
    )
