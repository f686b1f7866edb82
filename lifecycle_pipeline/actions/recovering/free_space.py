"""Giving back all the space that can be had without losing an accepted row. It works on a disk with no byte left."""

from dataclasses import dataclass

from lifecycle_pipeline.actions.ageing.tidy import remove_spent_files, tidy_locked
from lifecycle_pipeline.actions.confirmation import confirm
from lifecycle_pipeline.actions.crash_recovery import working_on
from lifecycle_pipeline.actions.defining.leftovers import sweep
from lifecycle_pipeline.actions.recovering.cycle_history import cycles
from lifecycle_pipeline.model.sizes import counted, size_text
from lifecycle_pipeline.store.catalog import dataset_names, load_dataset
from lifecycle_pipeline.store.disk import release_reserve
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.log import log

_ACTIVITY = "freeing space"


@dataclass(frozen=True)
class Freed:
    bytes: int

    def __str__(self) -> str:
        return f"Freed {size_text(self.bytes)}."


def free_space(store: Store, dataset: str | None = None, *, yes: bool = False) -> Freed:
    """Cleans up one dataset or all as if their undo windows had passed. If that closes a way back, it needs `yes`."""
    names, now = dataset_names(store) if dataset is None else [dataset], store.now()
    if ways_back := [line for name in names for line in _ways_back(store, name)]:
        confirm(store, "\n".join(["No row of any tier goes, but these can no longer be taken back:", *ways_back]), yes)
    before = _size(store)
    release_reserve(store.home)
    # Every dataset's whole files go first, as the rest needs room to write in.
    for name in names:
        with working_on(store, name, _ACTIVITY) as resolved:
            remove_spent_files(store, resolved, now)
    sweep(store)
    for name in names:
        with working_on(store, name, _ACTIVITY) as resolved:
            tidy_locked(store, resolved, now)
            log(store, resolved.id, "Closed the undo window, to free space.")
    return Freed(max(0, before - _size(store)))


def _ways_back(store: Store, name: str) -> list[str]:
    lines, dataset = [], load_dataset(store, name)
    if undoable := sum(each.undo_until is not None for each in cycles(store, name)):
        retired = "SELECT total(bytes * (1 - 1.0 * live_rows / rows)) FROM segments WHERE dataset = ?"
        size = size_text(store.value(retired, dataset.id))
        lines.append(f"    {counted(undoable, 'cycle')} of '{name}', whose raw rows take {size}")
    reversible = (
        "SELECT DISTINCT view FROM loads JOIN datasets ON id = dataset "
        "WHERE id = ? AND final_commit <= reversible_until ORDER BY view"
    )
    return lines + [f"    the loads of '{name}' by '{view}'" for (view,) in store.rows(reversible, dataset.id)]


def _size(store: Store) -> int:
    return sum(path.stat().st_size for path in (store.home / "datasets").rglob("*") if path.is_file())
