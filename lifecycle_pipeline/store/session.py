"""The three ways to a dataset's rows. Each takes its locks, replays a pending commit and loads the definition afresh.

Polars and DuckDB load only when they are needed, so that a cycle with nothing to do is quick.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, TypeVar

import xxhash

from lifecycle_pipeline.model.activity import Activity
from lifecycle_pipeline.model.errors import DamageError, LifecycleError, OutdatedError
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.commits import CommitKind
from lifecycle_pipeline.store.disk import STORAGE_ERRORS, if_writable
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.locks import pausing_lock_order as pausing_lock_order
from lifecycle_pipeline.store.maintenance import compaction, file_gc
from lifecycle_pipeline.store.snapshot import Snapshot, take_snapshot

if TYPE_CHECKING:
    from lifecycle_pipeline.store.commit import Commit

Outcome = TypeVar("Outcome")
_ATTEMPTS_BESIDE_COLLECTORS = 2


def replay_pending_commit(store: Store, name: str, *, wait: bool = False) -> None:
    """Replays a commit that DuckDB has and the catalog lacks. Without `wait`, not one that is under way."""
    for pending in catalog.datasets.with_pending_commit(store, name):
        if wait or Lock(store, pending, "database").activity() is None:
            from lifecycle_pipeline.store.tables.database import open_for_reading

            with open_for_reading(store, dataset := catalog.definitions.load_dataset(store, pending)):
                catalog.statistics.update_levels(store, dataset)


def current_dataset(store: Store, name: str) -> Dataset:
    """For those who read only the catalog, or go on to read rows."""
    replay_pending_commit(store, name)
    return catalog.definitions.load_dataset(store, name)


def activity_of(store: Store, name: str) -> Activity | None:
    """What is changing its stored rows now."""
    return Lock(store, name, "work").activity()


def _check_name(store: Store, name: str) -> None:
    """Only a real dataset's name may go into a lock's path. An archive gets its own when its source's commit does."""
    with suppress(DamageError):
        replay_pending_commit(store, name)
    catalog.definitions.check_exists(store, name)


@contextmanager
def reading(store: Store, name: str, *, as_stored: bool = False, to_publish: bool = False) -> Iterator[Snapshot]:
    """All tiers at one moment, for as long as the reader likes. It holds up no cycle and no collector.

    With `as_stored` it works on a damaged dataset, and leaves the tables as they are. Publishers take turns.
    """
    _check_name(store, name)
    with (
        Lock(store, name, "publish").exclusive("publishing") if to_publish else nullcontext(),
        Lock(store, name, "reading").shared(),
    ):
        if not as_stored:
            replay_pending_commit(store, name)
        yield take_snapshot(store, name, as_stored=as_stored)


class Collecting(ExitStack):
    """Adds rows, and changes none that are stored."""

    def __init__(self, store: Store, name: str, *, dry_run: bool) -> None:
        super().__init__()
        self.store, self.name, self.dry_run = store, name, dry_run
        self.needs_turn = not dry_run
        # More small batches will follow, so compaction will soon rewrite these, and they do not wait for it.
        self.is_one_of_many = False

    def refresh(self) -> None:
        # Damage to data.duckdb must not stop rows from arriving.
        with suppress(DamageError):
            replay_pending_commit(self.store, self.name)
        self.dataset = catalog.definitions.load_dataset(self.store, self.name)
        with suppress(DamageError):
            _forget_erased_records(self.store, self.dataset)

    def take_turn(self) -> None:
        """For collectors that compare their rows with all earlier ones. It lasts until the session ends."""
        if self.needs_turn:
            self.enter_context(Lock(self.store, self.name, "collectors").exclusive("collecting"))
            self.needs_turn = False

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        """Unlike a reader's, it waits for no `undo` or `erase`. After one, its tables raise OutdatedError."""
        with self.keeping_files():
            yield take_snapshot(self.store, self.name)

    def keeping_files(self) -> AbstractContextManager[None]:
        """Meanwhile, clean-up removes no file that was listed or is written."""
        return Lock(self.store, self.name, "writing").shared()


@contextmanager
def collecting(
    store: Store, name: str, *, source: str = "", posts: bool = False, dry_run: bool = False
) -> Iterator[Collecting]:
    """Only one session at a time reads the source with this key, or accepts `posts`."""
    _check_name(store, name)
    with Collecting(store, name, dry_run=dry_run) as session:
        if source:
            lock = Lock(store, name, "source", xxhash.xxh32_hexdigest(source.encode()))
            session.enter_context(lock.exclusive(f"collecting from {source}"))
        if posts:
            session.enter_context(Lock(store, name, "stream").exclusive("accepting posts"))
        session.refresh()
        yield session
    dataset = session.dataset
    if dry_run or not (catalog.corrections.are_waiting(store, dataset) or compaction.crowded(store, dataset)):
        return
    if not session.is_one_of_many:
        _correct_and_compact(store, dataset)
    elif Lock(store, name, "work").is_free():
        threading.Thread(target=_correct_and_compact, args=(store, dataset), daemon=False).start()


