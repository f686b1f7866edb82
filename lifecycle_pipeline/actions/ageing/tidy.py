"""Giving back the space of rows that are past the undo window, and of files that nothing lists."""

from lifecycle_pipeline.actions.collecting.upkeep import keep_up_locked, needs_upkeep
from lifecycle_pipeline.actions.crash_recovery import working_on
from lifecycle_pipeline.actions.defining.leftovers import sweep
from lifecycle_pipeline.model.calendar import before
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.disk import drawing_on_reserve, keep_reserve
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.finality import making_final
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import (
    Segment,
    replace_file,
    restorable_segments,
    segment_folder,
    stored_tables,
)
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.sparing import has_unlisted_files, oldest_commit_read, remove_unlisted_files

_OLD_REJECTS = "FROM rejected_files WHERE dataset = ? AND at < ?"
_NOT_WORTH_SHRINKING = 1_000_000


def tidy(store: Store, name: str) -> None:
    """Every cycle ends with this. Between cycles, call it when `is_untidy`."""
    sweep(store)
    with working_on(store, name, "clean-up") as dataset:
        tidy_locked(store, dataset)


def is_untidy(store: Store, dataset: Dataset) -> bool:
    window_start = _window_start(store, dataset)
    return bool(
        has_unfinished_erasure(store, dataset)
        or needs_upkeep(store, dataset)
        or _expired_commit(store, dataset, window_start)
        or _spent_segments(store, dataset, window_start)
        or has_unlisted_files(store, dataset)
        or store.value(f"SELECT 1 {_OLD_REJECTS}", dataset.id, _oldest_kept(store, dataset))
    )


def tidy_locked(store: Store, dataset: Dataset, window_start: int | None = None) -> None:
    """`window_start` shortens the undo window, this once."""
    window_start = _window_start(store, dataset) if window_start is None else window_start
    remove_spent_files(store, dataset, window_start)
    keep_up_locked(store, dataset)
    if expired := _expired_commit(store, dataset, window_start):
        _purge_tables(store, dataset, expired)
    partly_spent = _spent_segments(store, dataset, window_start)
    _remember_records(store, dataset, partly_spent)
    for segment in partly_spent:
        _trim(store, dataset, segment)
    remove_unlisted_files(store, dataset)
    if has_unfinished_erasure(store, dataset):
        from lifecycle_pipeline.actions.recovering.scrub import scrub

        scrub(store, dataset)
    keep_reserve(store.home)


def remove_spent_files(store: Store, dataset: Dataset, window_start: int) -> None:
    """The part of clean-up that writes only to the catalog. On a full disk it makes room for the rest."""

    # It writes only if there is something to remove, so that an idle cycle never uses up the reserve.
    def unlist() -> None:
        final = store.value("SELECT final_commit FROM datasets WHERE id = ?", dataset.id)
        if (expired := _expired_commit(store, dataset, window_start)) > final:
            with store.transaction():
                for statement in making_final(dataset, expired):
                    store.execute(*statement)
        if spent := [segment for segment in _spent_segments(store, dataset, window_start) if not segment.live_rows]:
            _remember_records(store, dataset, spent)
            with store.transaction():
                store.catalog.executemany("DELETE FROM segments WHERE id = ?", [(segment.id,) for segment in spent])
        if store.value(f"SELECT 1 {_OLD_REJECTS}", dataset.id, oldest_kept := _oldest_kept(store, dataset)):
            store.execute(f"DELETE {_OLD_REJECTS}", dataset.id, oldest_kept)

    drawing_on_reserve(store.home, unlist)
    remove_unlisted_files(store, dataset)


def _window_start(store: Store, dataset: Dataset) -> int:
    return before(store.now(), dataset.definition.undo_window)


def _oldest_kept(store: Store, dataset: Dataset) -> int:
    return before(store.now(), dataset.definition.keep_rejected)


def _remember_records(store: Store, dataset: Dataset, spent: list[Segment]) -> None:
    if spent and dataset.definition.keys:
        from lifecycle_pipeline.actions.collecting.aged_records import remember_aged

        remember_aged(store, dataset, spent)


def has_unfinished_erasure(store: Store, dataset: Dataset) -> bool:
    return bool(store.value("SELECT 1 FROM unfinished_erasures WHERE dataset = ?", dataset.id))


def first_held_batch(store: Store, dataset: Dataset) -> float:
    """0 while a load view has yet to say what it needs; infinite without views."""
    holds = dict(map(tuple, store.rows("SELECT view, first_batch FROM holds WHERE dataset = ?", dataset.id)))
    return float(min((holds.get(view, 0) for view in dataset.views), default=float("inf")))


def _expired_commit(store: Store, dataset: Dataset, window_start: int) -> int:
    """The newest commit that retired rows and is past the undo window with all before it, or 0."""
    if not first_held_batch(store, dataset):
        return 0
    expired = 0
    for commit, kind, at in store.rows(
        "SELECT id, kind, at FROM commits "
        "WHERE dataset = ?1 AND id > (SELECT purged_commit FROM datasets WHERE id = ?1) ORDER BY id",
        dataset.id,
    ):
        if at > window_start:
            break
        expired = expired if kind == "clean-up" else commit
    return expired


def _purge_tables(store: Store, dataset: Dataset, expired: int) -> None:
    from lifecycle_pipeline.store.commit import committing
    from lifecycle_pipeline.store.database import open_for_writing, table_sql

    through = min(expired, oldest_commit_read(store, dataset))
    if through <= store.value("SELECT purged_commit FROM datasets WHERE id = ?", dataset.id):
        return
    with open_for_writing(store, dataset, "clean-up") as database, committing(database, "clean-up") as commit:
        for table in stored_tables(store, dataset).values():
            database.connection.execute(f"DELETE FROM {table_sql(table)} WHERE _died <= {through}")
        commit.record("UPDATE datasets SET purged_commit = ? WHERE id = ?", through, dataset.id)
    _shrink_if_hollow(store, dataset)


def _shrink_if_hollow(store: Store, dataset: Dataset) -> None:
    """DuckDB reuses freed blocks but keeps them. After a large backlog has passed through, they may never be needed."""
    from lifecycle_pipeline.actions.recovering.scrub import rewrite_database
    from lifecycle_pipeline.store.database import open_for_reading

    with open_for_reading(store, dataset) as database:
        sizes = "SELECT free_blocks * block_size, used_blocks * block_size FROM pragma_database_size()"
        free, used = database.row(f"{sizes} WHERE database_name = 'data'")
    if free > max(used, _NOT_WORTH_SHRINKING):
        rewrite_database(store, dataset)


def _spent_segments(store: Store, dataset: Dataset, window_start: int) -> list[Segment]:
    """Those with rows that nothing can bring back. A file is rewritten at most once in each undo window."""
    held = first_held_batch(store, dataset)
    return [
        segment
        for segment in restorable_segments(store, dataset, "live_rows < rows")
        if segment.live_rows < segment.rows and segment.last_batch < held
        if not segment.live_rows or (segment.trimmed_at or 0) <= window_start
    ]


def _trim(store: Store, dataset: Dataset, segment: Segment) -> None:
    from lifecycle_pipeline.store.segments import plain_rows, write_segment

    folder = segment_folder(store, dataset)
    with Lock(store, dataset.name, "writing").shared():
        file = write_segment(folder, dataset, plain_rows(folder, dataset, segment, segment.live_from))
        sync_folder(folder)
        with store.transaction():
            store.execute(*replace_file(segment, file))
            store.execute("UPDATE segments SET trimmed_at = ? WHERE id = ?", store.now(), segment.id)
