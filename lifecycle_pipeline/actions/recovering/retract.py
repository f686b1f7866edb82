"""Taking back a batch, as if it had never been delivered."""

from dataclasses import dataclass

import polars as pl

from lifecycle_pipeline.actions.collecting.upkeep import keep_up_locked
from lifecycle_pipeline.actions.confirmation import confirm
from lifecycle_pipeline.actions.crash_recovery import working_on
from lifecycle_pipeline.actions.load_views.unloading import unload_batch
from lifecycle_pipeline.actions.querying.republish import republish
from lifecycle_pipeline.actions.tables import writing
from lifecycle_pipeline.model.errors import NotFoundError, RefusedError
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store.commit import committing
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import Segment, segment_folder, segments_where
from lifecycle_pipeline.store.log import log
from lifecycle_pipeline.store.removal import without
from lifecycle_pipeline.store.segments import BATCH, read_segment
from lifecycle_pipeline.store.sparing import remove_unlisted_files

_LARGEST_ID = 2**63 - 1


@dataclass(frozen=True)
class Retracted:
    batch: int
    source: str
    rows: int

    def __str__(self) -> str:
        return f"Retracted batch {self.batch} ({self.source}): {counted(self.rows, 'row')}. It can be collected again."


def retract(store: Store, dataset: str, batch: int, *, yes: bool = False) -> Retracted:
    """Removes a batch whose rows are all still in collected, from load views too, and forgets its receipt."""
    with working_on(store, dataset, "a retraction") as resolved:
        retracted = _find(store, resolved, batch)
        keep_up_locked(store, resolved)
        segments = _holding_all(store, resolved, retracted)
        confirm(store, _plan(store, resolved, retracted), yes)
        removals = without(store, resolved, segments, lambda segment: _in_batch(segment, batch))
        with writing(store, resolved, "a retraction") as database, committing(database, "retract") as commit:
            unload_batch(commit, batch)
            for removal in removals:
                removal.record(commit)
            commit.count_accepted(-retracted.rows)
            commit.record("DELETE FROM batches WHERE id = ?", batch)
        log(store, resolved.id, str(retracted))
        remove_unlisted_files(store, resolved)
        republish(store, resolved, only_automatic=True)
    return retracted


def _find(store: Store, dataset: Dataset, batch: int) -> Retracted:
    query = "SELECT id, source, rows FROM batches WHERE dataset = ? AND id = ?"
    if not 0 < batch <= _LARGEST_ID or not (found := store.rows(query, dataset.id, batch)):
        raise NotFoundError(
            f"'{dataset.name}' has no batch {batch}.", f"'lifecycle batches {dataset.name}' lists them."
        )
    if later := store.value("SELECT max(batch) FROM text_files WHERE continues = ?", batch):
        raise RefusedError(
            f"Batch {later} took the rest of the same file after it had grown, so batch {batch} could not come again.",
            f"Retract batch {later} first.",
        )
    return Retracted(*found[0])


def _in_batch(segment: Segment, batch: int) -> pl.Expr:
    shared = segment.last_batch > segment.first_batch
    return pl.col(BATCH) == batch - segment.first_batch if shared else pl.lit(True)


def _holding_all(store: Store, dataset: Dataset, batch: Retracted) -> list[Segment]:
    holding, held = [], 0
    for segment in segments_where(store, dataset, "? BETWEEN first_batch AND last_batch", batch.batch):
        live = read_segment(segment_folder(store, dataset), segment, dataset.time, []).frame
        if rows := live.filter(pl.col(BATCH) == batch.batch).select(pl.len()).collect().item():
            holding.append(segment)
            held += rows
    if held != batch.rows:
        replaced = " If they replaced records, send the earlier values again." * bool(dataset.definition.keys)
        raise RefusedError(
            f"{batch.rows - held:,} of the {counted(batch.rows, 'row')} of batch {batch.batch} have left {COLLECTED}.",
            f"If a cycle took them, 'lifecycle undo {dataset.name}' brings them back within the undo window. "
            f"'lifecycle erase' removes rows from every tier.{replaced}",
        )
    return holding


def _plan(store: Store, dataset: Dataset, batch: Retracted) -> str:
    views = "".join(f", history_{view}" for view in dataset.views)
    lines = [
        f"Retract batch {batch.batch} of '{dataset.name}' ({batch.source}): "
        f"{counted(batch.rows, 'row')} will leave {COLLECTED}{views} for good."
    ]
    if store.value("SELECT 1 FROM positions WHERE batch = ? AND source != ''", batch.batch):
        lines.append("A source delivered it, and will do so again unless you correct or remove the file first.")
    skips = dataset.definition.keys or dataset.definition.input.overlap == "skip"
    if skips and store.value("SELECT 1 FROM batches WHERE dataset = ? AND id > ?", dataset.id, batch.batch):
        lines.append(
            "Rows that later batches brought again are held only under this one, and leave with it. "
            "To have them back, retract those batches too, and collect them again."
        )
    return "\n".join(lines)
