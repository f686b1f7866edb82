"""Taking back the latest run of a load view. Its rows are then pending again."""

import json
import sqlite3
from contextlib import ExitStack

from lifecycle_pipeline.actions.confirmation import confirm
from lifecycle_pipeline.actions.crash_recovery import recover, working_on
from lifecycle_pipeline.actions.load_views.control import view_named
from lifecycle_pipeline.actions.load_views.draining import refill
from lifecycle_pipeline.actions.load_views.runs import starting, taking_turn
from lifecycle_pipeline.actions.tables import writing
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.instants import to_instant, to_text
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store.catalog import load_dataset
from lifecycle_pipeline.store.commit import committing
from lifecycle_pipeline.store.database import Database, table_sql
from lifecycle_pipeline.store.histories import as_pending, progress_of, set_pending
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.load_runs import LoadRun, run_numbered
from lifecycle_pipeline.store.log import log

_INSTEAD = "'lifecycle load-view rebuild' recomputes the history from the tiers."


def rollback_view(store: Store, view: str, *, yes: bool = False) -> LoadRun:
    """Works within the datasets' undo window. Going further back than the very latest run needs `yes`."""
    for name in view_named(store, view).datasets:
        recover(store, load_dataset(store, name))
    loads = _latest_loads(store, view)
    _check(store, loads)
    target = run_numbered(store, loads[0]["run"])
    if store.value("SELECT max(run) FROM load_runs WHERE view = ? AND kind != 'rollback'", view) != target.run:
        when = to_text(to_instant(target.at))
        plan = f"Later runs of '{view}' changed nothing, or were taken back. This takes back run {target.run}"
        confirm(store, f"{plan}, which loaded {counted(target.loaded, 'row')} at {when}.", yes)
    with ExitStack() as stack:
        run = stack.enter_context(starting(store, view, "rollback", f"run {target.run}", {}))
        if running := stack.enter_context(taking_turn(store, run)):
            running.task(f"Taking back run {target.run}")
            for load in loads:
                stack.enter_context(working_on(store, load["name"], f"a rollback of '{view}'"))
            if (loads := _latest_loads(store, view))[0]["run"] != target.run:
                raise RefusedError(f"'{view}' has run meanwhile.", "Look at its status, and try again.")
            _check(store, loads)
            for load in loads:
                _take_back(store, load)
                running.log(f"'{load['name']}': took back run {target.run}. The next run loads its rows again.")
    return run_numbered(store, run)


def _latest_loads(store: Store, view: str) -> list[sqlite3.Row]:
    found = store.rows(
        "SELECT loads.*, name, final_commit FROM loads JOIN datasets ON id = dataset "
        "WHERE view = ?1 AND run = (SELECT max(run) FROM loads WHERE view = ?1) ORDER BY name",
        view,
    )
    if not found:
        raise RefusedError(f"'{view}' has no run to take back.")
    return list(found)


def _check(store: Store, loads: list[sqlite3.Row]) -> None:
    for load in loads:
        cannot = f"Run {load['run']} of '{load['view']}' cannot be taken back"
        if load["final_commit"] > load["reversible_until"]:
            raise RefusedError(f"{cannot}: the undo window of '{load['name']}' has closed on it.", _INSTEAD)
        with writing(store, load_dataset(store, load["name"]), "a rollback") as database:
            later = f"_born > {load['commit_id']} OR _died > {load['commit_id']}"
            tables = _tables(database, load)
            if any(database.row(f"SELECT EXISTS (FROM {table_sql(table)} WHERE {later})")[0] for table in tables):
                raise RefusedError(f"{cannot}: the history of '{load['name']}' has been changed since.", _INSTEAD)


def _tables(database: Database, load: sqlite3.Row) -> list[Table]:
    """Scopes may have come and gone since."""
    progress = progress_of(database.store, database.dataset)
    tables = database.dataset.histories.get(load["view"], {}).values()
    return [table for table in tables if progress[table.name].created < load["commit_id"]]


def _take_back(store: Store, load: sqlite3.Row) -> None:
    dataset, loaded_by, earlier = load_dataset(store, load["name"]), load["commit_id"], json.loads(load["earlier"])
    with writing(store, dataset, "a rollback") as database, committing(database, "rollback") as commit:
        for table in _tables(database, load):
            database.connection.execute(f"DELETE FROM {table_sql(table)} WHERE _born = {loaded_by}")
            database.connection.execute(f"UPDATE {table_sql(table)} SET _died = NULL WHERE _died = {loaded_by}")
            commit.touch(table)
            set_pending(commit, table.name, as_pending(earlier[table.name]))
        refill(commit, loaded_by)
        commit.record("DELETE FROM loads WHERE dataset = ? AND run = ?", dataset.id, load["run"])
        commit.record("UPDATE load_runs SET task = 'Taken back' WHERE run = ?", load["run"])
    log(store, dataset.id, f"Load view '{load['view']}': run {load['run']} was taken back.")
