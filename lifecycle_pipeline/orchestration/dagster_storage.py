"""All that goes past Dagster's API, to its SQL tables. The API can neither delete one event nor edit a run."""

import shutil
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, runtime_checkable

import dagster as dg
import sqlalchemy as db

from lifecycle_pipeline.orchestration.site import here
from lifecycle_pipeline.store.home import default_home

# Only the columns that we use. Dagster's schema changes by migrations alone, and its modules with any release.
RUNS = db.table("runs", db.column("run_id"), db.column("run_body"))
EVENTS = db.table(
    "event_logs",
    *map(db.column, ("id", "run_id", "asset_key", "dagster_event_type")),
    db.column("timestamp", db.DateTime),
)
EVENT_TAGS = db.table("asset_event_tags", db.column("event_id"))
CHECKS = db.table(
    "asset_check_executions",
    *map(db.column, ("id", "run_id", "asset_key", "check_name", "evaluation_event_storage_id")),
    db.column("create_timestamp", db.DateTime),
)
# The run id of an event that has no run.
NO_RUN = ""

Connecting = AbstractContextManager[db.Connection]


@runtime_checkable
class SqlRuns(Protocol):
    def connect(self) -> Connecting: ...


@runtime_checkable
class SqlEvents(Protocol):
    def index_connection(self) -> Connecting: ...


@runtime_checkable
class SqliteEvents(SqlEvents, Protocol):
    """Each run's events are in a file of their own, and those of assets also in the index."""

    def run_connection(self, run_id: str) -> Connecting: ...

    def path_for_shard(self, run_id: str) -> str: ...


def is_ours(instance: dg.DagsterInstance) -> bool:
    """Only the history of the store's own Dagster is ours to delete: another may hold other people's runs."""
    return not here().is_shared and Path(instance.root_directory).resolve() == default_home().resolve() / "dagster"


def delete_runs(instance: dg.DagsterInstance, run_ids: Iterable[str]) -> None:
    """With their files, which Dagster leaves."""
    for run_id in run_ids:
        instance.delete_run(run_id)
        shutil.rmtree(Path(instance.storage_directory(), run_id), ignore_errors=True)
        if isinstance(events := instance.event_log_storage, SqliteEvents):
            shard = Path(events.path_for_shard(run_id))
            for file in shard.parent.glob(f"{shard.name}*"):
                file.unlink(missing_ok=True)


def drop_runless_copies(events: SqliteEvents) -> None:
    """Events without a run get a file too, from which nothing reads them."""
    with events.run_connection(NO_RUN) as copies:
        copies.execute(EVENTS.delete())


def vacuum(connecting: Connecting) -> None:
    """Deleted text stays readable in SQLite's free pages and its log."""
    with connecting as connection:
        if connection.dialect.name == "sqlite":
            for statement in ("PRAGMA busy_timeout = 30000", "VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"):
                connection.exec_driver_sql(statement).close()
