"""Merging small segments. Those of like size are merged with each other, so a row is rewritten only a few times."""

from collections.abc import Iterator

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.sources.stream import stream_of
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import Segment, add_segment, rows_per_segment, segment_folder, segments_where
from lifecycle_pipeline.store.locks import Lock

_CROWD = 16
_MOST_AT_ONCE = 1000
# A cut segment stays as it is: undo finds its retired rows by its id.
_SMALL = "rows < ? AND bytes < ? AND live_rows = rows AND id NOT IN (SELECT segment FROM cuts)"


def crowded(store: Store, dataset: Dataset) -> list[Segment]:
    """The smallest of the small segments, if there are enough of their size to be worth merging."""
    if store.value("SELECT count(*) FROM segments WHERE dataset = ?", dataset.id) < _CROWD:
        return []
    rows, size = _limits(dataset)
    digits = store.value(
        f"SELECT length(rows) FROM segments WHERE dataset = ? AND {_SMALL} GROUP BY 1 HAVING count(*) >= ? ORDER BY 1",
        *(dataset.id, rows // 2, size // 2, _CROWD),
    )
    return segments_where(store, dataset, f"{_SMALL} AND length(rows) = ?", rows // 2, size // 2, digits or 0)


def _limits(dataset: Dataset) -> tuple[int, int]:
    """The most rows and bytes of a merged segment. Only a stream is packed up to a full one."""
    streams = any(source.get("kind") == "stream" for source in dataset.definition.sources)
    return rows_per_segment(dataset) // (1 if streams else 4), stream_of(dataset.definition).log_file_size * 10**6


def compact(store: Store, dataset: Dataset) -> None:
    """Under the work lock, after recovery."""
    while segments := crowded(store, dataset):
        for group in _groups(segments, *_limits(dataset)):
            if len(group) > 1:
                _merge(store, dataset, group)


def _groups(segments: list[Segment], most_rows: int, most_bytes: int) -> Iterator[list[Segment]]:
    group: list[Segment] = []
    rows = size = 0
    for segment in segments:
        if rows + segment.rows > most_rows or size + segment.bytes > most_bytes or len(group) == _MOST_AT_ONCE:
            yield group
            group, rows, size = [], 0, 0
        group.append(segment)
        rows, size = rows + segment.rows, size + segment.bytes
    yield group


def _merge(store: Store, dataset: Dataset, group: list[Segment]) -> None:
    import polars as pl

    from lifecycle_pipeline.store.segments import BATCH, read_segment, write_segment

    folder, columns = segment_folder(store, dataset), list(dataset.columns.values())
    first, last = min(each.first_batch for each in group), max(each.last_batch for each in group)
    batch = [pl.col(BATCH) - first] if last > first else []
    parts = (read_segment(folder, segment, dataset.time, columns) for segment in group)
    rows = pl.concat(part.frame.select(*map(part.values, columns), *batch) for part in parts).collect()
    assert rows.height == sum(segment.live_rows for segment in group)
    with Lock(store, dataset.name, "writing").shared():
        file = write_segment(folder, dataset, rows.rechunk())
        sync_folder(folder)
        with store.transaction():
            store.catalog.executemany("DELETE FROM segments WHERE id = ?", [(segment.id,) for segment in group])
            add_segment(store, dataset, file, first, last)
