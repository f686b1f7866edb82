"""The keys of all assets, and a tier's definition. Lists show descriptions as plain text, so they have no links."""

import dagster as dg

from lifecycle_pipeline.model.keep_raw import kept_name
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset, child_name
from lifecycle_pipeline.orchestration.markdown import escaped
from lifecycle_pipeline.orchestration.site import here

PUBLISHED = "published"
# No dataset can have a capital in its name, so these two clash with none.
OVERVIEW_GROUP = "Overview"
DETAILS = "Datasets"


def overview_key() -> dg.AssetKey:
    return here().key("overview")


def sources_key() -> dg.AssetKey:
    return here().key("sources")


def tier_key(dataset: str, tier: str = COLLECTED) -> dg.AssetKey:
    return here().key(dataset, tier)


def history_key(dataset: str, view: str) -> dg.AssetKey:
    return tier_key(dataset, f"history_{view}")


def details_key(dataset: str) -> dg.AssetKey:
    return here().key(DETAILS, dataset)


def tier_names(dataset: Dataset) -> list[str]:
    rules = [child_name(number) for number in range(1, len(dataset.rules) + 1)]
    return [COLLECTED, *(rules or [child.name for child in dataset.children])]


def tier_specs(dataset: Dataset) -> list[dg.AssetSpec]:
    names = tier_names(dataset)
    return [
        dg.AssetSpec(
            tier_key(dataset.name, tier),
            deps=[tier_key(dataset.name, names[number - 1])] if number else [],
            group_name=here().named(dataset.name),
            description=_description(dataset, number),
            kinds=_kinds(dataset, number),
            skippable=True,
        )
        for number, tier in enumerate(names)
    ]


def kept_specs(dataset: Dataset) -> list[dg.AssetSpec]:
    """Whatever takes rows from collected writes these, so they cannot be materialized by themselves."""
    return [
        dg.AssetSpec(
            tier_key(dataset.name, kept_name(name)),
            deps=[tier_key(dataset.name)],
            group_name=here().named(dataset.name),
            description=escaped(f"Copies of {entry}. {entry.description}".strip()),
            kinds={"parquet"},
        )
        for name, entry in dataset.definition.keep_raw.items()
    ]


def _kinds(dataset: Dataset, number: int) -> set[str]:
    return {"parquet"} if number == 0 else {"polars", "duckdb"} if number <= len(dataset.children) else set()


def _description(dataset: Dataset, number: int) -> str:
    if number == 0:
        return f"{escaped(dataset.definition.description)}\n\nRows as they arrived, with times in UTC.".strip()
    rule = dataset.rules[number - 1] if dataset.rules else None
    purpose = f"{str(rule).capitalize()}. {escaped(rule.description)}" if rule else "The archived rows."
    if number > len(dataset.children):
        return f"{purpose}\n\nIt holds no rows, and counts those that it deletes."
    layout = dataset.children[number - 1].layout
    keys = f" for each {escaped(', '.join(key.name for key in layout.keys))}" if layout.keys else ""
    return f"{purpose}\n\nOne row sums up {layout.grain} ({escaped(layout.zone)}){keys}."
