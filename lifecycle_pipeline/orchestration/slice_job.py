"""The run that has workers summarise a handover, one step a slice. Workers load it, so it never needs the store."""

import multiprocessing
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path

import dagster as dg

from lifecycle_pipeline.engine.partials import Handover, summarise_slice
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.orchestration.failure import PlainFailure
from lifecycle_pipeline.orchestration.runs import PARENT_TAG
from lifecycle_pipeline.orchestration.sensing import UNFINISHED
from lifecycle_pipeline.orchestration.worker_app import executor

JOB = "summarise_slices"


def slice_job(folder: str, slices: int) -> dg.JobDefinition:
    @dg.op(out=dg.Out(dg.Nothing))
    def summarise(context: dg.OpExecutionContext) -> None:
        """Turns some ranges of time into states."""
        number = int(context.op_handle.name.removeprefix("slice_"))
        try:
            ranges = summarise_slice(Path(folder), number)
        except (LifecycleError, OSError) as error:
            raise PlainFailure(str(error)) from None
        context.add_output_metadata({"outcome": f"Summarised {counted(ranges, 'time range')}."})

    @dg.job(name=JOB, executor_def=executor, config={"loggers": {"console": {"config": {"log_level": "WARNING"}}}})
    def job() -> None:
        for number in range(slices):
            # Dagster sends steps in the order of their names.
            summarise.alias(f"slice_{number:03}")()

    return job


@contextmanager
def running_slices(parent: dg.DagsterRun, instance: dg.DagsterInstance, handover: Handover) -> Iterator[BaseProcess]:
    """The run's process. Celery's executor waits for good if workers stay away, and a process can be ended."""
    tags = {PARENT_TAG: parent.run_id}
    process = multiprocessing.get_context("spawn").Process(
        target=_execute,
        args=(
            partial(dg.DagsterInstance.from_ref, instance.get_ref()),
            tags,
            str(handover.folder),
            len(handover.slices),
        ),
        daemon=True,
    )
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()
        for run in instance.get_runs(dg.RunsFilter(tags=tags, statuses=UNFINISHED)):
            instance.report_run_canceled(run, "The store's machine no longer waits for these slices.")


def _execute(opened: Callable[[], dg.DagsterInstance], tags: dict[str, str], folder: str, slices: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # dagster-celery declares its task anew for each step.
    warnings.filterwarnings("ignore", "Task name 'execute_plan' is already registered")
    job = dg.build_reconstructable_job(
        __name__, slice_job.__name__, reconstructable_kwargs={"folder": folder, "slices": slices}
    )
    with opened() as instance:
        dg.execute_job(job, instance, tags=tags)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
