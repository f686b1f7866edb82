"""Work that no run of assets did, but a job, the command, Python or HTTP, as metadata by tier."""

import dagster as dg

from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset, child_name
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.orchestration.markdown import Metadata, prose
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store


def collected_outside(store: Store, dataset: Dataset, after: int) -> dict[str, Metadata]:
    batches, rows, rejected, who = catalog.batches.totals_after(store, dataset, after, but="dagster")
    if not batches:
        return {}
    outcome = f"Collected {counted(rows, 'row')} in {counted(batches, 'batch')}"
    return {COLLECTED: {"outcome": _outside(outcome, who), "rows_in": rows + rejected, "rows_out": rows}}


def aged_outside(store: Store, dataset: Dataset, after: int) -> dict[str, Metadata]:
    runs = catalog.cycles.totals_after(store, dataset, after, but="dagster")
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
    return prose(f"{what}, by {who}.")
