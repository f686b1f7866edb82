"""Taking a dataset's strategy away. Its rows are deleted, or go into an archive."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lifecycle_pipeline.actions.confirmation import Answer, confirm
from lifecycle_pipeline.actions.defining.archiving import archive_of, fill
from lifecycle_pipeline.actions.defining.change_rules import check_inactive
from lifecycle_pipeline.actions.defining.keep_raw_changes import check_no_hold
from lifecycle_pipeline.actions.defining.removal import remove
from lifecycle_pipeline.engine.clean_up import clean_up
from lifecycle_pipeline.engine.keeping.copies import keeping
from lifecycle_pipeline.model.activity import Activity
from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.resolved import Dataset, is_history
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.deletions import Removal
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.maintenance.removal import new_archive, remove_undefined_datasets
from lifecycle_pipeline.store.places import Place, stocks
from lifecycle_pipeline.store.session import Changing, changing, current_dataset
from lifecycle_pipeline.store.snapshot import Snapshot


@dataclass(frozen=True)
class Unassigned:
    dataset: str
    rows: int  # counted as they were collected
    archive: str | None = None
    removed: bool = False

    def __str__(self) -> str:
        rows = counted(self.rows, "row")
        what = f"Archived {rows} in '{self.archive}'." if self.archive else f"Deleted {rows}."
        return f"{what} '{self.dataset}' {'is removed' if self.removed else 'is an orphan, and still collects'}."


def unassign(
    store: Store, dataset: str, *, delete: bool = False, archive: bool | str = False, yes: Answer = False
) -> Unassigned:
    """Only while inactive. `archive` is the new dataset's name, or True for a default one."""
    if delete == (archive is not False):
        raise InputError("It is not clear what should become of the rows.", "Choose either delete or archive.")
    remove_undefined_datasets(store)
    check_inactive(resolved := current_dataset(store, dataset))
    if delete and not resolved.definition.structure:
        rows = _rows_held(store, resolved)
        remove(store, "dataset", dataset, yes=yes)
        return Unassigned(dataset, rows, removed=True)
    with changing(store, dataset, "unassigning") as session:
        check_inactive(session.dataset)
        if delete:
            check_no_hold(session.dataset, "cannot be emptied")
            text = _plan(store, session.dataset, "All of them are DELETED, with its rejected and kept rows.")
            confirm(store, yes, text, [session.dataset], "unassign")
            outcome = session.until_current(lambda: _delete_rows(session))
        else:
            name = _confirm_archive(store, session.dataset, archive if isinstance(archive, str) else None, yes)
            session.describe(Activity(f"archiving into {name}", is_archiving=True))
            outcome = session.until_current(lambda: _archive(session, name))
        session.refresh()
        clean_up(session)
    if outcome.archive:
        # No cycle will ever come by to pack it.
        with changing(store, outcome.archive, "clean-up") as session:
            clean_up(session, is_idle=True)
    return outcome


def _rows_held(store: Store, dataset: Dataset) -> int:
    return sum(held.raw_rows for name, held in catalog.tables.inventory(store, dataset).items() if not is_history(name))


def _plan(store: Store, dataset: Dataset, fate: str) -> str:
    tiers = [each for each in stocks(store, dataset) if each.place in (Place.COLLECTED, Place.CHILDREN)]
    held = ", ".join(f"{counted(each.rows or 0, 'row')} in {each.name}" for each in tiers)
    lines = [
        f"Unassign '{dataset.name}':",
        f"It holds {held or 'no rows'}.",
        fate,
        f"This cannot be undone. '{dataset.name}' stays, as an empty orphan that still collects.",
        *([f"The copy published to {target} is left alone."] if (target := dataset.definition.publish) else []),
        *(f"The history of the load view '{view}' stays." for view in dataset.views),
    ]
    return "\n  ".join(lines)


def _delete_rows(session: Changing) -> Unassigned:
    snapshot = session.snapshot()
    rows = sum(held.raw_rows for name, held in snapshot.held.items() if not is_history(name))
    with _emptying(session, snapshot, outcome := Unassigned(snapshot.dataset.name, rows)) as commit:
        catalog.kept_files.remove(commit.ledger, snapshot.kept_files)
        catalog.rejected_files.remove_before(commit.ledger, snapshot.dataset, LATEST)
    return outcome


def _confirm_archive(store: Store, source: Dataset, name: str | None, yes: Answer) -> str:
    planned = archive_of(store, source, name)
    if not catalog.histories.first_held_batch(store, source) and _rows_held(store, source):
        problem = (
            f"A load view of '{source.name}' has yet to load it for the first time, and would never see these rows."
        )
        raise RefusedError(problem, f"Run or remove {', '.join(source.views)} first.")
    dropped = [field for field in source.columns if field not in planned.columns]
    fate = f"They are aggregated to {planned.definition.archived_at_grain}, into the new dataset '{planned.name}'"
    text = _plan(store, source, f"{fate}{', without ' * bool(dropped)}{', '.join(dropped)}.")
    confirm(store, yes, text, [source], "unassign", planned.name)
    return planned.name


def _archive(session: Changing, name: str) -> Unassigned:
    snapshot = session.snapshot()
    with new_archive(session, archive_of(session.store, snapshot.dataset, name)) as archive:
        outcome = Unassigned(snapshot.dataset.name, fill(archive, snapshot), name)
        with _emptying(session, snapshot, outcome) as commit:
            catalog.definitions.save(commit.ledger, "datasets", name, archive.dataset.definition)
            catalog.log.add(commit.ledger, archive.dataset.id, f"Created as the archive of '{outcome.dataset}'.")
    return outcome


@contextmanager
def _emptying(session: Changing, snapshot: Snapshot, outcome: Unassigned) -> Iterator[Commit]:
    """One commit takes the snapshot's rows and the strategy. Batches collected since then stay."""
    dataset = snapshot.dataset
    ends = [
        *(each.latest + 1 for each in snapshot.segments),
        *(each.end_of(snapshot.holding(each)) for each in dataset.children),
    ]
    with (
        keeping(session, dict.fromkeys(snapshot.segments if outcome.archive else (), LATEST)) as copies,
        session.commit("unassign", takes_rows_before=LATEST, as_stored=True) as commit,
    ):
        copies.record(commit)
        commit.retire_segments(snapshot.segments)
        for table in dataset.tier_tables:
            commit.drop(table.name)
        reason = f"archived in {outcome.archive}" if outcome.archive else "unassigned"
        commit.count_deleted(
            outcome.rows, reason, Removal("archive" if outcome.archive else "unassign", max(ends, default=EARLIEST))
        )
        commit.make_final()
        commit.ends_snapshots()
        catalog.erasures.add(commit.ledger, dataset, republish=False)
        catalog.definitions.remove_rules(commit.ledger, dataset)
        catalog.datasets.update(commit.ledger, dataset.id, active=False, assigned_at=None)
        catalog.rule_states.clear(commit.ledger, dataset.id)
        catalog.lost_keys.clear(commit.ledger, dataset)
        catalog.log.add(commit.ledger, dataset.id, f"Unassigned. {outcome}")
        yield commit
