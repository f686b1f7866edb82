"""What a tier's page shows: what it holds, and its columns. The rows themselves are on the live page alone."""

import dagster as dg

from lifecycle_pipeline.actions.watching.status import TierStatus
from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.keep_raw import is_kept
from lifecycle_pipeline.model.layout import ROWS, Column, Result
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset
from lifecycle_pipeline.orchestration.links import asset_link, live_link
from lifecycle_pipeline.orchestration.markdown import Metadata, escaped, in_page
from lifecycle_pipeline.orchestration.tiers import details_key


def tier_page(dataset: Dataset, tier: TierStatus) -> Metadata:
    held, name = tier.held, dataset.name
    of_rule = {"rule": dataset.rule_number(tier.name)} if tier.rule else {}
    links = (
        asset_link("dataset and actions", details_key(name)),
        *(live_link(page, name, page) for page in ("data", "statistics")),
        live_link("log", name, "log", **of_rule),
        tier.name == COLLECTED and live_link("rejected", name, "rejected"),
    )
    return {
        "dagster/row_count": held.rows,
        "rows_held": held.rows,
        "bytes_held": held.bytes,
        "time_range": " to ".join(to_text(end) for end in (held.earliest, held.latest) if end is not None) or "no rows",
        "dagster/column_schema": _column_schema(dataset, tier.name),
        **in_page("look_at", links, " · "),
    }


def _column_schema(dataset: Dataset, tier: str) -> dg.TableSchema:
    def described(name: str, kind: str, role: str, source: Column) -> dg.TableColumn:
        field = dataset.definition.fields[source.name]
        parts = (role, field.description, field.unit and f"In {field.unit}")
        return dg.TableColumn(name, kind, escaped(" ".join(f"{part.rstrip('.')}." for part in parts if part)))

    if tier == COLLECTED or is_kept(tier):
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
