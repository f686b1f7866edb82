"""Taking back a batch, as if it had never been delivered."""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from lifecycle_pipeline.actions.confirmation import Answer, confirm
from lifecycle_pipeline.engine.histories.unloading import check_unloadable, unload
from lifecycle_pipeline.engine.publishing import republish
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.batch_ranges import NO_ROWS, BatchTimeRange
from lifecycle_pipeline.model.dtypes import instants, time_span
from lifecycle_pipeline.model.errors import NotFoundError, RefusedError
from lifecycle_pipeline.model.instants import LATEST
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.kept_rows import check_not_held
from lifecycle_pipeline.store.maintenance.file_gc import remove_unlisted_files
from lifecycle_pipeline.store.record_marks import were_resent
from lifecycle_pipeline.store.segments.files import BATCH
from lifecycle_pipeline.store.segments.rewrite import all_rows, rewrite
from lifecycle_pipeline.store.session import Changing, changing
from lifecycle_pipeline.store.snapshot import Snapshot


@dataclass(frozen=True)
class Retracted:
    batch: int
    source: str
    rows: int
    staying: int = 0  # of its rows, as a later batch has sent or corrected them

    def __str__(self) -> str:
        stay = f" {self.staying:,} stay, as later batches sent them again." * bool(self.staying)
        rows = counted(self.rows, "row")
        return f"Retracted batch {self.batch} ({self.source}): {rows}.{stay} It can be collected again."


def retract(store: Store, dataset: str, batch: int, *, yes: Answer = False) -> Retracted:
    """Removes a batch whose rows are all still in collected, from load views too, and forgets its receipt."""
    with changing(store, dataset, "a retraction") as session:
        planned = _Retraction(session.snapshot(), batch)
        check_unloadable(planned.snapshot, planned.range)
        confirm(store, yes, _plan(store, session.dataset, planned.outcome), [session.dataset], "retract", batch)
        retracted = session.until_current(
            lambda: _Retraction(session.snapshot(with_all_tables=True), batch).carry_out(session)
        )
        remove_unlisted_files(store, session.dataset)
        republish(store, session.dataset, only_automatic=True)
    return retracted


class _Retraction:
    def __init__(self, snapshot: Snapshot, batch: int) -> None:
        self.snapshot, self._batch, store, dataset = snapshot, batch, snapshot.store, snapshot.dataset
        found, resent = _find(store, dataset, batch), catalog.resent_records.span(store, batch)
        # Rows of these may be here only because this batch sent them again.
        self._retracted_before = catalog.batches.retracted(store, dataset, *resent) if resent else []
        self._segments, leaving, held, staying = list[Segment](), list[tuple[int, Any, int, int]](), 0, 0
        for segment in snapshot.segments:
            if any(segment.first_batch <= each <= segment.last_batch for each in (batch, *self._retracted_before)):
                rows = all_rows(dataset, segment).filter(instants(dataset.time) >= segment.live_from).collect()
                is_own, is_leaving = rows[BATCH] == batch, self._leaving(rows, segment)
                held, staying = held + int(is_own.sum()), staying + int((is_own & ~is_leaving).sum())
                if (gone := rows.filter(is_leaving)).height:
                    check_not_held(dataset, [gone], f"Retracting batch {batch} would remove")
                    self._segments.append(segment)
                    earliest, latest = time_span(gone, dataset.time)
                    leaving.append((gone.height, gone[BATCH].min(), earliest, latest + 1))
        _check_all_held(dataset, found, held)
        counts, batches, starts, ends = zip(*leaving, strict=True) if leaving else ((), (), (), ())
        self.range = BatchTimeRange(min(batches), batch, min(starts), max(ends)) if leaving else NO_ROWS
        self.outcome = Retracted(batch, found.source, sum(counts), staying)

    def _leaving(self, rows: pl.DataFrame, segment: Segment) -> pl.Series:
        dataset = self.snapshot.dataset
        by_itself, by_others = were_resent(self.snapshot.store, dataset, rows, self._batch)
        is_live = rows.select(instants(dataset.time) >= segment.live_from).to_series()
        return (
            (rows[BATCH] == self._batch) | (rows[BATCH].is_in(self._retracted_before) & by_itself & is_live)
        ) & ~by_others

    def carry_out(self, session: Changing) -> Retracted:
        before, outcome, groups = self.snapshot, self.outcome, [[segment] for segment in self._segments]
        rewritten = list(
            rewrite(
                session.store,
                before.dataset.name,
                groups,
                lambda rows, segment: rows.filter(~self._leaving(rows, segment)),
            )
        )
        segments = [each for each in before.listed_segments if each not in self._segments]
        after = replace(before, listed_segments=segments + [each.segment for each in rewritten if each.segment])
        with session.commit("retract", takes_rows_before=LATEST) as commit:
            unload(commit, before, after, self.range)
            for each in rewritten:
                commit.replace(each)
            commit.count_accepted(-outcome.rows)
            catalog.batches.retract(commit.ledger, outcome.batch, has_rows_left=bool(outcome.staying))
            catalog.log.add(commit.ledger, before.dataset.id, str(outcome))
        return outcome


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
    if catalog.resent_records.has_replaced(store, batch):
        raise RefusedError(
            f"Batch {batch} has replaced stored rows, whose earlier values are gone.",
            "Collect the right values, which replace these in turn.",
        )
    return Retracted(batch, found.source, found.rows)


def _check_all_held(dataset: Dataset, batch: Retracted, held: int) -> None:
    if held != batch.rows:
        undo, erase = (Action(name, dataset=dataset.name) for name in ("undo", "erase"))
        raise RefusedError(
            f"{batch.rows - held:,} of the {counted(batch.rows, 'row')} of batch {batch.batch} have left {COLLECTED}.",
            (
                "If a cycle took them, ",
                undo,
                " brings them back within the undo window. ",
                erase,
                " removes rows from every tier.",
            ),
        )


def _plan(store: Store, dataset: Dataset, batch: Retracted) -> str:
    views = "".join(f", history_{view}" for view in dataset.views)
    lines = [
        f"Retract batch {batch.batch} of '{dataset.name}' ({batch.source}): "
        f"{counted(batch.rows, 'row')} will leave {COLLECTED}{views} for good."
    ]
    if catalog.positions.came_from_source(store, batch.batch):
        lines.append("A source delivered it, and will do so again unless you correct or remove the file first.")
    if batch.staying:
        lines.append(f"{batch.staying:,} of its rows stay, as later batches have sent or corrected them.")
    skips = not dataset.definition.keys and dataset.definition.input.overlap == "skip"
    if catalog.batches.has_overruled_after(store, dataset, batch.batch) or (
        skips and catalog.batches.last_id(store, dataset) > batch.batch
    ):
        lines.append(
            "Rows that later batches brought again are held only under this one, and leave with it. "
            "To have them back, retract those batches too, and collect them again."
        )
    return "\n".join(lines)
