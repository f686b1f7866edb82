"""Taking back the latest run of a load view. Its rows are then pending again."""

from contextlib import ExitStack
from functools import partial

from lifecycle_pipeline.actions.confirmation import Answer, confirm
from lifecycle_pipeline.engine.keeping.exports import remove_or_warn
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.instants import to_instant, to_text
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.load_runs import LoadRun
from lifecycle_pipeline.store.catalog.loads import Load
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.load_turns import starting, taking_turn
from lifecycle_pipeline.store.session import Changing, changing, current_dataset, reading
from lifecycle_pipeline.store.snapshot import Snapshot


def rollback_view(store: Store, view: str, *, yes: Answer = False) -> LoadRun:
    """Works within the datasets' undo window. Going further back than the very latest run needs `yes`."""
    datasets = [current_dataset(store, name) for name in catalog.definitions.view_named(store, view).datasets]
    if not (loads := catalog.loads.latest(store, view)):
        raise RefusedError(f"'{view}' has no run to take back.")
    for load in loads:
        with reading(store, load.dataset) as snapshot:
            _tables_of(load, snapshot, view)
    target = catalog.load_runs.numbered(store, loads[0].run)
    is_earlier = catalog.load_runs.latest_loading(store, view) != target.run
    if is_earlier or isinstance(yes, str):
        text = f"Later runs of '{view}' changed nothing, or were taken back. " * is_earlier
        when = to_text(to_instant(target.at))
        text += f"This takes back run {target.run}, which loaded {counted(target.loaded, 'row')} at {when}."
        confirm(store, yes, text, datasets, "rollback_view", view, target.run)
    with ExitStack() as stack:
        run = stack.enter_context(starting(store, view, "rollback", f"run {target.run}", {}))
        if running := stack.enter_context(taking_turn(store, run)):
            running.task(f"Taking back run {target.run}")
            sessions = [stack.enter_context(changing(store, load.dataset, f"a rollback of '{view}'")) for load in loads]
            if [load[:3] for load in catalog.loads.latest(store, view)] != [load[:3] for load in loads]:
                raise RefusedError(f"'{view}' has run meanwhile.", "Look at its status, and try again.")
            loads = catalog.loads.latest(store, view)
            for session, load in zip(sessions, loads, strict=True):
                _tables_of(load, session.snapshot(), view)
            for session, load in zip(sessions, loads, strict=True):
                session.until_current(partial(_take_back, session, load, view))
                remove_or_warn(store, session.dataset)
                running.log(f"'{load.dataset}': took back run {target.run}. The next run loads its rows again.")
    return catalog.load_runs.numbered(store, run)


def _tables_of(load: Load, snapshot: Snapshot, view: str) -> list[Table]:
    """Refuses a load that cannot be taken back. Scopes may have come and gone since."""
    cannot = f"Run {load.run} of '{view}' cannot be taken back"
    instead = (Action("rebuild_view", view=view), " recomputes the history from the tiers.")
    if not load.is_reversible:
        raise RefusedError(
            f"{cannot}: the undo window of '{load.dataset}' has closed on it, or a batch was retracted since.", instead
        )
    tables = [
        table
        for table in snapshot.dataset.histories.get(view, {}).values()
        if (now := snapshot.histories.get(table.name))
        and (then := load.earlier.get(table.name))
        and now.created == then.created
    ]
    with snapshot.database() as database:
        if any(database.was_changed_after(table, load.commit) for table in tables):
            raise RefusedError(f"{cannot}: the history of '{load.dataset}' has been changed since.", instead)
    return tables


def _take_back(session: Changing, load: Load, view: str) -> None:
    tables = _tables_of(load, session.snapshot(), view)
    with session.commit("rollback") as commit:
        commit.take_back([load.commit], tables)
        for table in tables:
            # What has been lost or erased since stays so.
            now = commit.histories[table.name]
            commit.histories[table.name] = (
                load.earlier[table.name].losing(now.lost_keys).doubting(now.uncertain).with_stale(now.stale)
            )
        catalog.loads.remove(commit.ledger, commit.dataset, load.run)
        catalog.load_runs.update(commit.ledger, load.run, task="Taken back", is_complete=False)
        catalog.log.add(commit.ledger, commit.dataset.id, f"Load view '{view}': run {load.run} was taken back.")
