"""Work that the command, Python or HTTP did after a given batch or rule run, as metadata by tier."""

import dagster as dg

from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset, child_name
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.orchestration.markdown import prose
from lifecycle_pipeline.orchestration.runs import DAGSTER
from lifecycle_pipeline.orchestration.tiers import Metadata
from lifecycle_pipeline.store.home import Store

_BY_DAGSTER = f"{DAGSTER} (%"

# In both queries `+dataset` makes SQLite go by the few new ids, not by the dataset's whole history.


def collected_outside(store: Store, dataset: Dataset, after: int) -> dict[str, Metadata]:
    [(batches, rows, rejected, who)] = store.rows(
        "SELECT count(*), sum(rows), sum(rejected), group_concat(DISTINCT who) FROM batches "
        "WHERE +dataset = ? AND id > ? AND who NOT LIKE ?",
        *(dataset.id, after, _BY_DAGSTER),
    )
    if not batches:
        return {}
    outcome = f"Collected {counted(rows, 'row')} in {counted(batches, 'batch')}"
    return {COLLECTED: {"outcome": _outside(outcome, who), "rows_in": rows + rejected, "rows_out": rows}}


def aged_outside(store: Store, dataset: Dataset, after: int) -> dict[str, Metadata]:
    runs = store.rows(
        "SELECT rule, sum(rows_in), sum(rows_out), max(cutoff), sum(seconds), group_concat(DISTINCT who) "
        "FROM rule_runs JOIN cycles ON cycles.id = cycle "
        "WHERE +rule_runs.dataset = ? AND rule_runs.id > ? AND who NOT LIKE ? GROUP BY rule",
        *(dataset.id, after, _BY_DAGSTER),
    )
    return {
        child_name(rule): {
            "outcome": _outside(f"Rule {rule} took {counted(rows_in, 'row')}", who),
            "rows_in": rows_in,
            "rows_out": rows_out,
            "cutoff": to_text(cutoff),
            "seconds": round(seconds, 3),
        }
        for rule, rows_in, rows_out, cutoff, seconds, who in runs
    }


def _outside(what: str, who: str) -> dg.MetadataValue[str]:
    return prose(f"{what}, outside Dagster, by {who}.")
