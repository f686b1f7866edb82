"""Clean-up of kept rows: those past their age go, removed fields go, and small files are merged."""

from collections import defaultdict
from collections.abc import Iterator

from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.periods import HOUR
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.kept_files import KeptFile
from lifecycle_pipeline.store.disk import has_room
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.maintenance.compaction import in_groups

_CROWD = 16
_MOST_BYTES = 40_000_000


def has_expired_rows(store: Store, dataset: Dataset) -> bool:
    """Rows expire all the time, so they start a clean-up only once they are an hour over."""
    return any(_can_expire_now(store, dataset, *each) for each in expiring(store, dataset, store.now() - HOUR).items())


def expiring(store: Store, dataset: Dataset, now: int) -> dict[KeptFile, int]:
    """The files that have rows past their age, each with its cutoff."""
    definition = dataset.definition
    cutoffs = {name: each.cutoff(now, definition.timezone) for name, each in definition.keep_raw.items() if each.age}
    return {
        file: cutoff
        for name, cutoff in cutoffs.items()
        for file in catalog.kept_files.listed(store, dataset, name, cutoff)
    }


def expiring_rows(dataset: Dataset, file: KeptFile, cutoff: int) -> int:
    from lifecycle_pipeline.store.kept_rows import read_kept, staying_rows

    if _goes_whole(dataset, file, cutoff):
        return file.segment.rows
    return file.segment.rows - staying_rows(dataset, file, read_kept(dataset, file), cutoff).height


def _goes_whole(dataset: Dataset, file: KeptFile, cutoff: int) -> bool:
    return file.segment.latest < cutoff and dataset.definition.holds.keys() <= set(file.keeping.copied_to)


def _can_expire_now(store: Store, dataset: Dataset, file: KeptFile, cutoff: int) -> bool:
    """Deactivating stops every deletion by age."""
    is_running = dataset.active or not dataset.rules
    return is_running and (_goes_whole(dataset, file, cutoff) or has_room(store.home, file.segment.bytes))


def clean_up_kept_files(store: Store, name: str) -> None:
    """In a changing session."""
    dataset = catalog.definitions.load_dataset(store, name)
    due = dict(each for each in expiring(store, dataset, store.now()).items() if _can_expire_now(store, dataset, *each))
    catalog.kept_files.remove(store, (file for file, cutoff in due.items() if _goes_whole(dataset, file, cutoff)))
    known = {column.id for column in dataset.columns.values()}
    for file in catalog.kept_files.listed(store, dataset):
        if file in due or file.segment.stored_columns.keys() - known:
            _rewrite(store, dataset, [file], due.get(file, EARLIEST))
    for group in _crowded(store, dataset):
        _rewrite(store, dataset, group, EARLIEST)


def _crowded(store: Store, dataset: Dataset) -> Iterator[list[KeptFile]]:
    """Small ones of like size. Undo finds a file by its commit, so that must be final."""
    final, most_rows = catalog.datasets.state(store, dataset).final_commit, dataset.rows_per_segment
    alike = defaultdict(list)
    for file in catalog.kept_files.listed(store, dataset):
        if (
            file.keeping.commit <= final
            and file.segment.rows < most_rows // 2
            and file.segment.bytes < _MOST_BYTES // 2
        ):
            alike[file.keeping.name, file.keeping.copied_to, len(str(file.segment.rows))].append(file)
    for files in alike.values():
        if len(files) >= _CROWD and has_room(store.home, sum(each.segment.bytes for each in files)):
            by_segment = {each.segment: each for each in files}
            groups = in_groups(list(by_segment), most_rows, _MOST_BYTES)
            yield from ([by_segment[each] for each in group] for group in groups if group[1:])


def _rewrite(store: Store, dataset: Dataset, files: list[KeptFile], cutoff: int) -> None:
    import polars as pl

    from lifecycle_pipeline.model.dtypes import instants
    from lifecycle_pipeline.store.kept_rows import read_kept, staying_rows, write_kept

    keeping = max(each.keeping for each in files)
    rows = staying_rows(dataset, files[0], pl.concat(read_kept(dataset, each) for each in files), cutoff)
    written = write_kept(store, dataset, rows) if rows.height else None
    time = instants(dataset.time)
    expires_from = rows.select(time.filter(time >= cutoff).min().fill_null(LATEST)).item()
    with store.transaction():
        catalog.kept_files.remove(store, files)
        if written:
            catalog.kept_files.add(store, dataset, keeping, written, expires_from)
