"""The assets that only show: all datasets, worst state first, and a page for each."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from lifecycle_pipeline.actions.watching.status import WORST_FIRST, DatasetStatus, status, status_of
from lifecycle_pipeline.model.sizes import size_text
from lifecycle_pipeline.model.structures import STRUCTURES
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.charts import state_badge
from lifecycle_pipeline.orchestration.details import details_page, minute_text, next_cycle_text
from lifecycle_pipeline.orchestration.markdown import Markup, asset_link, escaped, table, unbroken, wide
from lifecycle_pipeline.orchestration.runs import run_store
from lifecycle_pipeline.orchestration.tiers import OVERVIEW, OVERVIEW_GROUP, Metadata, details_key, tier_key
from lifecycle_pipeline.store.catalog.definitions import unreadable_datasets

_COLUMNS = [
    # Padded, or a state would wrap after its dot.
    Markup("State" + "\N{NO-BREAK SPACE}" * 24),
    *("Dataset", "Id", "Category", "Strategy", "Rules", "Rows", "Size", "Next cycle (UTC)"),
    *("Author", "Assigned", "Tags", "API path"),
]
_DESCRIPTION = """All datasets, worst state first. It keeps itself up to date.

Open **all_datasets** below for the table, and a dataset for its tiers, statistics and log. \
To change anything, launch one of the [jobs](/jobs)."""
_ON_A_PAGE = "The dataset as it is now. To change it, launch one of the [jobs](/jobs)."
_WITHOUT_DATASETS = "There is no dataset yet. The [job](/jobs) **apply_definitions** creates one."


def build(blueprint: Blueprint) -> dg.Definitions:
    overview = dg.AssetSpec(
        OVERVIEW,
        description=_DESCRIPTION if blueprint.datasets else _WITHOUT_DATASETS,
        metadata={"built_in_structures": wide(_structures())},
    )
    details = [
        dg.AssetSpec(details_key(name), description=f"{escaped(each.definition.description)}\n\n{_ON_A_PAGE}".strip())
        for name, each in blueprint.datasets.items()
    ]

    @dg.multi_asset(specs=[overview, *details], group_name=OVERVIEW_GROUP, can_subset=True)
    def show_datasets(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with run_store(context) as store:
            for key in sorted(context.selected_asset_keys):
                if key == OVERVIEW:
                    page = overview_page(status(store), unreadable_datasets(store))
                else:
                    page = details_page(store, status_of(store, key.path[-1]))
                yield dg.MaterializeResult(asset_key=key, metadata=page)

    return dg.Definitions(assets=[show_datasets])


def overview_page(datasets: Sequence[DatasetStatus], unreadable: Mapping[str, str]) -> Metadata:
    broken = [
        (state_badge("error"), asset_link(name, *tier_key(name).path), None, reason, *[None] * (len(_COLUMNS) - 4))
        for name, reason in unreadable.items()
    ]
    page: Metadata = {"all_datasets": wide(table(_COLUMNS, [*broken, *map(_row, datasets)]))}
    for state in WORST_FIRST:
        links = [row[1] for row in broken if state == "error"] + [
            _link(each) for each in datasets if each.state == state
        ]
        if links:
            page[state] = dg.MetadataValue.md(f"{state_badge(state)}: {', '.join(map(escaped, links))}")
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


def _link(found: DatasetStatus) -> Markup:
    return asset_link(found.dataset.name, *details_key(found.dataset.name).path)


def _row(found: DatasetStatus) -> Sequence[object]:
    dataset = found.dataset
    return (
        state_badge(found.state),
        _link(found),
        dataset.id,
        found.category,
        dataset.definition.strategy,
        len(dataset.rules),
        found.rows,
        unbroken(size_text(found.bytes)),
        unbroken(next_cycle_text(found)),
        found.author,
        unbroken(minute_text(found.assigned_at)[:10]),
        ", ".join(found.tags),
        found.api_path,
    )
