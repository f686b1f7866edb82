"""Taking back a batch, as if it had never been delivered."""

from dataclasses import dataclass

import polars as pl

from lifecycle_pipeline.actions.confirmation import Answer, confirm
from lifecycle_pipeline.engine.histories.unloading import check_unloadable, unload_batch
from lifecycle_pipeline.engine.publishing import republish
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.batch_ranges import NO_ROWS, BatchTimeRange
from lifecycle_pipeline.model.dtypes import time_span
from lifecycle_pipeline.model.errors import NotFoundError, RefusedError
from lifecycle_pipeline.model.instants import LATEST
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.maintenance.file_gc import remove_unlisted_files
from lifecycle_pipeline.store.segments.files import BATCH, read_segment
from lifecycle_pipeline.store.segments.rewrite import rewrite
from lifecycle_pipeline.store.session import Changing, changing
from lifecycle_pipeline.store.snapshot import Snapshot


@dataclass(frozen=True)
class Retracted:
    batch: int
    source: str
    rows: int

    def __str__(self) -> str:
        return f"Retracted batch {self.batch} ({self.source}): {counted(self.rows, 'row')}. It can be collected again."


def retract(store: Store, dataset: str, batch: int, *, yes: Answer = False) -> Retracted:
    """Removes a batch whose rows are all still in collected, from load views too, and forgets its receipt."""
    with changing(store, dataset, "a retraction") as session:
        retracted = _find(store, session.dataset, batch)
        check_unloadable(snapshot := session.snapshot(), _range(batch, _holding_all(snapshot, retracted)))
        confirm(store, yes, _plan(store, session.dataset, retracted), [session.dataset], "retract", batch)
        session.until_current(lambda: _take_out(session, retracted))
        remove_unlisted_files(store, session.dataset)
        republish(store, session.dataset, only_automatic=True)
    return retracted


def _take_out(session: Changing, retracted: Retracted) -> None:
    snapshot, batch = session.snapshot(with_all_tables=True), retracted.batch
    spans = _holding_all(snapshot, retracted)
    segments, others = [[segment] for segment in spans], pl.col(BATCH) != batch
    rewritten = list(rewrite(session.store, snapshot.dataset.name, segments, lambda rows, _: rows.filter(others)))
    with session.commit("retract", takes_rows_before=LATEST) as commit:
        unload_batch(commit, snapshot, _range(batch, spans))
        for each in rewritten:
            commit.replace(each)
        commit.count_accepted(-retracted.rows)
        catalog.batches.remove(commit.ledger, batch)
        catalog.log.add(commit.ledger, snapshot.dataset.id, str(retracted))


def _range(batch: int, spans: dict[Segment, tuple[int, int]]) -> BatchTimeRange:
    ends = [end for span in spans.values() for end in span]
    return BatchTimeRange(batch, batch, min(ends), max(ends) + 1) if ends else NO_ROWS


def _find(store: Store, dataset: Dataset, batch: int) -> Retracted:
    if not (found := catalog.batches.numbered(store, dataset, batch)):
        raise NotFoundError(
            f"'{dataset.name}' has no batch {batch}.", (Action("batches", dataset=dataset.name), " lists them.")
        )
    if later := catalog.batches.continuing(store, batch):
        raise RefusedError(
            f"Batch {later} took the rest of the same file after it had grown, so batch {batch} could not come again.",
            f"Retract batch {later} first.",
        )
    return Retracted(batch, found.source, found.rows)


def _holding_all(snapshot: Snapshot, batch: Retracted) -> dict[Segment, tuple[int, int]]:
    """The segments with its rows, each with their span of time."""
    dataset, spans, held = snapshot.dataset, dict[Segment, tuple[int, int]](), 0
    for segment in snapshot.segments:
        if segment.first_batch <= batch.batch <= segment.last_batch:
            rows = read_segment(segment, dataset.time, []).frame.filter(pl.col(BATCH) == batch.batch).collect()
            spans |= {segment: time_span(rows, dataset.time)} if rows.height else {}
            held += rows.height
    if held != batch.rows:
        raise RefusedError(
            f"{batch.rows - held:,} of the {counted(batch.rows, 'row')} of batch {batch.batch} have left {COLLECTED}.",
            (
                *(
                    "If a cycle took them, ",
                    Action("undo", dataset=dataset.name),
                    " brings them back within the undo window. ",
                ),
                *(Action("erase", dataset=dataset.name), " removes rows from every tier."),
                " If they replaced records, send the earlier values again." * bool(dataset.definition.keys),
            ),
        )
    return spans


def _plan(store: Store, dataset: Dataset, batch: Retracted) -> str:
    views = "".join(f", history_{view}" for view in dataset.views)
    lines = [
        f"Retract batch {batch.batch} of '{dataset.name}' ({batch.source}): "
        f"{counted(batch.rows, 'row')} will leave {COLLECTED}{views} for good."
    ]
    if catalog.positions.came_from_source(store, batch.batch):
        lines.append("A source delivered it, and will do so again unless you correct or remove the file first.")
    skips = dataset.definition.keys or dataset.definition.input.overlap == "skip"
    if skips and catalog.batches.last_id(store, dataset) > batch.batch:
        lines.append(
            "Rows that later batches brought again are held only under this one, and leave with it. "
            "To have them back, retract those batches too, and collect them again."
        )
    return "\n".join(lines)
