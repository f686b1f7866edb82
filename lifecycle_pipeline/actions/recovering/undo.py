"""Taking back cycles."""

from collections.abc import Iterator
from dataclasses import dataclass

from lifecycle_pipeline.actions.confirmation import Answer, confirm
from lifecycle_pipeline.actions.recovering.cycle_history import CycleRecord, cycles
from lifecycle_pipeline.engine.keeping.exports import remove_or_warn
from lifecycle_pipeline.engine.publishing import republish
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.errors import NotFoundError, RefusedError
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import Changing, changing
from lifecycle_pipeline.store.snapshot import Snapshot


@dataclass(frozen=True)
class Undone:
    dataset: str
    cycles: tuple[int, ...]
    collected: int  # rows that returned to collected
    undeleted: int  # accepted rows that had been deleted, and are back in some tier

    def __str__(self) -> str:
        return (
            f"Undid cycle{'s' * (len(self.cycles) > 1)} {', '.join(map(str, self.cycles))}. Rows back in {COLLECTED}: "
            f"{self.collected:,}. Rows no longer deleted: {max(0, self.undeleted):,}. "
            f"'{self.dataset}' is inactive until you activate it."
        )


def undo(store: Store, dataset: str, *, to: int | None = None, yes: Answer = False) -> Undone:
    """Returns the rows of the last cycle that moved any to where they were, and deactivates the dataset.

    With `to`, that cycle and all later ones are undone, which needs `yes` if they are several.
    """
    with changing(store, dataset, "an undo") as session:
        # A change of the rules that was interrupted may yet close the way back.
        resolved = session.snapshot().dataset
        chosen = _chosen(store, resolved, to)
        if len(chosen) > 1 or isinstance(yes, str):
            lines = [f"Deactivate '{dataset}', and undo:", *(f"    {each}" for each in chosen)]
            text = "\n".join([*lines, *_coming_back(session.snapshot(), chosen[0].first_commit)])
            confirm(store, yes, text, [resolved], "undo", [each.first_commit for each in chosen])
        deleted = catalog.deletions.total(store, resolved)
        returned = session.until_current(lambda: _take_back(session, chosen[0].first_commit))
        undeleted = deleted - catalog.deletions.total(store, resolved)
        undone = Undone(dataset, tuple(each.cycle for each in chosen), returned, undeleted)
        catalog.log.add(store, resolved.id, str(undone))
        remove_or_warn(store, resolved)
        republish(store, session.dataset, only_automatic=True)
    return undone


def _coming_back(now: Snapshot, first: int) -> Iterator[str]:
    then = now.at(first - 1)
    raw_now, raw_then = (sum(each.live_rows for each in moment.segments) for moment in (now, then))
    yield "Rows come back to where they were:"
    yield f"    {COLLECTED}: from {raw_now:,} to {counted(raw_then, 'row')}"
    undeleted = raw_then - raw_now
    for child in now.dataset.children:
        yield f"    {child.name}: from {now.holding(child).rows:,} to {counted(then.holding(child).rows, 'row')}"
        undeleted += then.holding(child).raw_rows - now.holding(child).raw_rows
    if undeleted > 0:
        yield f"    no longer deleted: {counted(undeleted, 'accepted row')}"


def _take_back(session: Changing, first: int) -> int:
    moves = [move for move in catalog.commits.undoable_moves(session.store, session.dataset) if move >= first]
    with session.commit("undo") as commit:
        catalog.datasets.update(commit.ledger, commit.dataset.id, active=False)
        catalog.rule_states.forget_runs(commit.ledger, commit.dataset)
        return commit.take_back(moves, commit.dataset.tier_tables)


def _chosen(store: Store, dataset: Dataset, to: int | None) -> list[CycleRecord]:
    standing = [each for each in cycles(store, dataset.name) if not each.undone]
    listing = (Action("cycles", dataset=dataset.name), " lists its cycles.")
    if not standing:
        raise RefusedError(f"No cycle of '{dataset.name}' is left to undo.", listing)
    if to is not None and to not in (each.cycle for each in standing):
        raise NotFoundError(f"'{dataset.name}' has no cycle {to} that moved rows and is not undone.", listing)
    chosen = standing[-1:] if to is None else [each for each in standing if each.cycle >= to]
    if chosen[0].undo_until is None:
        possible = [each.cycle for each in standing if each.undo_until]
        raise RefusedError(
            f"Cycle {chosen[0].cycle} of '{dataset.name}' cannot be undone: its undo window of "
            f"{dataset.definition.undo_window} has passed, or its rows have been regrouped since.",
            f"The oldest that can is cycle {possible[0]}." if possible else "Only a backup has its rows in detail.",
        )
    return chosen
