"""Committing batches that have been read. Small ones wait, and share a segment and a commit."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import polars as pl

from lifecycle_pipeline.actions.collecting.batch import Batch
from lifecycle_pipeline.actions.collecting.reports import Report
from lifecycle_pipeline.actions.collecting.waiting_rows import WaitingRows
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.intake import Intake, intake
from lifecycle_pipeline.store.segments.files import BATCH
from lifecycle_pipeline.store.session import Collecting

_MOST_WAITING = 1000
_LONGEST_WAIT_SECONDS = 2


@dataclass(frozen=True)
class Outcome:
    """What a delivery has come to: a batch, or only a report, or only a step."""

    step: Position
    # A file's step is forgotten with its receipt, so that a source offers a retracted file again.
    is_file: bool = False
    report: Report | None = None
    warning: str = ""
    batch: Batch | None = None
    frames: tuple[pl.DataFrame, ...] = ()


class Commits(ExitStack):
    """Whatever still waits when it is closed is dropped, with its files."""

    def __init__(self, session: Collecting, source: str) -> None:
        super().__init__()
        self._session, self._store = session, session.store
        self._source = source
        self._files = self.enter_context(ExitStack())
        self._shared: Intake | None = None
        self._waiting: list[Outcome] = []
        self._rows = 0
        self._segment_rows = session.dataset.rows_per_segment
        self._since = 0.0
        self._done: list[Report] = []
        # What the waiting batches are known by. A delivery that meets any of it needs them committed first.
        self.content_hashes: set[str] = set()
        self.waiting_rows = WaitingRows()
        self.sizes_by_head: dict[str, set[int]] = {}

    @property
    def has_waiting_batches(self) -> bool:
        return self._shared is not None

    def add(self, outcome: Outcome) -> None:
        self._since = self._since if self._waiting else time.monotonic()
        self._waiting.append(outcome)

    def read(self, batch: Batch, outcome: Outcome) -> None:
        if self._session.dry_run:
            for _ in batch.frames(lambda rows: {}):
                pass
            self.add(replace(outcome, report=batch.report(None)))
            return
        with intake(self._session, batch.dataset) as own:
            frames, head = batch.frames(own.reject), []
            for frame in frames:
                head.append(frame)
                if batch.rows > self._segment_rows // 4:
                    break
            else:
                if all(each.can_wait for each in batch.filters):
                    self._let_wait(batch, replace(outcome, batch=batch, frames=tuple(head)), own)
                    return
            self.flush()
            own.add(chain(head, frames))
            self._commit(own, [replace(outcome, batch=batch)])

    def _let_wait(self, batch: Batch, outcome: Outcome, own: Intake) -> None:
        self._shared = self._shared or self._files.enter_context(intake(self._session, self._session.dataset))
        self._shared.take_over(own, batch.rejected_files)
        self.add(outcome)
        self._rows += batch.rows
        self.content_hashes.add(batch.content_hash)
        for each in batch.filters:
            each.wait(outcome.frames)

    def reports(self) -> Iterator[Report]:
        """Those that are on disk and have not been given yet."""
        full = len(self._waiting) >= _MOST_WAITING or self._rows >= self._segment_rows // 2
        if full or time.monotonic() - self._since > _LONGEST_WAIT_SECONDS:
            self.flush()
        done, self._done = self._done, []
        return iter(done)

    def flush(self) -> None:
        waiting, shared = self._waiting, self._shared
        self._waiting, self._shared, self._rows = [], None, 0
        for known in (self.content_hashes, self.waiting_rows, self.sizes_by_head):
            known.clear()
        with self._files:
            if shared:
                shared.add(_numbered_by_batch(waiting))
            if waiting:
                self._commit(shared, waiting)

    def _commit(self, files: Intake | None, outcomes: list[Outcome]) -> None:
        if self._session.dry_run:
            self._done += [each.report for each in outcomes if each.report]
            return
        if files:
            files.sync()
        with self._store.transaction():
            checked = list(map(self._unless_repeat, outcomes))
            if unchanged := all(after is before for after, before in zip(checked, outcomes, strict=True)):
                for batch_filter in (one for each in outcomes if each.batch for one in each.batch.filters):
                    batch_filter.check()
                for lapsed in (each.batch.lapsing for each in outcomes if each.batch and each.batch.lapsing):
                    catalog.batches.lapse(self._store, lapsed)
                numbers = iter(files.accept([each.batch.entry() for each in outcomes if each.batch]) if files else ())
                reports = [self._record(each, next(numbers) if each.batch else None) for each in outcomes]
        if unchanged:
            self._done += filter(None, reports)
        elif files:
            self._commit_again(files, checked)

    def _unless_repeat(self, outcome: Outcome) -> Outcome:
        batch = outcome.batch
        receipt = batch and catalog.batches.with_content(self._store, self._session.dataset, batch.content_hash)
        if batch and receipt and receipt.id != batch.lapsing:
            return Outcome(outcome.step, outcome.is_file, Report(batch.source, receipt.id, repeat=True))
        return outcome

    def _commit_again(self, files: Intake, outcomes: list[Outcome]) -> None:
        """Another collector was quicker with some of the batches, so the rest are written without them."""
        batches = [each.batch for each in outcomes if each.batch]
        with intake(self._session, self._session.dataset) as again:
            again.add(_numbered_by_batch(outcomes))
            again.take_over(files, {name for batch in batches for name in batch.rejected_files})
            self._commit(again if batches else None, outcomes)

    def _record(self, outcome: Outcome, number: int | None) -> Report | None:
        store, dataset, report = self._store, self._session.dataset, outcome.report
        if outcome.batch and number:
            for each in outcome.batch.filters:
                each.commit(number)
            report = outcome.batch.report(number)
        # Later lines quote rows, which do not belong in the catalog.
        refusal = report.refusal.problem.splitlines()[0] if report and report.refusal else None
        batch = report.batch if report and outcome.is_file else None
        catalog.positions.advance(store, dataset, self._source, outcome.step, batch=batch, refusal=refusal)
        if outcome.warning:
            catalog.log.add(store, dataset.id, outcome.warning, "WARNING")
        if report and refusal:
            catalog.log.add(store, dataset.id, f"{report.source} was refused. {refusal}", "ERROR")
        elif report:
            catalog.log.add(store, dataset.id, str(report), "WARNING" if report.rejected else "INFO", is_routine=True)
        return report


def _numbered_by_batch(outcomes: list[Outcome]) -> list[pl.DataFrame]:
    batches = [each.frames for each in outcomes if each.batch]
    frames = [frame for each in batches for frame in each]
    if len(batches) < 2 or not frames:
        return frames
    numbers = np.repeat(np.arange(len(batches)), [sum(map(len, each)) for each in batches])
    return [pl.concat(frames, how="diagonal_relaxed", rechunk=True).with_columns(pl.Series(BATCH, numbers))]
