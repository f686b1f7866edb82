"""Taking back cycles."""

from dataclasses import dataclass

from lifecycle_pipeline.actions.confirmation import confirm
from lifecycle_pipeline.actions.crash_recovery import working_on
from lifecycle_pipeline.actions.querying.republish import republish
from lifecycle_pipeline.actions.recovering.cycle_history import CycleRecord, cycles
from lifecycle_pipeline.actions.recovering.rewriting import rewriting
from lifecycle_pipeline.actions.tables import conform_now
from lifecycle_pipeline.model.errors import NotFoundError, RefusedError
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset
from lifecycle_pipeline.store.catalog import load_dataset
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.database import table_sql
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import deleted_rows, segment_folder, segments_where
from lifecycle_pipeline.store.log import log
from lifecycle_pipeline.store.segments import checked_content

_MOVES = "SELECT id FROM commits WHERE dataset = ?1 AND kind = 'move' AND id >= ?2"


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


def undo(store: Store, dataset: str, *, to: int | None = None, yes: bool = False) -> Undone:
    """Returns the rows of the last cycle that moved any to where they were, and deactivates the dataset.

    With `to`, that cycle and all later ones are undone, which needs `yes` if they are several.
    """
    with working_on(store, dataset, "an undo") as resolved:
        # A change of the rules that was interrupted may yet close the way back.
        conform_now(store, dataset)
        chosen = _chosen(store, resolved, to)
        if len(chosen) > 1:
            confirm(store, plan_undo(store, dataset, to=to), yes)
        with rewriting(store, resolved, "undo") as commit:
            first, deleted = chosen[0].first_commit, deleted_rows(store, resolved)
            returned = _restore_segments(commit, first)
            _restore_children(commit, first)
            _restore_records(commit, first)
        undone = Undone(
            dataset, tuple(each.cycle for each in chosen), returned, deleted - deleted_rows(store, resolved)
        )
        log(store, resolved.id, str(undone))
        republish(store, resolved, only_automatic=True)
    return undone


def plan_undo(store: Store, dataset: str, *, to: int | None = None) -> str:
    chosen = _chosen(store, load_dataset(store, dataset), to)
    return "\n".join([f"Deactivate '{dataset}', and undo:", *(f"    {each}" for each in chosen)])


def _chosen(store: Store, dataset: Dataset, to: int | None) -> list[CycleRecord]:
    standing = [each for each in cycles(store, dataset.name) if not each.undone]
    listing = f"'lifecycle cycles {dataset.name}' lists its cycles."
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


def _restore_segments(commit: Commit, first: int) -> int:
    store, dataset, returned = commit.database.store, commit.dataset, 0
    others = "SELECT 1 FROM cuts JOIN segments ON id = segment WHERE dataset = ?1 AND commit_id >= ?2"
    if store.value(f"{others} AND commit_id NOT IN ({_MOVES})", dataset.id, first):
        raise RefusedError(f"A load view has drained '{dataset.name}' since.", "Roll its load back first.")
    for segment in segments_where(store, dataset, "id IN (SELECT segment FROM cuts WHERE commit_id >= ?)", first):
        checked_content(segment_folder(store, dataset), segment)
        oldest = "SELECT live_from, live_rows FROM cuts WHERE segment = ? AND commit_id >= ? ORDER BY commit_id"
        live_from, live_rows = store.rows(oldest, segment.id, first)[0]
        commit.set_live(segment, live_from, live_rows)
        commit.record("DELETE FROM cuts WHERE segment = ? AND commit_id >= ?", segment.id, first)
        returned += live_rows - segment.live_rows
    return returned


def _restore_children(commit: Commit, first: int) -> None:
    for child in commit.dataset.children:
        commit.database.connection.execute(
            f"DELETE FROM {table_sql(child)} WHERE _born >= {first}; "
            f"UPDATE {table_sql(child)} SET _died = NULL WHERE _died >= {first}"
        )
        commit.touch(child)


def _restore_records(commit: Commit, first: int) -> None:
    store, dataset = commit.database.store, commit.dataset
    deletions = f"SELECT reason, sum(rows) FROM deletions WHERE dataset = ?1 AND commit_id IN ({_MOVES}) GROUP BY 1"
    for reason, rows in store.rows(deletions, dataset.id, first):
        commit.count_deleted(-rows, reason)
    commit.record(
        f"UPDATE deletions SET until = NULL WHERE dataset = ?1 AND commit_id IN ({_MOVES})", dataset.id, first
    )
    commit.record(f"UPDATE commits SET kind = 'undone' WHERE dataset = ?1 AND id IN ({_MOVES})", dataset.id, first)
    commit.record("UPDATE datasets SET active = 0 WHERE id = ?", dataset.id)
    commit.record("UPDATE rule_states SET ran_at = NULL WHERE dataset = ?", dataset.id)
