"""Giving back the space of rows that are past the undo window, of removed fields, and of files that nothing lists."""

from lifecycle_pipeline.model.calendar import before
from lifecycle_pipeline.model.instants import LATEST
from lifecycle_pipeline.model.plan import delete_cutoff
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.disk import drawing_on_reserve, keep_reserve
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.maintenance import compaction, file_gc
from lifecycle_pipeline.store.maintenance.pruning import prune_catalog
from lifecycle_pipeline.store.session import Changing

_NOT_WORTH_SHRINKING = 1_000_000


def needs_clean_up(store: Store, dataset: Dataset) -> bool:
    window_start = before(store.now(), dataset.definition.undo_window)
    return bool(
        catalog.erasures.is_unfinished(store, dataset)
        or catalog.corrections.are_waiting(store, dataset)
        or compaction.crowded(store, dataset)
        or _expired_commit(store, dataset, window_start)
        or _spent_segments(store, dataset, window_start)
        or catalog.segments.with_removed_fields(store, dataset)
        or file_gc.has_unlisted_files(store, dataset)
        or _has_old_rejects(store, dataset)
    )


def give_space_back(session: Changing, window_start: int) -> None:
    """Commits up to `window_start` become final."""
    remove_spent_files(session, window_start)
    store, dataset = session.store, session.refresh()
    compaction.compact(store, dataset)
    if expired := _expired_commit(store, dataset, window_start):
        _purge_tables(session, expired)
    if partly_spent := _spent_segments(store, dataset, window_start):
        _trim(store, dataset, partly_spent)
    if outdated := catalog.segments.with_removed_fields(store, dataset):
        from lifecycle_pipeline.store.segments.rewrite import rewrite

        catalog.erasures.add(store, dataset, republish=False)
        for rewritten in rewrite(store, dataset.name, [[segment] for segment in outdated]):
            rewritten.save(store)
    if expired:
        prune_catalog(store, dataset, window_start)
    file_gc.remove_unlisted_files(store, dataset)
    keep_reserve(store.home)


def remove_spent_files(session: Changing, window_start: int) -> None:
    """The part of clean-up that writes only to the catalog. On a full disk it makes room for the rest."""
    store, dataset = session.store, session.dataset

    # It writes only if there is something to remove, so that an idle cycle never uses up the reserve.
    def unlist() -> None:
        if (expired := _expired_commit(store, dataset, window_start)) > catalog.datasets.state(
            store, dataset
        ).final_commit:
            with store.transaction():
                catalog.datasets.raise_final_commit(store, dataset, expired)
                catalog.segments.remove_undo_steps(store, dataset, through=expired)
        spent = {
            each: LATEST for each, kept in _spent_segments(store, dataset, window_start).items() if not kept.live_rows
        }
        _remember_records(store, dataset, spent)
        catalog.segments.remove(store, spent)
        if _has_old_rejects(store, dataset):
            catalog.rejected_files.remove_before(store, dataset, before(store.now(), dataset.definition.keep_rejected))

    drawing_on_reserve(store.home, unlist)
    file_gc.remove_unlisted_files(store, dataset)


def _has_old_rejects(store: Store, dataset: Dataset) -> bool:
    oldest = catalog.rejected_files.oldest(store, dataset)
    return oldest is not None and oldest < before(store.now(), dataset.definition.keep_rejected)


def _remember_records(store: Store, dataset: Dataset, leaving_before: dict[Segment, int]) -> None:
    if leaving_before and dataset.definition.keys:
        from lifecycle_pipeline.store.aged_records import remember
        from lifecycle_pipeline.store.segments.files import read_segment

        columns = [*dataset.identity, dataset.time]
        for segment, end in leaving_before.items():
            remember(
                store, dataset, read_segment(segment.whole, dataset.time, columns, end=end).plain(columns).collect()
            )
        if dataset.active:
            # So that this table levels off too.
            catalog.aged_records.keep_only_range(store, dataset, delete_cutoff(dataset, store.now()))


def _expired_commit(store: Store, dataset: Dataset, window_start: int) -> int:
    is_held = not catalog.histories.first_held_batch(store, dataset)
    return 0 if is_held else catalog.commits.newest_expired(store, dataset, window_start)


def _purge_tables(session: Changing, expired: int) -> None:
    from lifecycle_pipeline.store.maintenance.erased_text import rewrite_database
    from lifecycle_pipeline.store.tables.connections import table_sql
    from lifecycle_pipeline.store.tables.database import open_for_reading

    store, dataset = session.store, session.dataset
    through = min(expired, file_gc.oldest_commit_read(store, dataset))
    if through <= catalog.datasets.state(store, dataset).purged_commit:
        return
    with session.commit("clean-up", as_stored=True) as commit:
        for table in catalog.tables.stored(store, dataset).values():
            commit.database.connection.execute(f"DELETE FROM {table_sql(table)} WHERE _died <= {through}")
        catalog.datasets.update(commit.ledger, dataset.id, purged_commit=through)
    # DuckDB reuses freed blocks but keeps them. After a large backlog has passed through, they may never be needed.
    with open_for_reading(store, dataset) as database:
        sizes = "SELECT free_blocks * block_size, used_blocks * block_size FROM pragma_database_size()"
        free, used = database.row(f"{sizes} WHERE database_name = 'data'")
    if free > max(used, _NOT_WORTH_SHRINKING):
        rewrite_database(store, dataset)


def _spent_segments(store: Store, dataset: Dataset, window_start: int) -> dict[Segment, Segment]:
    """Those with rows that nothing can bring back, each with what undo could. One is trimmed once in a window."""
    held, cut = catalog.histories.first_held_batch(store, dataset), catalog.segments.with_retired_rows(store, dataset)
    return {
        segment: kept
        for segment, kept in zip(cut, catalog.segments.as_of(store, dataset, cut), strict=True)
        if kept.live_rows < segment.rows and segment.last_batch < held
        if not kept.live_rows or (segment.trimmed_at or 0) <= window_start
    }


def _trim(store: Store, dataset: Dataset, spent: dict[Segment, Segment]) -> None:
    from lifecycle_pipeline.model.dtypes import instants
    from lifecycle_pipeline.store.segments.rewrite import rewrite

    kept_from, time = {segment: kept.live_from for segment, kept in spent.items()}, instants(dataset.time)
    _remember_records(store, dataset, kept_from)
    groups = [[segment] for segment in spent]
    for trimmed in rewrite(store, dataset.name, groups, lambda rows, segment: rows.filter(time >= kept_from[segment])):
        with store.transaction():
            trimmed.save(store)
            catalog.segments.update(store, trimmed.segments[0], trimmed_at=store.now())
