"""Merging small segments. Those of like size are merged with each other, so a row is rewritten only a few times."""

from collections.abc import Iterator

from lifecycle_pipeline.model.dataset import DEFAULT_LOG_FILE_MEGABYTES
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.home import Store

_CROWD = 16
_MOST_AT_ONCE = 1000


def crowded(store: Store, dataset: Dataset) -> list[Segment]:
    """The smallest of the small segments, if there are enough of their size to be worth merging."""
    rows, size = _limits(dataset)
    return catalog.segments.small_and_alike(store, dataset, rows // 2, size // 2, _CROWD)


def _limits(dataset: Dataset) -> tuple[int, int]:
    """The most rows and bytes of a merged segment. Only a stream is packed up to a full one."""
    stream = next((source for source in dataset.definition.sources if source.get("kind") == "stream"), {})
    megabytes = int(str(stream.get("log_file_size", DEFAULT_LOG_FILE_MEGABYTES)))
    return dataset.rows_per_segment // (1 if stream else 4), megabytes * 10**6


def compact(store: Store, dataset: Dataset) -> None:
    """In a changing session."""
    while segments := crowded(store, dataset):
        from lifecycle_pipeline.store.segments.rewrite import rewrite

        for merged in rewrite(
            store, dataset.name, [each for each in in_groups(segments, *_limits(dataset)) if each[1:]]
        ):
            merged.save(store)


def in_groups(segments: list[Segment], most_rows: int, most_bytes: int) -> Iterator[list[Segment]]:
    group: list[Segment] = []
    rows = size = 0
    for segment in segments:
        if rows + segment.rows > most_rows or size + segment.bytes > most_bytes or len(group) == _MOST_AT_ONCE:
            yield group
            group, rows, size = [], 0, 0
        group.append(segment)
        rows, size = rows + segment.rows, size + segment.bytes
    yield group
