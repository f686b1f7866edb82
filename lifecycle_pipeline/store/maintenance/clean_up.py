"""Giving back the space of rows that are past the undo window, of removed fields, and of files that nothing lists."""

from lifecycle_pipeline.model.calendar import before
from lifecycle_pipeline.model.instants import LATEST
from lifecycle_pipeline.model.periods import HOUR
from lifecycle_pipeline.model.plan import delete_cutoff
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.disk import drawing_on_reserve, has_room, keep_reserve
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.maintenance import compaction, file_gc
from lifecycle_pipeline.store.maintenance.kept_files import clean_up_kept_files, has_expired_rows
from lifecycle_pipeline.store.maintenance.pruning import prune_catalog
from lifecycle_pipeline.store.maintenance.segment_packing import loose_segments, pack_segments
from lifecycle_pipeline.store.paths import database_path
from lifecycle_pipeline.store.session import Changing

_MANY_PURGED = 0.15
_BETWEEN_PACKINGS = HOUR
_SLACK, _GROWTH = 1.15, 1.5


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
        or has_expired_rows(store, dataset)
        or catalog.exports.withdrawn(store, dataset)
        or (has_rested(store, dataset) and (loose_segments(store, dataset) or _has_loose_tables(store, dataset)))
    )


def has_rested(store: Store, dataset: Dataset) -> bool:
    """Packing after every batch or cycle would write the same rows again and again."""
    rest = min(_BETWEEN_PACKINGS, dataset.definition.undo_window.length)
    return abs(store.now() - catalog.datasets.state(store, dataset).packed_at) >= rest


def pack(session: Changing) -> None:
    """Gives segments and tables their smallest form, where the disk has room to write it."""
    store, dataset = session.store, session.refresh()
    loose = loose_segments(store, dataset)
    if has_tables := _has_loose_tables(store, dataset):
        from lifecycle_pipeline.store.maintenance.table_packing import pack_tables

        pack_tables(store, dataset)
    if loose:
        pack_segments(store, dataset, loose)
        file_gc.remove_unlisted_files(store, dataset)
    if loose or has_tables:
        catalog.datasets.update(store, dataset.id, packed_at=store.now())


def _has_loose_tables(store: Store, dataset: Dataset) -> bool:
    """Whether data.duckdb is clearly larger than its rows were when they were last packed."""
    if not (path := database_path(store, dataset.name)).exists():
        return False
    state, cells, size = (
        catalog.datasets.state(store, dataset),
        catalog.tables.cells(store, dataset),
        path.stat().st_size,
    )
    expected = state.packed_bytes * (cells / state.packed_cells if state.packed_cells else 1)
    return (size > _SLACK * expected or cells > _GROWTH * state.packed_cells) and has_room(store.home, size)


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
    if dataset.definition.keep_raw:
        clean_up_kept_files(store, dataset.name)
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

    file_gc.remove_unfinished_tables(store, dataset)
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
    from lifecycle_pipeline.store.tables.connections import table_sql

    store, dataset = session.store, session.dataset
    through = min(expired, file_gc.oldest_commit_read(store, dataset))
    if through <= catalog.datasets.state(store, dataset).purged_commit:
        return
    with session.commit("clean-up", as_stored=True) as commit:
        tables, held = catalog.tables.stored(store, dataset).values(), commit.held_before
        purged = sum(
            commit.database.row(f"DELETE FROM {table_sql(table)} WHERE _died <= {through}")[0] for table in tables
        )
        catalog.datasets.update(commit.ledger, dataset.id, purged_commit=through)
        if purged > _MANY_PURGED * sum(held[table.name].rows for table in tables):
            catalog.datasets.update(commit.ledger, dataset.id, packed_bytes=0)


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
