"""What a change of definition may do to kept and held rows, and what it costs them."""

from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from lifecycle_pipeline.actions.defining.change_rules import paired_columns, reinterpreted
from lifecycle_pipeline.actions.defining.expressions import mean_the_same
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.keep_raw import kept_name
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store


def check_no_hold(dataset: Dataset, what: str) -> None:
    for name in dataset.definition.holds:
        problem = f"'{dataset.name}' has the hold '{name}', and {what}."
        raise RefusedError(problem, "To end the hold, take it out of keep_raw.")


def export_problems(store: Store, dataset: Dataset) -> Iterator[tuple[tuple[str, ...], str]]:
    """Folders in which exported rows would be deleted, or collected a second time."""
    patterns = [str(each.get("path")) for each in dataset.definition.sources if each.get("kind") == "files"]
    for name, entry in dataset.definition.keep_raw.items():
        if entry.to:
            where, file = ("datasets", dataset.name, "keep_raw", name, "to"), f"{entry.to.rstrip('/')}/rows.parquet"
            if Path(file).resolve().is_relative_to(store.home.resolve()):
                yield where, "that is inside the store's own folder, where clean-up removes what it does not know"
            elif any(fnmatch(file, each) or fnmatch(file, f"{each}/*") for each in patterns):
                yield where, "the dataset collects from there, and would take its own rows again: choose another folder"


def _stays_in_store(new: Dataset, name: str) -> bool:
    return name in new.definition.keep_raw and not new.definition.keep_raw[name].to


def _chooses_alike(old: Dataset, new: Dataset, name: str) -> bool:
    was, now = old.definition.keep_raw.get(name), new.definition.keep_raw.get(name)
    return bool(was and now and mean_the_same(old, was.where, new, now.where))


def _unchanged_holds(old: Dataset, new: Dataset) -> list[str]:
    return [name for name in old.definition.holds if name in new.definition.holds and _chooses_alike(old, new, name)]


def check_kept_rows_stay(store: Store, old: Dataset, new: Dataset) -> None:
    kept = catalog.kept_files.holdings(store, old)
    staying = [name for name in kept if _stays_in_store(new, name)]
    if staying and (parts := reinterpreted(old, new)):
        problem = f"The {', '.join(parts)} of '{old.name}' cannot change while {kept_name(staying[0])} holds rows."
        raise RefusedError(problem, "Define a new dataset instead.")
    is_timed_alike = (old.time.id, old.time.type) == (new.time.id, new.time.type)
    for target in () if is_timed_alike else catalog.exports.rows_by_target(store, old):
        problem = f"The time field of '{old.name}' cannot change, as erase finds its rows in {target} by their times."
        raise RefusedError(problem, "Define a new dataset instead.")
    for was, now in paired_columns(old, new):
        if now is None and (kept or catalog.segments.holding(store, old).rows):
            check_no_hold(new, f"its rows would lose the field '{was.name}'")
    for name in kept.keys() - staying if new.definition.holds else ():
        from lifecycle_pipeline.store.kept_rows import chosen_by, held_error, read_kept

        unchanged = _unchanged_holds(old, new)
        for file in catalog.kept_files.listed(store, old, name):
            for hold in new.definition.holds.keys() - (set(file.keeping.copied_to) & set(unchanged)):
                if chosen_by(new, new.definition.holds[hold], read_kept(old, file)).any():
                    instead = f"Leave '{name}' in keep_raw: it has their only copy."
                    raise held_error(new, hold, f"Removing {kept_name(name)} would delete", instead)


def kept_losses(store: Store, old: Dataset, new: Dataset) -> Iterator[str]:
    if not (entries := old.definition.keep_raw):
        return
    kept, unchanged, now = catalog.kept_files.holdings(store, old), _unchanged_holds(old, new), store.now()
    is_losing_rows = old.active or (not old.rules and any(view.drain for view in old.views.values()))
    for name, was in entries.items():
        entry, held, table = new.definition.keep_raw.get(name), kept.get(name), kept_name(name)
        if was.hold and name not in unchanged:
            yield (
                f"the hold '{name}' changes, and rows of {COLLECTED} that it no longer chooses are not held any more"
                if entry and entry.hold
                else f"the hold '{name}' ends, and its rows may be erased, replaced and deleted like any other"
            )
        elif is_losing_rows and not _chooses_alike(old, new, name) and not (entry and entry.where is None):
            yield f"rows that '{name}' no longer chooses will leave {COLLECTED} without a copy, and nobody is asked"
        if held and not (entry and _stays_in_store(new, name)):
            yield f"{table} is deleted, with its {counted(held.rows, 'row')}"
        elif held and entry:
            cutoff, before = entry.cutoff(now, new.definition.timezone), was.cutoff(now, old.definition.timezone)
            if held.earliest is not None and max(held.earliest, before) < cutoff:
                yield f"the rows of {table} that are older than {entry.age} are deleted"
            yield from (f"{table} loses the column {was.name}" for was, now in paired_columns(old, new) if not now)


def kept_notes(store: Store, old: Dataset, new: Dataset) -> Iterator[str]:
    fresh = [name for name in new.definition.keep_raw if not _chooses_alike(old, new, name)]
    if fresh and catalog.datasets.state(store, old).accepted > catalog.segments.holding(store, old).rows:
        undo = ("; ", Action("undo", dataset=old.name), " brings those of its last cycles back")
        way_back = store.spelled(undo) if catalog.commits.undoable_moves(store, old) else ""
        for name in fresh:
            yield f"{kept_name(name)} gets none of the rows that have left {COLLECTED} already{way_back}"
    if any(now is None for _, now in paired_columns(old, new)):
        for target in catalog.exports.rows_by_target(store, old):
            yield f"the files exported to {target} keep the columns that they have"


def save_keep_raw(store: Store, old: Dataset, new: Dataset) -> None:
    """Inside the transaction that saves the definition."""
    if old.definition.keep_raw:
        files = catalog.kept_files.listed(store, old)
        catalog.kept_files.remove(store, (each for each in files if not _stays_in_store(new, each.keeping.name)))
        catalog.kept_files.keep_only_holds(store, old, _unchanged_holds(old, new))
