"""An erasure's filter holds the very text that is to be forgotten, and Dagster stores each run's config."""

import dagster as dg
from dagster._core.storage.runs.schema import RunsTable as RUNS
from dagster._core.storage.runs.sql_run_storage import SqlRunStorage

from lifecycle_pipeline.orchestration.pruning import scrub

# No valid SQL. Without any filter, executing the run again would erase all of its range.
NOT_KEPT = "<not kept>"


def forget_filters(instance: dg.DagsterInstance, own_run: str | None = None) -> None:
    """Of the runs that have no more use for theirs: those that are over, and the one that calls."""
    storage = instance.run_storage
    holding = [
        run
        for run in instance.get_runs(dg.RunsFilter(job_name="erase"))
        if (run.is_finished or run.run_id == own_run) and "dataset" in run.run_config
        if run.run_config.get("where") not in (None, NOT_KEPT)
    ]
    if holding and isinstance(storage, SqlRunStorage):
        with storage.connect() as connection:
            for run in holding:
                without = run._replace(run_config={**run.run_config, "where": NOT_KEPT})
                body = dg.serialize_value(without)
                connection.execute(RUNS.update().where(RUNS.c.run_id == run.run_id).values(run_body=body))
        scrub(storage.connect())
