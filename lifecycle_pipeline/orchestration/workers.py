"""Sending a large cycle or load to workers. They only save time: whatever they do not deliver is done here."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TYPE_CHECKING

from lifecycle_pipeline.model.errors import LifecycleError, RefusedError
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.model.worker_settings import BROKER, worker_settings
from lifecycle_pipeline.orchestration.dagster_storage import SqliteEvents
from lifecycle_pipeline.orchestration.runs import RunContext

if TYPE_CHECKING:
    from lifecycle_pipeline.engine.summarising import Summariser, Summary
    from lifecycle_pipeline.engine.time_ranges import Task

# Time for a dead worker's slice to be noticed and done again, and for Dagster to start the run.
_PATIENCE_IN_SLICES, _START_SECONDS = 2, 30
_LOOK_SECONDS = 0.05


def summariser_for(context: RunContext) -> Summariser | None:
    """None where no workers are set up."""
    return partial(_summarise, context) if os.environ.get(BROKER) else None


def _summarise(context: RunContext, given: Iterable[Task]) -> Iterator[Summary]:
    from lifecycle_pipeline.engine.summarising import summarise_here

    tasks = list(given)
    return _on_workers(context, tasks) if _is_for_workers(context, tasks) else summarise_here(tasks)


def _is_for_workers(context: RunContext, tasks: list[Task]) -> bool:
    try:
        if sum(task.rows for task in tasks) < worker_settings().least_rows:
            return False
        if context.instance.is_ephemeral or isinstance(context.instance.event_log_storage, SqliteEvents):
            raise RefusedError("Workers cannot reach Dagster's storage.", "Give it PostgreSQL in dagster.yaml.")
        from lifecycle_pipeline.orchestration.worker_app import require_worker

        require_worker()
    except LifecycleError as error:
        context.log.warning(f"This machine does all the work. {error.problem} {error.advice}")
        return False
    return True


def _on_workers(context: RunContext, tasks: list[Task]) -> Iterator[Summary]:
    from lifecycle_pipeline.engine.partials import handing_over
    from lifecycle_pipeline.orchestration.slice_job import JOB, running_slices

    ranges = counted(len(tasks), "time range")
    with handing_over(tasks) as handover, running_slices(context.run, context.instance, handover) as process:
        context.log.info(f"Sending {ranges} to workers, as {counted(len(handover.slices), 'step')} of '{JOB}'.")
        yield from handover.summaries(partial(_wait_for, process))
        process.join(_START_SECONDS)
    if handover.done_here:
        context.log.warning(
            f"Workers did not deliver {len(handover.done_here):,} of {ranges}, so this machine summarised them. "
            f"The run of '{JOB}' shows how far they came."
        )
    else:
        context.log.info(f"Workers summarised {ranges}.")


def _wait_for(process: BaseProcess, file: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS + _PATIENCE_IN_SLICES * worker_settings().slice_seconds
    while process.is_alive() and not file.exists():
        if time.monotonic() > deadline:
            process.kill()
        time.sleep(_LOOK_SECONDS)
