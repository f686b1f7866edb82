"""The job that collects files by their names, with a choice for rows that may be stored already."""

import dagster as dg
from pydantic import Field

from lifecycle_pipeline.model.input import Overlap
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.use_cases import DatasetConfig, beside, use_case_job
from lifecycle_pipeline.store.home import Store

_LOGGED_BATCHES = 50


class CollectConfig(DatasetConfig):
    files: list[str] | None = Field(
        None, description="Files, folders or patterns on the store's machine. Default: its sources."
    )
    overlap: Overlap | None = Field(None, description="For rows that may be stored already. Default: input.overlap.")
    rejected: bool = Field(False, description="Read the rejected rows again instead.")
    dry_run: bool = Field(False, description="Only log what would be accepted.")


def collect(store: Store, config: CollectConfig) -> str:
    """Adds rows from files, from the dataset's sources, or from its rejected rows."""
    from lifecycle_pipeline.actions.collecting.collect import collect
    from lifecycle_pipeline.actions.collecting.rejected import collect_rejected

    if config.rejected:
        reports = collect_rejected(store, config.dataset, overlap=config.overlap, dry_run=config.dry_run)
    else:
        files = [beside(store, each) for each in config.files or () if each]
        reports = collect(store, config.dataset, files or None, overlap=config.overlap, dry_run=config.dry_run)
    more = [f"… and {len(reports) - _LOGGED_BATCHES:,} more, in the store's log."] * (len(reports) > _LOGGED_BATCHES)
    return "\n".join([*map(str, reports[:_LOGGED_BATCHES]), *more]) or "Nothing is new."


def build(blueprint: Blueprint) -> dg.Definitions:
    return dg.Definitions(jobs=[use_case_job(collect, blueprint)])
