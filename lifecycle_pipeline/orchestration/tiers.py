"""A tier as an asset: its key, its description and its metadata."""

from typing import Any

import dagster as dg

from lifecycle_pipeline.actions.watching.statistics import stats
from lifecycle_pipeline.actions.watching.status import TierStatus
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.layout import ROWS, Column, Result
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset, child_name
from lifecycle_pipeline.orchestration.charts import statistics_table
from lifecycle_pipeline.orchestration.markdown import asset_link, escaped, prose, table, wide
from lifecycle_pipeline.store.home import Store

Metadata = dict[str, Any]
OVERVIEW = dg.AssetKey("overview")
# No dataset can have a capital in its name, so these two clash with none.
OVERVIEW_GROUP = "Overview"
DETAILS = "Datasets"
_SAMPLE_ROWS = 5
_SAMPLE_COLUMNS = 30
_SAMPLE_CHARACTERS = 80


def tier_key(dataset: str, tier: str = COLLECTED) -> dg.AssetKey:
    return dg.AssetKey([dataset, tier])


def details_key(dataset: str) -> dg.AssetKey:
    return dg.AssetKey([DETAILS, dataset])


def tier_names(dataset: Dataset) -> list[str]:
    rules = [child_name(number) for number in range(1, len(dataset.rules) + 1)]
    return [COLLECTED, *(rules or [child.name for child in dataset.children])]


def tier_specs(dataset: Dataset) -> list[dg.AssetSpec]:
    names = tier_names(dataset)
    details = asset_link(f"State, statistics and log of {dataset.name}", *details_key(dataset.name).path)
    return [
        dg.AssetSpec(
            tier_key(dataset.name, tier),
            deps=[tier_key(dataset.name, names[number - 1])] if number else [],
            group_name=dataset.name,
            description=f"{_description(dataset, number)}\n\n{details}",
            kinds=_kinds(dataset, number),
            skippable=True,
        )
        for number, tier in enumerate(names)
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


def tier_metadata(store: Store, dataset: Dataset, tier: TierStatus) -> Metadata:
    """What the tier holds now."""
    held = tier.held
    metadata = {
        "dagster/row_count": held.rows,
        "rows_held": held.rows,
        "bytes_held": held.bytes,
        "time_range": " to ".join(to_text(end) for end in (held.earliest, held.latest) if end is not None) or "no rows",
        "dagster/column_schema": column_schema(dataset, tier.name),
    }
    try:
        metadata["sample"] = _sample(store, dataset, tier.name) if held.rows else "no rows"
        metadata["statistics"] = wide(statistics_table(stats(store, dataset.name).of(tier.name)))
    except LifecycleError as error:  # the work is done, and must be reported even so
        metadata["unavailable"] = prose(error.problem)
    return metadata


def column_schema(dataset: Dataset, tier: str) -> dg.TableSchema:
    def described(name: str, kind: str, role: str, source: Column) -> dg.TableColumn:
        field = dataset.definition.fields[source.name]
        parts = (role, field.description, field.unit and f"In {field.unit}")
        return dg.TableColumn(name, kind, escaped(" ".join(f"{part.rstrip('.')}." for part in parts if part)))

    if tier == COLLECTED:
        return dg.TableSchema(
            [
                described(name, column.type, ", ".join(dataset.definition.operations_of(name)) or "Not kept", column)
                for name, column in dataset.columns.items()
            ]
        )
    layout = next((child.layout for child in dataset.children if child.name == tier), None)
    if layout is None:
        return dg.TableSchema([])
    return dg.TableSchema(
        [
            described(layout.time.name, layout.time.type, f"GROUPBY: the start of {layout.grain}", layout.time),
            *(described(key.name, key.type, "GROUPBY", key) for key in layout.keys),
            *(
                described(each.name, _result_type(each), f"{each.operation} of {each.column.name}", each.column)
                for each in layout.results
            ),
            dg.TableColumn(ROWS, "integer", "How many collected rows this row stands for."),
        ]
    )


def _result_type(result: Result) -> str:
    if result.operation in ("COUNT", "DISTINCT") or (result.operation, result.column.type) == ("SUM", "boolean"):
        return "integer"
    return result.column.type if result.operation in ("SUM", "MIN", "MAX", "FIRST", "LAST") else "float"


def _sample(store: Store, dataset: Dataset, tier: str) -> dg.MetadataValue[str]:
    from lifecycle_pipeline.actions.querying.sql import sql
    from lifecycle_pipeline.engine.output import as_text

    frame = as_text(sql(store, dataset.name, f"FROM {tier} LIMIT {_SAMPLE_ROWS}"))[:, :_SAMPLE_COLUMNS]
    return wide(table(frame.columns, [[_cell(value) for value in row] for row in frame.rows()]))


def _cell(value: object) -> str | None:
    if value is None:
        return None
    text = f"{value:.10g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _SAMPLE_CHARACTERS else f"{text[:_SAMPLE_CHARACTERS]}…"
