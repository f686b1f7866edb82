"""Taking a dataset's strategy away. Its rows are deleted, or go into an archive."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lifecycle_pipeline.actions.ageing.tidy import first_held_batch, tidy_locked
from lifecycle_pipeline.actions.confirmation import confirm
from lifecycle_pipeline.actions.crash_recovery import working_on
from lifecycle_pipeline.actions.defining.archiving import archive_of, fill, reserved
from lifecycle_pipeline.actions.defining.leftovers import sweep
from lifecycle_pipeline.actions.defining.removal import remove
from lifecycle_pipeline.actions.snapshot import Snapshot, snapshot
from lifecycle_pipeline.actions.watching.status import ARCHIVING, status_of
from lifecycle_pipeline.model.calendar import Calendar
from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.resolved import Dataset, is_history
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store.catalog import load_dataset, saving
from lifecycle_pipeline.store.commit import Commit, committing
from lifecycle_pipeline.store.database import open_for_writing
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import stored_tables
from lifecycle_pipeline.store.log import log_entry


@dataclass(frozen=True)
class Unassigned:
    dataset: str
    rows: int  # counted as they were collected
    archive: str | None = None
    removed: bool = False

    def __str__(self) -> str:
        what = (
            f"Archived {counted(self.rows, 'row')} in '{self.archive}'."
            if self.archive
            else f"Deleted {counted(self.rows, 'row')}."
        )
        return f"{what} '{self.dataset}' {'is removed' if self.removed else 'is an orphan, and still collects'}."


def unassign(
    store: Store, dataset: str, *, delete: bool = False, archive: bool | str = False, yes: bool = False
) -> Unassigned:
    """Only while inactive. `archive` is the new dataset's name, or True for a default one."""
    if delete == (archive is not False):
        raise InputError("It is not clear what should become of the rows.", "Choose either delete or archive.")
    sweep(store)
    resolved = _inactive(store, dataset)
    if archive is not False:
        return _archive(store, dataset, None if archive is True else archive, yes)
    if resolved.definition.structure:
        return _delete_rows(store, dataset, yes)
    rows = _rows_held(store, dataset)
    remove(store, "dataset", dataset, yes=yes)
    return Unassigned(dataset, rows, removed=True)


def _inactive(store: Store, name: str) -> Dataset:
    dataset = load_dataset(store, name)
    if dataset.active:
        raise RefusedError(f"'{name}' is active.", f"Run 'lifecycle deactivate {name}' first.")
    return dataset


def _rows_held(store: Store, name: str) -> int:
    return sum(tier.held.raw_rows for tier in status_of(store, name).tiers)


def _plan(store: Store, dataset: Dataset, fate: str) -> str:
    tiers = [tier for tier in status_of(store, dataset.name).tiers if tier.held.rows]
    held = ", ".join(f"{counted(tier.held.rows, 'row')} in {tier.name}" for tier in tiers)
    lines = [
        f"Unassign '{dataset.name}':",
        f"It holds {held or 'no rows'}.",
        fate,
        f"This cannot be undone. '{dataset.name}' stays, as an empty orphan that still collects.",
        *([f"The copy published to {target} is left alone."] if (target := dataset.definition.publish) else []),
        *(f"The history of the load view '{view}' stays." for view in dataset.views),
    ]
    return "\n  ".join(lines)


@contextmanager
def _alone_with(store: Store, name: str, activity: str) -> Iterator[Dataset]:
    with working_on(store, name, activity):
        yield _inactive(store, name)
        tidy_locked(store, load_dataset(store, name))


def _delete_rows(store: Store, name: str, yes: bool) -> Unassigned:
    confirm(store, _plan(store, load_dataset(store, name), "All of them are DELETED, with its rejected rows."), yes)
    with _alone_with(store, name, "deleting its rows") as dataset, snapshot(store, name) as moment:
        rows = sum(held.raw_rows for tier, held in moment.held.items() if not is_history(tier))
        with _emptying(moment, Unassigned(name, rows)) as commit:
            commit.record("DELETE FROM rejected_files WHERE dataset = ?", dataset.id)
    return Unassigned(name, rows)


def _archive(store: Store, name: str, archive_name: str | None, yes: bool) -> Unassigned:
    shown = load_dataset(store, name)
    planned = archive_of(store, shown, archive_name)
    if not first_held_batch(store, shown) and _rows_held(store, name):
        problem = f"A load view of '{name}' has yet to load it for the first time, and would never see these rows."
        raise RefusedError(problem, f"Run or remove {', '.join(shown.views)} first.")
    dropped = [field for field in shown.columns if field not in planned.columns]
    fate = f"They are aggregated to {planned.definition.archived_at_grain}, into the new dataset '{planned.name}'"
    confirm(store, _plan(store, shown, f"{fate}{', without ' * bool(dropped)}{', '.join(dropped)}."), yes)
    with _alone_with(store, name, f"{ARCHIVING} into {planned.name}"), snapshot(store, name) as moment:
        source = moment.dataset
        with reserved(store, source, archive_of(store, source, planned.name)) as archive:
            outcome = Unassigned(name, fill(moment, archive), archive.name)
            with _emptying(moment, outcome) as commit:
                commit.record(*saving("datasets", archive.name, archive.definition))
                commit.record(*log_entry(store, archive.id, f"Created as the archive of '{name}'."))
    return outcome


@contextmanager
def _emptying(moment: Snapshot, outcome: Unassigned) -> Iterator[Commit]:
    """One commit takes the snapshot's rows and the strategy. Batches collected since then stay."""
    store, dataset = moment.store, moment.dataset
    with open_for_writing(store, dataset, "unassigning") as database, committing(database, "unassign") as commit:
        for segment in moment.segments:
            commit.set_live(segment, segment.latest + 1, 0)
        for name in stored_tables(store, dataset):
            if not is_history(name):
                commit.drop(name)
        reason = f"archived in {outcome.archive}" if outcome.archive else "unassigned"
        commit.count_deleted(outcome.rows, reason, until=_end_of_rows(moment))
        commit.make_final(commit.id)
        commit.rewrites_history()
        commit.record("INSERT OR IGNORE INTO unfinished_erasures VALUES (?, false)", dataset.id)
        # Key by key, because other keys may change before a killed process's commit is caught up with.
        without_rules = "json_remove(body, '$.strategy', '$.retention')"
        commit.record(
            f"UPDATE definitions SET body = {without_rules} WHERE kind = 'datasets' AND name = ?", dataset.name
        )
        commit.record("UPDATE datasets SET active = 0, assigned_at = NULL WHERE id = ?", dataset.id)
        for table in ("rule_states", "lost_keys"):
            commit.record(f"DELETE FROM {table} WHERE dataset = ?", dataset.id)
        commit.record(*log_entry(store, dataset.id, f"Unassigned. {outcome}"))
        yield commit


def _end_of_rows(moment: Snapshot) -> int:
    ends = [segment.latest + 1 for segment in moment.segments]
    for child in moment.dataset.children:
        if (held := moment.held.get(child.name)) and held.latest is not None:
            ends.append(Calendar(child.grain, child.layout.zone).end(held.latest))
    return max(ends, default=EARLIEST)
