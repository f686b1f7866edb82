"""Giving back the space of rows that are past the undo window, and of files that nothing lists."""

import shutil
from pathlib import Path

from lifecycle_pipeline.actions.collecting.upkeep import keep_up_locked, needs_upkeep
from lifecycle_pipeline.actions.crash_recovery import working_on
from lifecycle_pipeline.actions.defining.leftovers import sweep
from lifecycle_pipeline.model.calendar import before
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import (
    Segment,
    database_path,
    replace_file,
    restorable_segments,
    segment_folder,
    stored_tables,
)
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.rejected import rejected_folder

_NOT_WORTH_SHRINKING = 1_000_000


def tidy(store: Store, name: str) -> None:
    """Every cycle ends with this. Between cycles, call it when `is_untidy`."""
    sweep(store)
    with working_on(store, name, "clean-up") as dataset:
        tidy_locked(store, dataset)


def is_untidy(store: Store, dataset: Dataset) -> bool:
    old_rejects = "SELECT 1 FROM rejected_files WHERE dataset = ? AND at < ?"
    return bool(
        has_unfinished_erasure(store, dataset)
        or needs_upkeep(store, dataset)
        or _expired_commit(store, dataset)
        or _spent_segments(store, dataset)
        or _has_unlisted_files(store, dataset)
        or store.value(old_rejects, dataset.id, before(store.now(), dataset.definition.keep_rejected))
    )


def tidy_locked(store: Store, dataset: Dataset) -> None:
    keep_up_locked(store, dataset)
    # A reader may still be looking at an earlier moment.
    if (expired := _expired_commit(store, dataset)) and Lock(store, dataset.name, "reading").is_free():
        _purge_tables(store, dataset, expired)
        _shrink_if_hollow(store, dataset)
    spent = _spent_segments(store, dataset)
    if spent and dataset.definition.keys:
        from lifecycle_pipeline.actions.collecting.aged_records import remember_aged

        remember_aged(store, dataset, spent)
    for segment in spent:
        if segment.live_rows:
            _trim(store, dataset, segment)
    with store.transaction():
        store.catalog.executemany("DELETE FROM segments WHERE id = ?", [(s.id,) for s in spent if not s.live_rows])
        oldest_kept = before(store.now(), dataset.definition.keep_rejected)
        store.execute("DELETE FROM rejected_files WHERE dataset = ? AND at < ?", dataset.id, oldest_kept)
    remove_unlisted_files(store, dataset)
    if has_unfinished_erasure(store, dataset):
        from lifecycle_pipeline.actions.recovering.scrub import scrub

        scrub(store, dataset)


def has_unfinished_erasure(store: Store, dataset: Dataset) -> bool:
    return bool(store.value("SELECT 1 FROM unfinished_erasures WHERE dataset = ?", dataset.id))


def first_held_batch(store: Store, dataset: Dataset) -> float:
    """0 while a load view has yet to say what it needs; infinite without views."""
    holds = dict(map(tuple, store.rows("SELECT view, first_batch FROM holds WHERE dataset = ?", dataset.id)))
    return float(min((holds.get(view, 0) for view in dataset.views), default=float("inf")))


def _expired_commit(store: Store, dataset: Dataset) -> int:
    """The newest commit that retired rows and is past the undo window with all before it, or 0."""
    if not first_held_batch(store, dataset):
        return 0
    expired = 0
    window_start = before(store.now(), dataset.definition.undo_window)
    for commit, kind, at in store.rows(
        "SELECT id, kind, at FROM commits "
        "WHERE dataset = ?1 AND id > (SELECT purged_commit FROM datasets WHERE id = ?1) ORDER BY id",
        dataset.id,
    ):
        if at > window_start:
            break
        expired = expired if kind == "clean-up" else commit
    return expired


def _purge_tables(store: Store, dataset: Dataset, through: int) -> None:
    from lifecycle_pipeline.store.commit import committing
    from lifecycle_pipeline.store.database import open_for_writing, table_sql

    with open_for_writing(store, dataset, "clean-up") as database, committing(database, "clean-up") as commit:
        for table in stored_tables(store, dataset).values():
            database.connection.execute(f"DELETE FROM {table_sql(table)} WHERE _died <= {through}")
        commit.make_final(through)
        commit.record("UPDATE datasets SET purged_commit = ? WHERE id = ?", through, dataset.id)


def _shrink_if_hollow(store: Store, dataset: Dataset) -> None:
    """DuckDB reuses freed blocks but keeps them. After a large backlog has passed through, they may never be needed."""
    from lifecycle_pipeline.actions.recovering.scrub import rewrite_database
    from lifecycle_pipeline.store.database import open_for_reading

    with open_for_reading(store, dataset) as database:
        sizes = "SELECT free_blocks * block_size, used_blocks * block_size FROM pragma_database_size()"
        free, used = database.row(f"{sizes} WHERE database_name = 'data'")
    if free > max(used, _NOT_WORTH_SHRINKING):
        rewrite_database(store, dataset)


def _spent_segments(store: Store, dataset: Dataset) -> list[Segment]:
    """Those with rows that nothing can bring back. A file is rewritten at most once in each undo window."""
    held = first_held_batch(store, dataset)
    window_start = before(store.now(), dataset.definition.undo_window)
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


def remove_unlisted_files(store: Store, dataset: Dataset, *, wait: bool = False) -> bool:
    """False if some had to stay for now, because they may be being written or read. `wait` sees that none has to."""

    def all_gone(holders: str) -> bool:
        lock = Lock(store, dataset.name, holders)
        if not wait:
            return lock.is_free()
        with lock.exclusive("removing files"):
            return True

    shutil.rmtree(store.folder_of(dataset.name) / "partials", ignore_errors=True)  # left by a killed run on workers
    for table, folder in _folders(store, dataset).items():
        # In this order: a file whose writer is gone before the ledger is read is listed by then, or never will be.
        names = {path.name for path in folder.glob("*.parquet")}
        no_writer = all_gone("writing")
        if not (names := names - _listed(store, dataset, table)):
            continue
        if not (no_writer and all_gone("reading")):
            return False
        _check_catalog_is_current(store, dataset)
        for name in names:
            (folder / name).unlink(missing_ok=True)
        sync_folder(folder)
    return True


def _folders(store: Store, dataset: Dataset) -> dict[str, Path]:
    """By the table that lists their files."""
    return {"segments": segment_folder(store, dataset), "rejected_files": rejected_folder(store, dataset)}


def _listed(store: Store, dataset: Dataset, table: str) -> set[str]:
    return {row["file"] for row in store.rows(f"SELECT file FROM {table} WHERE dataset = ?", dataset.id)}


def _has_unlisted_files(store: Store, dataset: Dataset) -> bool:
    """Left by a killed process, or spared for a reader."""
    return Lock(store, dataset.name, "writing").is_free() and any(
        {path.name for path in folder.glob("*.parquet")} - _listed(store, dataset, table)
        for table, folder in _folders(store, dataset).items()
    )


def _check_catalog_is_current(store: Store, dataset: Dataset) -> None:
    """If an old catalog was put back alone, the files that it does not list hold the newer rows."""
    if database_path(store, dataset).exists():
        from lifecycle_pipeline.store.database import open_for_reading

        with open_for_reading(store, dataset):
            pass
