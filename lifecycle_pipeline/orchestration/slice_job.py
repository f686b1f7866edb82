"""The run that has workers summarise a handover, one step a slice. Workers load it, so it never needs the store."""

import multiprocessing
import os
import threading
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from pathlib import Path

import dagster as dg
from dagster._core.events import EngineEventData
from dagster._core.execution.api import execute_run
from dagster._core.instance import InstanceRef

from lifecycle_pipeline.engine.partials import Handover, summarise_slice
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.orchestration.worker_app import executor

JOB = "summarise_slices"
PARENT_TAG = "lifecycle/for_run"


def slice_job(folder: str, slices: int) -> dg.JobDefinition:
    @dg.op(out=dg.Out(dg.Nothing))
    def summarise(context: dg.OpExecutionContext) -> None:
        """Turns some ranges of time into states."""
        number = int(context.op_handle.name.removeprefix("slice_"))
        try:
            ranges = summarise_slice(Path(folder), number)
        except (LifecycleError, OSError) as error:
            raise dg.Failure(str(error)) from None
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
    run_id, tags = str(uuid.uuid4()), {PARENT_TAG: parent.run_id}
    process = multiprocessing.get_context("spawn").Process(
        target=_execute,
        args=(instance.get_ref(), run_id, tags, str(handover.folder), len(handover.slices)),
        daemon=True,
    )
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()
        if (run := instance.get_run_by_id(run_id)) and not run.is_finished:
            instance.report_run_canceled(run, "The store's machine no longer waits for these slices.")


def _execute(reference: InstanceRef, run_id: str, tags: dict[str, str], folder: str, slices: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # dagster-celery declares its task anew for each step.
    warnings.filterwarnings("ignore", "Task name 'execute_plan' is already registered")
    job = dg.build_reconstructable_job(
        __name__, slice_job.__name__, reconstructable_kwargs={"folder": folder, "slices": slices}
    )
    with dg.DagsterInstance.from_ref(reference) as instance:
        run = instance.create_run_for_job(job.get_definition(), run_id=run_id, tags=tags)
        # Housekeeping tells by this whether the run is alive.
        instance.report_engine_event("Sending slices to workers.", run, EngineEventData.in_process(os.getpid()))
        execute_run(job, run, instance)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
