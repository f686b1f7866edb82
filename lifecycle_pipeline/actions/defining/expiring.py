"""Changes that delete nothing when they are applied, but let later loads and clean-ups delete without asking."""

from collections.abc import Iterator, Mapping

from lifecycle_pipeline.model.calendar import before
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.periods import Age
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset, shown_name
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store


def expiring_sooner(store: Store, old: Dataset, new: Dataset, held: Mapping[str, Holding]) -> Iterator[str]:
    now, zone = store.now(), new.definition.timezone

    def expires(oldest: int | None, was: Age | None, age: Age) -> bool:
        cutoff = before(now, age, zone)
        return oldest is not None and oldest < cutoff and (was is None or before(now, was, zone) < cutoff)

    for name, view in new.views.items():
        former = old.views.get(name)
        for scope, age in view.keep.items():
            table = new.histories[name][scope]
            if former and expires(held.get(table.name, Holding()).earliest, former.keep.get(scope), age):
                yield f"the next load removes the rows of {shown_name(table)} that are older than {age}"
        if view.drain and not (former and former.drain) and held[COLLECTED].rows:
            yield f"loading '{name}' deletes the rows of {COLLECTED}"
    was, wanted = old.definition, new.definition
    if expires(
        min(catalog.commits.undoable_moves(store, old).values(), default=None), was.undo_window, wanted.undo_window
    ):
        yield f"cycles that ran more than {wanted.undo_window} ago can no longer be undone"
    if expires(catalog.rejected_files.oldest(store, old), was.keep_rejected, wanted.keep_rejected):
        yield f"rejected rows that came more than {wanted.keep_rejected} ago are deleted"
