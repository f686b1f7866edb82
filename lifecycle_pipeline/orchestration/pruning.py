"""Dagster's history, kept within bounds. Its `retention` covers only ticks, and deleting a run leaves its file."""

import os
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from pathlib import Path

import dagster as dg
import sqlalchemy as db
from dagster._core.instance.utils import RUNLESS_RUN_ID
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable as CHECKS
from dagster._core.storage.event_log.schema import AssetEventTagsTable as EVENT_TAGS
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable as EVENTS
from dagster._core.storage.event_log.sql_event_log import SqlEventLogStorage
from dagster._core.storage.event_log.sqlite.sqlite_event_log import SqliteEventLogStorage

from lifecycle_pipeline.orchestration.tiers import DETAILS, OVERVIEW
from lifecycle_pipeline.store.home import default_home

# Of events without a run, each asset keeps at most so many. Each of a page's replaces the one before.
_KEEP_EVENTS, _KEEP_PAGES = 200, 3
_RUNS_AT_ONCE = 500
_FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
_MATERIALIZATION = dg.DagsterEventType.ASSET_MATERIALIZATION.value


def oldest_kept(now: datetime) -> datetime:
    return now - timedelta(days=float(os.environ.get("LIFECYCLE_KEEP_RUNS_DAYS") or 14))


def prune(instance: dg.DagsterInstance, now: datetime) -> int:
    """Returns how many runs went. What an asset or a check shows as its latest stays, however old."""
    if not (events := _own_events(instance)):
        return 0
    oldest = oldest_kept(now)
    latest = db.select(db.func.max(EVENTS.c.id)).where(EVENTS.c.asset_key.is_not(None))
    latest = latest.group_by(EVENTS.c.asset_key, EVENTS.c.dagster_event_type)
    latest_checks = db.select(db.func.max(CHECKS.c.id)).group_by(CHECKS.c.asset_key, CHECKS.c.check_name)
    is_runless = EVENTS.c.run_id == RUNLESS_RUN_ID
    is_page = EVENTS.c.asset_key.startswith(f'["{DETAILS}",') | (EVENTS.c.asset_key == OVERVIEW.to_string())
    place = db.func.row_number().over(partition_by=EVENTS.c.asset_key, order_by=EVENTS.c.id.desc())
    is_surplus = place > db.case((is_page, _KEEP_PAGES), else_=_KEEP_EVENTS)
    ranked = db.select(EVENTS.c.id, is_surplus.label("surplus")).where(is_runless).subquery()
    is_old = (EVENTS.c.timestamp < oldest) | EVENTS.c.id.in_(db.select(ranked.c.id).where(ranked.c.surplus))
    with events.index_connection() as index:
        _delete_events(index, is_runless & is_old & EVENTS.c.id.not_in(latest))
        lost_event = (CHECKS.c.run_id == RUNLESS_RUN_ID) & CHECKS.c.evaluation_event_storage_id.not_in(
            db.select(EVENTS.c.id)
        )
        index.execute(
            CHECKS.delete().where((CHECKS.c.create_timestamp < oldest) | lost_event, CHECKS.c.id.not_in(latest_checks))
        )
        shown = db.select(EVENTS.c.run_id).where(
            EVENTS.c.id.in_(latest), EVENTS.c.dagster_event_type == _MATERIALIZATION
        )
        kept = set(index.scalars(shown))
    _drop_runless_copies(events)
    old = instance.get_run_ids(dg.RunsFilter(statuses=_FINISHED, updated_before=oldest))
    going = [run_id for run_id in old if run_id not in kept][-_RUNS_AT_ONCE:]
    _delete_runs(instance, events, going)
    return len(going)


def forget(instance: dg.DagsterInstance, keys: Sequence[dg.AssetKey]) -> None:
    """Takes away these assets' history and the runs that made it, which hold sample rows."""
    if not (events := _own_events(instance)):
        instance.wipe_assets(keys)
        return
    theirs = EVENTS.c.asset_key.in_([key.to_string() for key in keys])
    with events.index_connection() as index:
        run_ids = set(index.scalars(db.select(EVENTS.c.run_id).where(theirs))) - {RUNLESS_RUN_ID}
    _delete_runs(
        instance, events, [each for each in run_ids if (run := instance.get_run_by_id(each)) and run.is_finished]
    )
    with events.index_connection() as index:
        _delete_events(index, theirs)
    instance.wipe_assets(keys)
    _drop_runless_copies(events)
    scrub(events.index_connection())
    scrub(events.run_connection(RUNLESS_RUN_ID))


def _own_events(instance: dg.DagsterInstance) -> SqlEventLogStorage | None:
    """Only the history of the store's own Dagster is ours to delete: another may hold other people's runs."""
    ours = Path(instance.root_directory).resolve() == default_home().resolve() / "dagster"
    events = instance.event_log_storage
    return events if ours and isinstance(events, SqlEventLogStorage) else None


def _delete_events(index: db.Connection, condition: db.ColumnElement[bool]) -> None:
    index.execute(EVENT_TAGS.delete().where(EVENT_TAGS.c.event_id.in_(db.select(EVENTS.c.id).where(condition))))
    index.execute(EVENTS.delete().where(condition))


def _drop_runless_copies(events: SqlEventLogStorage) -> None:
    """With SQLite, an event without a run is also written to a file of its own, from which nothing reads it."""
    if isinstance(events, SqliteEventLogStorage):
        with events.run_connection(RUNLESS_RUN_ID) as copies:
            copies.execute(EVENTS.delete())


def _delete_runs(instance: dg.DagsterInstance, events: SqlEventLogStorage, run_ids: Sequence[str]) -> None:
    for run_id in run_ids:
        instance.delete_run(run_id)
        shutil.rmtree(Path(instance.storage_directory(), run_id), ignore_errors=True)
        if isinstance(events, SqliteEventLogStorage):
            shard = Path(events.path_for_shard(run_id))
            for file in shard.parent.glob(f"{shard.name}*"):
                file.unlink(missing_ok=True)


def scrub(connecting: AbstractContextManager[db.Connection]) -> None:
    """Deleted text stays readable in SQLite's free pages and its log."""
    with connecting as connection:
        if connection.dialect.name == "sqlite":
            for statement in ("PRAGMA busy_timeout = 30000", "VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"):
                connection.exec_driver_sql(statement).close()
