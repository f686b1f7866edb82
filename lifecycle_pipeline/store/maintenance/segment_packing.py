"""Giving segments their smallest form, several small ones in one. Collecting writes a quicker one."""

from collections.abc import Sequence

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.disk import has_room
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.maintenance.compaction import in_groups

# Until so much has come, what is packed already is not worth writing again.
_LOOSE_SHARE = 0.08
_MOST_BYTES = 40_000_000
_FEW_COLUMNS = 5


def _most_rows(dataset: Dataset) -> int:
    """Longer series pack better. Only rows of few columns leave the memory for it."""
    return dataset.rows_per_segment * (2 if len(dataset.columns) <= _FEW_COLUMNS else 1)


def loose_segments(store: Store, dataset: Dataset) -> list[Segment]:
    """Those that are worth packing now. One that has mostly aged will soon be gone."""
    live = [each for each in catalog.segments.live(store, dataset) if each.live_rows * 2 > each.rows]
    loose = [each for each in live if not each.is_packed]
    waiting, packed = (sum(each.bytes for each in live if each.is_packed == side) for side in (False, True))
    return loose if waiting > min(_LOOSE_SHARE * packed, _MOST_BYTES) and has_room(store.home, waiting) else []


def pack_segments(store: Store, dataset: Dataset, loose: Sequence[Segment]) -> None:
    """In a changing session. Rows that would grow, as where hardly any key repeats, keep the form that they have."""
    from lifecycle_pipeline.store.segments.rewrite import rewrite

    most_rows, cut = _most_rows(dataset), catalog.segments.undo_steps(store, dataset)
    # A segment that a commit has cut keeps its id, by which undo finds its retired rows.
    uncut = [
        each for each in catalog.segments.live(store, dataset) if each.live_rows == each.rows and each.id not in cut
    ]
    mergeable = [each for each in uncut if not each.is_packed or each.rows < most_rows // 2]
    groups = [
        group for group in in_groups(mergeable, most_rows, _MOST_BYTES) if not all(each.is_packed for each in group)
    ]
    groups += ([each] for each in set(loose).difference(uncut))
    for packed in rewrite(store, dataset.name, groups, tightly=True):
        if packed.file and packed.file.bytes > sum(each.bytes for each in packed.segments):
            with store.transaction():
                for each in packed.segments:
                    catalog.segments.update(store, each, is_packed=True)
        else:
            packed.save(store)


def packed_bytes_per_row(dataset: Dataset, segments: Sequence[Segment]) -> float:
    """Once clean-up has packed them. Some of those that are loose are packed in memory, to find out."""
    import polars as pl

    from lifecycle_pipeline.store.segments.files import BATCH, segment_content
    from lifecycle_pipeline.store.segments.rewrite import all_rows

    size = float(sum(each.bytes for each in segments if each.is_packed))
    if loose := [each for each in segments if not each.is_packed]:
        groups = list(in_groups(loose, _most_rows(dataset), _MOST_BYTES))
        sample = pl.concat(all_rows(dataset, each) for each in groups[len(groups) // 2]).drop(BATCH).collect()
        content, *_ = segment_content(dataset, sample.rechunk(), tightly=True)
        size += min(len(content) / sample.height * sum(each.rows for each in loose), sum(each.bytes for each in loose))
    return size / (sum(each.rows for each in segments) or 1)
