"""Building a dataset's indexes over the rows that it already holds. New rows are indexed as they are collected."""

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.segments.files import SMALL_SEGMENT, indexed_ids
from lifecycle_pipeline.store.segments.rewrite import rewrite
from lifecycle_pipeline.store.session import changing


def build_indexes(store: Store, dataset: Dataset) -> None:
    """Rewrites the segments that were written for other indexes."""
    if _outdated(store, dataset):
        with changing(store, dataset.name, "building indexes") as session:
            segments = _outdated(store, session.dataset)
            store.notify(f"Building the indexes of '{dataset.name}' over {sum(each.rows for each in segments):,} rows.")
            for indexed in rewrite(store, dataset.name, [[segment] for segment in segments]):
                indexed.save(store)


def _outdated(store: Store, dataset: Dataset) -> list[Segment]:
    wanted = indexed_ids(dataset)
    return [
        each
        for each in catalog.segments.live(store, dataset)
        if each.rows >= SMALL_SEGMENT and list(each.index) != wanted
    ]
