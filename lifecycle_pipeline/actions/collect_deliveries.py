"""Accepting deliveries. Every way of collecting comes through `accept_all`."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import polars as pl

from lifecycle_pipeline.actions.collect_batch import Batch, Sieve
from lifecycle_pipeline.actions.collect_files import OpenFile, open_delivered
from lifecycle_pipeline.actions.collect_overlap import Held, Overlap, ReadAgain
from lifecycle_pipeline.actions.collect_reports import Report
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.chunk import IncompleteError, Reader
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.conversion import UnknownColumnsError
from lifecycle_pipeline.reading.formats import decoding, json_reader
from lifecycle_pipeline.reading.frames import FrameReader
from lifecycle_pipeline.reading.json_lines import MessageReader
from lifecycle_pipeline.sources.base import Delivery, FileDelivery, Messages, Step
from lifecycle_pipeline.store.catalog import load_dataset
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.intake import Intake, find_receipt, intake
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.log import log
from lifecycle_pipeline.store.positions import Position, advance
from lifecycle_pipeline.store.segments import BATCH, rows_per_segment

_GROUP_BATCHES = 1000
_GROUP_SECONDS = 2


def accept_all(
    store: Store,
    dataset: Dataset,
    deliveries: Iterable[Delivery | FileDelivery | Step],
    *,
    source: str = "",
    dry_run: bool = False,
    sieves: Sequence[Sieve] = (),
) -> Iterator[Report]:
    """A report for each delivery, in order, once it is on disk. Steps are stored under the identity `source`.

    Small deliveries that follow each other share a segment and a commit. A refused one is reported, and the others
    go on, unless it is a `Delivery` with a step: later steps would pass over its rows.
    """
    with ExitStack() as locks:
        yield from _Collector(store, dataset, source, dry_run, locks, sieves).run(deliveries)


def accept(store: Store, dataset: Dataset, delivery: Delivery, *, source: str = "") -> Report:
    """One delivery. A refusal is raised."""
    [report] = accept_all(store, dataset, [delivery], source=source)
    if report.refusal:
        raise report.refusal
    return report


def sieves_for(store: Store, dataset: Dataset) -> list[Sieve]:
    """What every batch of this dataset passes through, whatever its source."""
    return []


@dataclass
class _Waiting:
    """A delivery that has been read, and whose commit is still to come."""

    step: Position
    is_file: bool
    batch: Batch | None = None
    frames: tuple[pl.DataFrame, ...] = ()
    report: Report | None = None


class _Collector:
    def __init__(
        self, store: Store, dataset: Dataset, source: str, dry_run: bool, locks: ExitStack, sieves: Sequence[Sieve]
    ) -> None:
        self._sieves = sieves
        self._store = store
        self._dataset = dataset
        self._source = source
        self._dry_run = dry_run
        self._locks = locks
        self._held: Held | None = None
        self._group = locks.enter_context(ExitStack())
        self._intake: Intake | None = None
        self._waiting: list[_Waiting] = []
        self._waiting_rows = 0
        self._hashes: set[str] = set()
        self._sizes: defaultdict[str, set[int]] = defaultdict(set)
        self._since = 0.0
        self._done: list[Report] = []

    def run(self, deliveries: Iterable[Delivery | FileDelivery | Step]) -> Iterator[Report]:
        for delivery in deliveries:
            if not self._waiting:
                self._since = time.monotonic()
            if isinstance(delivery, Step):
                self._waiting.append(_Waiting(delivery.step, False))
            elif not self._take_or_refuse(delivery):
                break
            full = len(self._waiting) >= _GROUP_BATCHES or self._waiting_rows >= rows_per_segment(self._dataset) // 2
            if full or time.monotonic() - self._since > _GROUP_SECONDS:
                self._flush()
            yield from self._reports()
        self._flush()
        yield from self._reports()

    def _reports(self) -> list[Report]:
        done, self._done = self._done, []
        return done

    def _take_or_refuse(self, delivery: Delivery | FileDelivery) -> bool:
        """False if nothing after it may be taken."""
        is_file = isinstance(delivery, FileDelivery)
        try:
            with ExitStack() as opened, decoding():
                self._take(delivery, opened)
        except InputError as error:
            unfinished = isinstance(delivery, FileDelivery) and delivery.step_if_unfinished
            if unfinished and isinstance(error, IncompleteError):
                report = Report(delivery.source, notes=("It seems to be still being written, and is left for later.",))
            else:
                report, unfinished = Report(delivery.source, refusal=error), None
            self._waiting.append(_Waiting(unfinished or delivery.step if is_file else {}, is_file, report=report))
            return is_file or not delivery.step
        return True

    def _take(self, delivery: Delivery | FileDelivery, opened: ExitStack) -> None:
        dataset, aged = self._dataset, frozenset[int]()
        file = self._open(delivery, opened) if isinstance(delivery, FileDelivery) else None
        content_hash = file.content_hash if file else getattr(delivery, "content_hash", "")
        step = file.step if file else delivery.step
        if content_hash in self._hashes:
            self._flush()
        while True:
            if earlier := find_receipt(self._store, dataset, content_hash):
                report = Report(delivery.source, earlier.batch, repeat=True)
                self._waiting.append(_Waiting(step, bool(file), report=report))
                return
            try:
                self._read(self._batch(dataset, delivery, file, aged), _Waiting(step, bool(file)))
                if file and file.heads:
                    self._sizes[file.heads[-1]].add(file.size)
                return
            except ReadAgain as again:
                aged |= again.aged_batches
            except UnknownColumnsError as unknown:
                if dataset.definition.input.unknown_fields != "add":
                    raise
                from lifecycle_pipeline.actions.collect_new_fields import with_fields_for

                dataset = with_fields_for(dataset, unknown)
            self._flush()

    def _open(self, delivery: FileDelivery, opened: ExitStack) -> OpenFile:
        content = open_delivered(delivery, self._dataset.definition.input.encoding, opened, self._store.home)
        file = OpenFile(self._store, self._dataset, delivery, content)
        if self._held is None:
            # Each file is compared with all earlier ones, so two collectors of files take turns.
            if not self._dry_run:
                self._locks.enter_context(Lock(self._store, self._dataset.name, "files").exclusive("collecting files"))
            self._held = self._locks.enter_context(Held(self._store))
        if not self._hashes.isdisjoint(file.hash(size for head in file.heads for size in self._sizes[head])):
            self._flush()
        file.find_earlier_part()
        return file

    def _batch(
        self, dataset: Dataset, delivery: Delivery | FileDelivery, file: OpenFile | None, aged: frozenset[int]
    ) -> Batch:
        columns, sieves = (
            Columns(dataset.definition.input, dataset.definition),
            [*sieves_for(self._store, dataset), *self._sieves],
        )
        if dataset is not self._dataset:
            from lifecycle_pipeline.actions.collect_new_fields import NewFields

            sieves.append(NewFields(self._store, self._dataset, dataset))
        if isinstance(delivery, Delivery):
            reader = _reader_of(delivery.rows, columns)
            return Batch(dataset, delivery.source, delivery.content_hash, reader, delivery.tolerant, sieves)
        assert file
        assert self._held
        overlap = Overlap(self._store, dataset, self._held, aged)
        reader = file.reader(columns)
        return Batch(dataset, delivery.source, file.content_hash, reader, False, [file, overlap, *sieves], file.notes)

    def _read(self, batch: Batch, waiting: _Waiting) -> None:
        waiting.batch = batch
        if self._dry_run:
            for _ in batch.frames(lambda rows: {}):
                pass
            self._waiting.append(replace(waiting, batch=None, report=batch.report(None)))
            return
        with intake(self._store, batch.dataset) as own:
            frames, head = batch.frames(own.reject), []
            for frame in frames:
                head.append(frame)
                if batch.rows > rows_per_segment(batch.dataset) // 4:
                    break
            else:
                if batch.dataset is self._dataset and all(sieve.can_wait for sieve in batch.sieves):
                    self._join_group(replace(waiting, frames=tuple(head)), own)
                    return
            self._flush()
            own.add(chain(head, frames))
            self._commit(own, [waiting])
            if batch.dataset is not self._dataset:
                self._dataset = load_dataset(self._store, self._dataset.name)

    def _join_group(self, waiting: _Waiting, own: Intake) -> None:
        assert waiting.batch
        if self._intake is None:
            self._intake = self._group.enter_context(intake(self._store, self._dataset))
        self._intake.unlisted += own.unlisted
        own.unlisted.clear()
        self._waiting.append(waiting)
        self._waiting_rows += waiting.batch.rows
        self._hashes.add(waiting.batch.content_hash)
        for sieve in waiting.batch.sieves:
            sieve.wait(waiting.frames)

    def _flush(self) -> None:
        waiting, shared = self._waiting, self._intake
        self._waiting, self._waiting_rows, self._intake, self._hashes = [], 0, None, set()
        self._sizes.clear()
        with self._group:
            if shared:
                shared.add(_numbered_by_batch([each for each in waiting if each.batch]))
            if waiting:
                self._commit(shared, waiting)
        if self._held:
            self._held.waiting.clear()

    def _commit(self, files: Intake | None, waiting: list[_Waiting]) -> None:
        store, batches = self._store, [each.batch for each in waiting if each.batch]
        if self._dry_run:
            self._done += [each.report for each in waiting if each.report]
            return
        if files:
            files.sync()
        with store.transaction():
            earlier = [find_receipt(store, self._dataset, batch.content_hash) for batch in batches]
            if not any(earlier):
                numbers = iter(files.accept([batch.entry() for batch in batches]) if files else ())
                reports = [self._record(each, next(numbers) if each.batch else None) for each in waiting]
        if not any(earlier):
            self._done += filter(None, reports)
            return
        # Another collector was quicker with some of them. The rest are written again without those.
        receipts = iter(earlier)
        for at, each in enumerate(waiting):
            if each.batch and (receipt := next(receipts)):
                waiting[at] = _Waiting(
                    each.step, each.is_file, report=Report(each.batch.source, receipt.batch, repeat=True)
                )
        left = [each for each in waiting if each.batch]
        with intake(store, self._dataset) as again:
            again.add(_numbered_by_batch(left))
            assert files
            kept = {name for each in left if each.batch for name in each.batch.rejected_files}
            again.unlisted += [path for path in files.unlisted if path.name in kept]
            files.unlisted = [path for path in files.unlisted if path.name not in kept]
            self._commit(again if left else None, waiting)

    def _record(self, waiting: _Waiting, number: int | None) -> Report | None:
        report = waiting.report
        if waiting.batch and number:
            for sieve in waiting.batch.sieves:
                sieve.commit(number)
            report = waiting.batch.report(number)
        # Later lines quote rows, which do not belong in the log.
        refusal = report.refusal.problem.splitlines()[0] if report and report.refusal else None
        batch = report.batch if report and waiting.is_file else None
        advance(self._store, self._dataset, self._source, waiting.step, batch=batch, refusal=refusal)
        if report and refusal:
            log(self._store, self._dataset.id, f"{report.source} was refused. {refusal}", "ERROR")
        elif report:
            log(self._store, self._dataset.id, str(report), "WARNING" if report.rejected else "INFO")
        return report


def _numbered_by_batch(waiting: list[_Waiting]) -> list[pl.DataFrame]:
    frames = [frame for each in waiting for frame in each.frames]
    if len(waiting) < 2 or not frames:
        return frames
    sizes = [sum(map(len, each.frames)) for each in waiting]
    numbers = pl.Series(BATCH, np.repeat(np.arange(len(sizes)), sizes))
    return [pl.concat(frames, how="diagonal", rechunk=True).with_columns(numbers)]


def _reader_of(rows: pl.DataFrame | bytes | Messages | Reader, columns: Columns) -> Reader:
    if isinstance(rows, Reader):
        return rows
    if isinstance(rows, Messages):
        return MessageReader(rows.values, rows.numbers)
    return json_reader(rows, columns) if isinstance(rows, bytes) else FrameReader(rows)
