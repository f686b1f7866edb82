"""Giving back all the space that can be had without losing an accepted row. It works on a disk with no byte left."""

from collections.abc import Iterator
from dataclasses import dataclass

from lifecycle_pipeline.actions.confirmation import Answer, check_confirmed, confirm
from lifecycle_pipeline.actions.recovering.cycle_history import cycles
from lifecycle_pipeline.engine.clean_up import clean_up
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted, size_text
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.disk import bytes_of_datasets, release_reserve
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.maintenance.clean_up import remove_spent_files
from lifecycle_pipeline.store.maintenance.removal import remove_undefined_datasets
from lifecycle_pipeline.store.session import changing, current_dataset

_ACTIVITY = "freeing space"


@dataclass(frozen=True)
class Freed:
    bytes: int

    def __str__(self) -> str:
        return f"Freed {size_text(self.bytes)}."


def free_space(store: Store, dataset: str | None = None, *, yes: Answer = False) -> Freed:
    """Cleans up one dataset or all as if their undo windows had passed. If that closes a way back, it needs `yes`."""
    names, now = catalog.definitions.names(store) if dataset is None else [dataset], store.now()
    datasets = [current_dataset(store, name) for name in names]
    ways_back = {line: latest for each in datasets for line, latest in _ways_back(store, each)}
    text = "\n".join(["No row of any tier goes, but these can no longer be taken back:", *ways_back])
    plan = (store, yes, text, datasets, "free_space", list(ways_back.values()))
    if ways_back:
        check_confirmed(*plan)
    before = bytes_of_datasets(store.home)
    release_reserve(store.home)
    if ways_back:
        confirm(*plan)
    # Every dataset's whole files go first, as the rest needs room to write in.
    for name in names:
        with changing(store, name, _ACTIVITY) as session:
            remove_spent_files(session, now)
    remove_undefined_datasets(store)
    for name in names:
        with changing(store, name, _ACTIVITY) as session:
            clean_up(session, now, is_idle=True)
            catalog.log.add(store, session.dataset.id, "Closed the undo window, to free space.")
    return Freed(max(0, before - bytes_of_datasets(store.home)))


def _ways_back(store: Store, dataset: Dataset) -> Iterator[tuple[str, int]]:
    """Each with the number of its latest cycle or run."""
    if undoable := [each.cycle for each in cycles(store, dataset.name) if each.undo_until]:
        cut = catalog.segments.with_retired_rows(store, dataset)
        size = size_text(sum(each.bytes * (1 - each.live_rows / each.rows) for each in cut))
        yield f"    {counted(len(undoable), 'cycle')} of '{dataset.name}', whose raw rows take {size}", undoable[-1]
    for view, run in catalog.loads.reversible(store, dataset).items():
        yield f"    the loads of '{dataset.name}' by '{view}'", run
