"""Dagster's history, kept within bounds. Its `retention` covers only ticks, and deleting a run leaves its file."""

import os
from datetime import datetime, timedelta

import dagster as dg
import sqlalchemy as db

from lifecycle_pipeline.orchestration.dagster_storage import (
    CHECKS,
    EVENT_TAGS,
    EVENTS,
    NO_RUN,
    SqlEvents,
    SqliteEvents,
    delete_runs,
    drop_runless_copies,
    is_ours,
)
from lifecycle_pipeline.orchestration.sensing import FINISHED
from lifecycle_pipeline.orchestration.tiers import DETAILS, overview_key, sources_key

# Of events without a run, each asset keeps at most so many. Each of a page's replaces the one before.
_KEEP_EVENTS, _KEEP_PAGES = 200, 3
_RUNS_AT_ONCE = 500
_MATERIALIZATION = dg.DagsterEventType.ASSET_MATERIALIZATION.value


def prune(instance: dg.DagsterInstance, now: datetime) -> int:
    """Returns how many runs went. What an asset or a check shows as its latest stays, however old."""
    if not is_ours(instance) or not isinstance(events := instance.event_log_storage, SqlEvents):
        return 0
    oldest = now - timedelta(days=float(os.environ.get("LIFECYCLE_KEEP_RUNS_DAYS") or 14))
    latest = db.select(db.func.max(EVENTS.c.id)).where(EVENTS.c.asset_key.is_not(None))
    latest = latest.group_by(EVENTS.c.asset_key, EVENTS.c.dagster_event_type)
    latest_checks = db.select(db.func.max(CHECKS.c.id)).group_by(CHECKS.c.asset_key, CHECKS.c.check_name)
    is_runless = EVENTS.c.run_id == NO_RUN
    is_page = EVENTS.c.asset_key.startswith(f'["{DETAILS}",') | EVENTS.c.asset_key.in_(
        [overview_key().to_string(), sources_key().to_string()]
    )
    place = db.func.row_number().over(
        partition_by=(EVENTS.c.asset_key, EVENTS.c.dagster_event_type), order_by=EVENTS.c.id.desc()
    )
    is_surplus = place > db.case((is_page, _KEEP_PAGES), else_=_KEEP_EVENTS)
    ranked = db.select(EVENTS.c.id, is_surplus.label("surplus")).where(is_runless).subquery()
    is_old = (EVENTS.c.timestamp < oldest) | EVENTS.c.id.in_(db.select(ranked.c.id).where(ranked.c.surplus))
    with events.index_connection() as index:
        is_going = is_runless & is_old & EVENTS.c.id.not_in(latest)
        index.execute(EVENT_TAGS.delete().where(EVENT_TAGS.c.event_id.in_(db.select(EVENTS.c.id).where(is_going))))
        index.execute(EVENTS.delete().where(is_going))
        lost_event = (CHECKS.c.run_id == NO_RUN) & CHECKS.c.evaluation_event_storage_id.not_in(db.select(EVENTS.c.id))
        index.execute(
            CHECKS.delete().where((CHECKS.c.create_timestamp < oldest) | lost_event, CHECKS.c.id.not_in(latest_checks))
        )
        shown = db.select(EVENTS.c.run_id).where(
            EVENTS.c.id.in_(latest), EVENTS.c.dagster_event_type == _MATERIALIZATION
        )
        kept = set(index.scalars(shown))
    if isinstance(events, SqliteEvents):
        drop_runless_copies(events)
    old = instance.get_run_ids(dg.RunsFilter(statuses=FINISHED, updated_before=oldest))
    going = [run_id for run_id in old if run_id not in kept][-_RUNS_AT_ONCE:]
    delete_runs(instance, going)
    return len(going)
