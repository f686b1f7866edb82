"""Release 0.1.0 put five of a tier's rows into each of its records. Nothing would erase them now, so they go once."""

import re
import time

import dagster as dg

from lifecycle_pipeline.orchestration.dagster_storage import (
    EVENTS,
    NO_RUN,
    SqlEvents,
    SqliteEvents,
    delete_runs,
    drop_runless_copies,
    is_ours,
    vacuum,
)
from lifecycle_pipeline.orchestration.site import here

# Where 0.1.0 noted what it had reported. A Dagster that lacks this has never run it.
_OLD_MARKS = "lifecycle/reported"
_SECONDS = 30
_TIER = re.compile(r"collected|archive|rule_\d")


def remove_old_samples(instance: dg.DagsterInstance) -> bool:
    """Returns whether all are gone. If not, the next call goes on."""
    if here().prefix:  # 0.1.0 had none
        return True
    tiers = [key for key in instance.get_asset_keys() if len(key.path) == 2 and _TIER.fullmatch(key.path[1])]
    latest = instance.get_latest_materialization_events(tiers)
    old = [key for key, event in latest.items() if event and _is_old(event.asset_materialization)]
    if not old and not instance.daemon_cursor_storage.get_cursor_values({_OLD_MARKS}):
        return True
    events, deadline = instance.event_log_storage, time.monotonic() + _SECONDS
    if is_ours(instance) and isinstance(events, SqlEvents):
        old = tiers
        theirs = EVENTS.c.asset_key.in_([key.to_string() for key in tiers])
        with events.index_connection() as index:
            run_ids = set(index.scalars(EVENTS.select().with_only_columns(EVENTS.c.run_id).where(theirs).distinct()))
        for run_id in run_ids - {NO_RUN}:
            if time.monotonic() > deadline:
                return False
            if (run := instance.get_run_by_id(run_id)) and (run.is_finished or _has_samples(instance, run_id)):
                delete_runs(instance, [run_id])
        with events.index_connection() as index:
            index.execute(EVENTS.delete().where(theirs))
    instance.wipe_assets(old)
    if is_ours(instance) and isinstance(events, SqliteEvents):
        drop_runless_copies(events)
        vacuum(events.index_connection())
        vacuum(events.run_connection(NO_RUN))
    return True


def _has_samples(instance: dg.DagsterInstance, run_id: str) -> bool:
    """A run that was killed under 0.1.0 never finished."""
    records = instance.all_logs(run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION)
    return any(_is_old(each.asset_materialization) for each in records)


def _is_old(record: dg.AssetMaterialization | None) -> bool:
    return bool(record and {"sample", "rows_held"} <= record.metadata.keys())
