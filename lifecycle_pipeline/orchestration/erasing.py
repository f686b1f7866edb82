"""The job erase. Its filter holds the very text that is to be forgotten, and Dagster stores each run's config."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import dagster as dg
import pydantic

from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.errors import InputError, NotFoundError
from lifecycle_pipeline.model.instants import parse_range
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.dagster_storage import RUNS, SqlRuns, vacuum
from lifecycle_pipeline.orchestration.site import here
from lifecycle_pipeline.orchestration.use_cases import ConfirmConfig, DatasetConfig, use_case_job
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.home import Store

# No valid SQL. Without any filter, executing the run again would erase all of its range.
NOT_KEPT = "<not kept>"


class EraseConfig(DatasetConfig, ConfirmConfig):
    where: str | None = pydantic.Field(
        None, description="A SQL condition over keys, or fields that only raw rows have. It is not kept afterwards."
    )
    where_of_run: str | None = pydantic.Field(None, description="Take 'where' from this run, as a plan's link does.")
    start: str | None = pydantic.Field(None, description="The first time to erase.")
    end: str | None = pydantic.Field(None, description="The first time to keep.")


def erase(store: Store, config: EraseConfig) -> object:
    """Removes rows for good, from every tier, history, published copy, rejected and the undo files."""
    from lifecycle_pipeline.actions.recovering.erase import erase
    from lifecycle_pipeline.engine.erasing.histories import CutBucketError
    from lifecycle_pipeline.engine.erasing.selection import erasable_fields

    arguments = {key: value for key, value in config.arguments().items() if key != "where_of_run"}
    if config.where is None:
        return erase(store, **arguments, must_match=True)
    if config.where == NOT_KEPT:
        again = Action("erase", dataset=config.dataset, where="", start=config.start, end=config.end)
        raise NotFoundError(
            "That run's filter is gone: it is kept until the dataset is erased from, and an hour at most.",
            ("Type it again in ", again, "."),
        )
    dataset = load_dataset(store, config.dataset)
    parse_range(config.start, config.end, dataset.definition.timezone)
    # Any other fault of input is the filter's, and quotes it. Dagster would log it even as another error's context.
    try:
        return erase(store, **arguments, must_match=True)
    except InputError as error:
        if isinstance(error, CutBucketError):
            raise
    keys = ", ".join(key.name for key in erasable_fields(dataset)) or "it has none"
    raise InputError(
        f"'where' is not a SQL condition over the fields of '{dataset.name}' that it may name ({keys}).",
        "Text goes in single quotes. The exact fault is not named, as that would put the filter in this log.",
    )


@contextmanager
def _with_private_filter(context: dg.OpExecutionContext) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Links name the run that has the filter, so that no log or address holds it."""
    config, holder = dict(context.op_config), context.run.run_id
    if config.get("where") is None and config.get("where_of_run"):
        holder = config["where_of_run"]
        run = context.instance.get_run_by_id(holder)
        config["where"] = (
            run and run.job_name == here().named(erase.__name__) and run.run_config.get("where")
        ) or NOT_KEPT
    in_links = {key: value for key, value in config.items() if key != "where"}
    yield config, in_links | ({} if config.get("where") is None else {"where_of_run": holder})
    forget_filters(context.instance, config["dataset"], own_run=context.run.run_id)


def forget_filters(
    instance: dg.DagsterInstance, dataset: str | None = None, *, own_run: str = "", before: datetime | None = None
) -> None:
    """Of the runs that are over, and of the one that calls."""
    holding = [
        run
        for run in instance.get_runs(dg.RunsFilter(job_name=here().named(erase.__name__), created_before=before))
        if run.is_finished or run.run_id == own_run
        if "dataset" in run.run_config and dataset in (None, run.run_config["dataset"])
        if run.run_config.get("where") not in (None, NOT_KEPT)
    ]
    if holding and isinstance(storage := instance.run_storage, SqlRuns):
        with storage.connect() as connection:
            for run in holding:
                body = dg.serialize_value(run._replace(run_config={**run.run_config, "where": NOT_KEPT}))
                connection.execute(RUNS.update().where(RUNS.c.run_id == run.run_id).values(run_body=body))
        vacuum(storage.connect())


def build(blueprint: Blueprint) -> dg.Definitions:
    return dg.Definitions(jobs=[use_case_job(erase, blueprint, configured=_with_private_filter)])
