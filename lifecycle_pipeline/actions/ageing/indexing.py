"""Building a dataset's indexes over the rows that it already holds. New rows are indexed as they are collected."""

from lifecycle_pipeline.actions.crash_recovery import working_on
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import Segment, live_segments, replace_file, segment_folder
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.segments import SMALL_SEGMENT, indexed_ids, plain_rows, write_segment


def build_indexes(store: Store, dataset: Dataset) -> int:
    """Rewrites the segments that were written for other indexes, and returns how many those were."""
    if not _outdated(store, dataset):
        return 0
    with working_on(store, dataset.name, "building indexes") as dataset, Lock(store, dataset.name, "writing").shared():
        folder, segments = segment_folder(store, dataset), _outdated(store, dataset)
        store.notify(f"Building the indexes of '{dataset.name}' over {sum(each.rows for each in segments):,} rows.")
        files = in_parallel(lambda each: write_segment(folder, dataset, plain_rows(folder, dataset, each)), segments)
        for segment, file in zip(segments, files, strict=True):
            sync_folder(folder)
            store.execute(*replace_file(segment, file))
    return len(segments)


def _outdated(store: Store, dataset: Dataset) -> list[Segment]:
    wanted = indexed_ids(dataset)
    return [each for each in live_segments(store, dataset) if each.rows >= SMALL_SEGMENT and list(each.index) != wanted]