def _correct_and_compact(store: Store, dataset: Dataset) -> None:
    """If the dataset is busy or damaged, or the disk is full, this is left to the next session that changes it."""
    with suppress(LifecycleError, *STORAGE_ERRORS), Lock(store, dataset.name, "work").if_free("compaction") as is_held:
        # Replaying a killed commit could mean waiting for a reader.
        if is_held and not catalog.datasets.state(store, dataset).commit_pending:
            dataset = Changing(store, dataset).refresh()
            compaction.compact(store, dataset)
            file_gc.remove_unlisted_files(store, dataset)
            catalog.statistics.update_levels(store, dataset)


def _forget_erased_records(store: Store, dataset: Dataset) -> None:
    if catalog.erasures.records_to_forget(store, dataset):
        from lifecycle_pipeline.store.aged_records import forget_erased

        forget_erased(store, dataset)


class Changing:
    """Changes stored rows, while nobody else does."""

    def __init__(self, store: Store, dataset: Dataset) -> None:
        self.store, self.dataset = store, dataset

    def refresh(self) -> Dataset:
        """Fields may be added, and corrections arrive, at any time."""
        store = self.store
        replay_pending_commit(store, self.dataset.name, wait=True)
        self.dataset = catalog.definitions.load_dataset(store, self.dataset.name)
        _forget_erased_records(store, self.dataset)
        if catalog.corrections.are_waiting(store, self.dataset):
            from lifecycle_pipeline.store.corrections import apply_corrections

            apply_corrections(store, self.dataset)
        return self.dataset

    def describe(self, activity: Activity | str) -> None:
        Lock(self.store, self.dataset.name, "work").describe(activity)

    def snapshot(self, *, with_all_tables: bool = False) -> Snapshot:
        snapshot = take_snapshot(self.store, self.dataset.name, with_all_tables=with_all_tables)
        self.dataset = snapshot.dataset
        return snapshot

    def until_current(self, work: Callable[[], Outcome]) -> Outcome:
        """Does the work again if its commit finds a new field or a correction."""
        with ExitStack() as turn:
            attempts = 0
            while True:
                with suppress(OutdatedError):
                    return work()
                # A steady stream of corrections must not keep it from ever ending.
                if (attempts := attempts + 1) == _ATTEMPTS_BESIDE_COLLECTORS:
                    turn.enter_context(Lock(self.store, self.dataset.name, "collectors").exclusive("corrected records"))
                self.refresh()

    @contextmanager
    def commit(
        self,
        kind: CommitKind,
        *,
        cycle: int | None = None,
        takes_rows_before: int = EARLIEST,
        as_stored: bool = False,
    ) -> Iterator[Commit]:
        """Raises OutdatedError if the fields have changed, or a correction waits for a row that leaves collected.

        Without `as_stored`, every table of the definition is there, and in its shape.
        """
        from lifecycle_pipeline.store.commit import committing
        from lifecycle_pipeline.store.tables.database import open_for_writing
        from lifecycle_pipeline.store.tables.migrate import migrate_tables

        store, dataset = self.store, self.dataset
        readers, changes_the_past = Lock(store, dataset.name, "reading"), kind in ("erase", "undo", "rollback")
        if changes_the_past and not readers.is_free():
            store.notify(f"Waiting for the readers of '{dataset.name}' to finish.")
        with (
            readers.exclusive(kind) if changes_the_past else nullcontext(),
            open_for_writing(store, dataset) as database,
        ):
            if not as_stored:
                if catalog.definitions.load_dataset(store, dataset.name).tables != dataset.tables:
                    raise OutdatedError(f"The fields of '{dataset.name}' changed meanwhile.", "Try again.")
                migrate_tables(database)
            with committing(database, kind, cycle, takes_rows_before) as commit:
                if changes_the_past:
                    commit.ends_snapshots()
                yield commit


@contextmanager
def changing(store: Store, name: str, activity: Activity | str, *, to_remove: bool = False) -> Iterator[Changing]:
    """Damage is no reason to keep a dataset that is `to_remove`, unless an archive's fate hangs on its last commit."""
    _check_name(store, name)
    with Lock(store, name, "work").exclusive(activity):
        unfinished_archive = set(catalog.archives.made_from(store, name)) & set(catalog.datasets.undefined_names(store))
        with suppress(DamageError) if to_remove and not unfinished_archive else nullcontext():
            replay_pending_commit(store, name, wait=True)
        session = Changing(store, catalog.definitions.load_dataset(store, name))
        # Corrections that cannot be applied stop only a commit that they concern, and not the freeing of a disk.
        with if_writable(), suppress(DamageError):
            session.refresh()
        try:
            yield session
        finally:
            catalog.statistics.update_levels(store, session.dataset)
