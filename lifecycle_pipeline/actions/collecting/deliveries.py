"""Accepting deliveries. Every way of collecting comes through `accept_all`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import polars as pl

from lifecycle_pipeline.actions.collecting.batch import Batch, BatchFilter, ReadAgain, RepeatError
from lifecycle_pipeline.actions.collecting.changes import Changes
from lifecycle_pipeline.actions.collecting.commits import Commits, Outcome
from lifecycle_pipeline.actions.collecting.cut_line import CutLine
from lifecycle_pipeline.actions.collecting.files import OpenFile
from lifecycle_pipeline.actions.collecting.new_year import NewYear
from lifecycle_pipeline.actions.collecting.overlap import OverlapFilter
from lifecycle_pipeline.actions.collecting.receipts import Receipts, Standing, span_of_file
from lifecycle_pipeline.actions.collecting.repeated_hour import RepeatedHour
from lifecycle_pipeline.actions.collecting.reports import Report
from lifecycle_pipeline.actions.collecting.stored_rows import Remembered, StoredRows
from lifecycle_pipeline.model.errors import InputError, OutdatedError
from lifecycle_pipeline.model.input import Overlap
from lifecycle_pipeline.model.plan import delete_cutoff
from lifecycle_pipeline.reading.chunk import IncompleteError, Reader
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.conversion import UnknownColumnsError
from lifecycle_pipeline.reading.formats import decoding, json_reader
from lifecycle_pipeline.reading.frames import FrameReader
from lifecycle_pipeline.reading.json_lines import MessageReader
from lifecycle_pipeline.sources.base import Delivery, FileDelivery, Messages, Step
from lifecycle_pipeline.sources.named_files import open_delivered
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.batches import Receipt
from lifecycle_pipeline.store.session import Collecting, replay_pending_commit

if TYPE_CHECKING:
    from lifecycle_pipeline.actions.collecting.keyed_records import Records

_LEFT_FOR_LATER = "It seems to be still being written, and is left for later."


def accept_all(
    session: Collecting,
    deliveries: Iterable[Delivery | FileDelivery | Step],
    *,
    source: str = "",
    filters: Sequence[BatchFilter] = (),
    overlap: Overlap | None = None,
    is_judged: bool = False,
    rest_of: int | None = None,
) -> Iterator[Report]:
    """A report for each delivery, in order, once it is on disk. Steps are stored under the key `source`.

    A refused delivery is reported, and the others go on, unless it is a `Delivery` with a step: later steps would
    pass over its rows. Files are judged against the stored rows, and with `is_judged` other deliveries too. `overlap`
    stands in for the dataset's own choice. `rest_of` is the batch that had rejected these rows: they replace no other.
    """
    with ExitStack() as resources, Commits(session, source) as commits:
        collector = _Collector(session, commits, filters, overlap, is_judged, rest_of)
        if session.dataset.definition.keys:
            from lifecycle_pipeline.actions.collecting.keyed_records import Records

            collector.records = resources.enter_context(Records(session, may_replace=not rest_of))
        for delivery in deliveries:
            if not collector.take(delivery):
                break
            yield from commits.reports()
        commits.flush()
        yield from commits.reports()


class _Collector:
    def __init__(
        self,
        session: Collecting,
        commits: Commits,
        filters: Sequence[BatchFilter],
        overlap: Overlap | None,
        is_judged: bool,
        rest_of: int | None,
    ) -> None:
        self._session, self._store, self._commits = session, session.store, commits
        self._filters, self._overlap, self._is_judged, self._rest_of = filters, overlap, is_judged, rest_of
        self._receipts, self._remembered = Receipts(session, overlap), Remembered()
        self.records: Records | None = None

    def take(self, delivery: Delivery | FileDelivery | Step) -> bool:
        """False if nothing after it may be taken."""
        if isinstance(delivery, Step):
            self._commits.add(Outcome(delivery.step, warning=delivery.warning))
            return True
        try:
            with ExitStack() as opened, decoding():
                self._read(
                    delivery.source, delivery if isinstance(delivery, Delivery) else self._open(delivery, opened)
                )
        except InputError as error:
            refusal = Report(delivery.source, refusal=error)
            if isinstance(delivery, Delivery):
                self._commits.add(Outcome({}, report=refusal))
                return not delivery.step
            if delivery.step_if_unfinished and isinstance(error, IncompleteError):
                self._commits.add(
                    Outcome(delivery.step_if_unfinished, True, Report(delivery.source, notes=(_LEFT_FOR_LATER,)))
                )
            else:
                self._commits.add(Outcome(delivery.step, True, refusal))
        return True

    def _wait_for_turn(self) -> None:
        if self._session.needs_turn:
            self._commits.flush()
            self._session.take_turn()

    def _open(self, delivery: FileDelivery, opened: ExitStack) -> OpenFile:
        commits = self._commits
        content = open_delivered(delivery, self._session.dataset.definition.input.encoding, opened, self._store.home)
        self._wait_for_turn()
        file = OpenFile(self._store, self._session.dataset, delivery, content, commits.sizes_by_head)
        if not commits.content_hashes.isdisjoint(file.hashes.values()):
            commits.flush()
        file.find_earlier_part(self._receipts)
        return file

    def _read(self, source: str, delivery: Delivery | OpenFile) -> None:
        commits, dataset, is_file = self._commits, self._session.dataset, isinstance(delivery, OpenFile)
        if delivery.content_hash in commits.content_hashes:
            commits.flush()
        if self.records or self._is_judged:
            self._wait_for_turn()
        while True:
            earlier = catalog.batches.with_content(self._store, dataset, delivery.content_hash)
            start = delivery.doubted_start if isinstance(delivery, OpenFile) and not earlier else None
            try:
                if (standing := earlier and self._standing(earlier, delivery)) is Standing.HOLDS:
                    raise RepeatError
                doubted = earlier if standing is Standing.DOUBTED else start.receipt if start else None
                with ExitStack() as files, StoredRows(self._session, dataset, self._remembered) as stored:
                    batch = self._batch(stored, files, source, delivery, doubted and span_of_file(self._store, doubted))
                    batch.lapsing = earlier.id if earlier else None
                    commits.read(batch, Outcome(delivery.step, is_file))
            except RepeatError:
                if start and isinstance(delivery, OpenFile):
                    delivery.go_on_after(start)
                    continue
                commits.add(
                    Outcome(delivery.step, is_file, Report(source, earlier.id if earlier else None, repeat=True))
                )
                return
            except (ReadAgain, OutdatedError):
                replay_pending_commit(self._store, dataset.name, wait=True)
            except UnknownColumnsError as unknown:
                if dataset.definition.input.unknown_fields != "add":
                    raise
                from lifecycle_pipeline.actions.collecting.new_fields import with_fields_for

                dataset = with_fields_for(dataset, unknown)
            else:
                if dataset is not self._session.dataset:
                    self._session.refresh()
                return
            commits.flush()

    def _standing(self, receipt: Receipt, delivery: Delivery | OpenFile) -> Standing:
        if isinstance(delivery, OpenFile):
            return self._receipts.of_content(
                receipt, by_hand=delivery.is_named_by_hand, name=delivery.name, modified=delivery.modified
            )
        return self._receipts.of_content(receipt, by_hand=True) if self._is_judged else Standing.HOLDS

    def _batch(
        self,
        stored: StoredRows,
        files: ExitStack,
        source: str,
        delivery: Delivery | OpenFile,
        doubted: tuple[int, int] | None,
    ) -> Batch:
        dataset, commits, options = stored.dataset, self._commits, stored.dataset.definition.input
        columns, changes, choice = (
            Columns(options, dataset.definition),
            Changes(self._store, dataset, files),
            self._overlap or options.overlap,
        )
        file = delivery if isinstance(delivery, OpenFile) else None
        reader = delivery.reader(columns) if isinstance(delivery, OpenFile) else _reader_of(delivery.rows, columns)
        batch = Batch(
            dataset, source, delivery.content_hash, reader, isinstance(delivery, Delivery) and delivery.tolerant
        )
        batch.derivation = stored.derivation
        batch.delete_cutoff, batch.after_reading = delete_cutoff(dataset, self._store.now()), stored.close
        batch.was_judged, is_tail, filters = bool(file) or self._is_judged, bool(file and file.is_tail), batch.filters
        if file:
            batch.modified, batch.notes = file.modified, [*file.notes]
            filters.append(file)
        if dataset is not self._session.dataset:
            from lifecycle_pipeline.actions.collecting.new_fields import NewFields

            filters.append(NewFields(self._store, self._session.dataset, dataset))
            batch.notes.append(f"New fields: {', '.join(list(dataset.columns)[len(self._session.dataset.columns) :])}.")
        if file and file.continues and file.cut_line:
            filters.append(
                CutLine(stored, changes, choice, file.continues, file.cut_line, file.reader(columns, as_it_was=True))
            )
        if options.repeated_hour == "in_order" and options.timezone and dataset.time.type == "datetime" and not is_tail:
            filters.append(RepeatedHour(stored, options.timezone, batch.tolerant, commits.has_waiting_batches))
        if options.year and batch.was_judged and self._overlap != "keep" and not is_tail:
            filters.append(NewYear(stored, reader, options.year, commits.has_waiting_batches))
        if self.records:
            filters.append(self.records.batch_filter(changes, columns, doubted))
        elif batch.was_judged and (choice != "keep" or doubted):
            filters.append(
                OverlapFilter(
                    stored, changes, commits.waiting_rows, columns, choice, batch.notes, is_tail, self._rest_of, doubted
                )
            )
        filters += [*self._filters, changes]
        return batch


def _reader_of(rows: pl.DataFrame | bytes | Messages | Reader, columns: Columns) -> Reader:
    if isinstance(rows, Reader):
        return rows
    if isinstance(rows, Messages):
        return MessageReader(rows.values, rows.numbers)
    return json_reader(rows, columns) if isinstance(rows, bytes) else FrameReader(rows)
