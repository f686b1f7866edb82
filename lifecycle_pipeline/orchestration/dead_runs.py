"""Runs whose process is gone. Dagster leaves them started for good, where they hold a place in its queue."""

import time

import dagster as dg
import psutil

from lifecycle_pipeline.orchestration.runs import PARENT_TAG
from lifecycle_pipeline.orchestration.sensing import WITH_PROCESS
from lifecycle_pipeline.orchestration.site import here

_START_SECONDS = 90
_MESSAGE = "The run's process is gone. No row is lost: each step is stored whole or not at all."


def free_dead_runs(instance: dg.DagsterInstance, location: str | None) -> int:
    """Fails ours of this code location, and counts them. Other locations may run on other machines."""
    freed = 0
    for record in instance.get_run_records(dg.RunsFilter(statuses=WITH_PROCESS, tags=here().run_tags)):
        run = record.dagster_run
        origin = run.remote_job_origin
        if (origin and origin.location_name != location) or _is_alive(instance, record):
            continue
        # It may have ended in good order since it was listed.
        if (latest := instance.get_run_by_id(run.run_id)) and not latest.is_finished:
            instance.report_run_failed(latest, _MESSAGE)
            freed += 1
    return freed


def _is_alive(instance: dg.DagsterInstance, record: dg.RunRecord) -> bool:
    if parent_id := record.dagster_run.tags.get(PARENT_TAG):  # its process ends with that run's
        return bool((parent := instance.get_run_by_id(parent_id)) and not parent.is_finished)
    for entry in instance.all_logs(record.dagster_run.run_id, of_type=dg.DagsterEventType.ENGINE_EVENT):
        if entry.dagster_event and (pid := entry.dagster_event.engine_event_data.metadata.get("pid")):
            try:
                process = psutil.Process(int(str(pid.value)))
                # A process that is younger than the event has only inherited the number.
                return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < entry.timestamp + 2
            except psutil.NoSuchProcess:
                return False
    return time.time() - record.update_timestamp.timestamp() < _START_SECONDS
