"""Accepting deliveries. Every way of collecting comes through `accept_all`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import polars as pl

from lifecycle_pipeline.actions.collecting.batch import Batch, BatchFilter, ReadAgain
from lifecycle_pipeline.actions.collecting.commits import Commits, Outcome
from lifecycle_pipeline.actions.collecting.files import OpenFile
from lifecycle_pipeline.actions.collecting.held_rows import Held
from lifecycle_pipeline.actions.collecting.overlap import Overlap
from lifecycle_pipeline.actions.collecting.reports import Report
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.plan import delete_cutoff
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.chunk import IncompleteError, Reader
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.conversion import UnknownColumnsError
from lifecycle_pipeline.reading.formats import decoding, json_reader
from lifecycle_pipeline.reading.frames import FrameReader
from lifecycle_pipeline.reading.json_lines import MessageReader
from lifecycle_pipeline.sources.base import Delivery, FileDelivery, Messages, Step
from lifecycle_pipeline.sources.named_files import open_delivered
from lifecycle_pipeline.store import catalog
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
    rest_of: int | None = None,
    may_replace: bool = True,
) -> Iterator[Report]:
    """A report for each delivery, in order, once it is on disk. Steps are stored under the key `source`.

    A refused delivery is reported, and the others go on, unless it is a `Delivery` with a step: later steps would
    pass over its rows. `rest_of` is the batch of a file whose other rows these are: they are checked for overlap too.
    Without `may_replace`, a keyed record that differs from the collected one is rejected.
    """
    with ExitStack() as resources, Commits(session, source) as commits:
        collector = _Collector(session, commits, filters, rest_of)
        if session.dataset.definition.keys:
            from lifecycle_pipeline.actions.collecting.keyed_records import Records

            collector.records = resources.enter_context(Records(session, may_replace))
        for delivery in deliveries:
            if not collector.take(delivery):
                break
            yield from commits.reports()
        commits.flush()
        yield from commits.reports()


class _Collector:
    def __init__(
        self, session: Collecting, commits: Commits, filters: Sequence[BatchFilter], rest_of: int | None
    ) -> None:
        self._session, self._store, self._commits = session, session.store, commits
        self._filters, self._rest_of = filters, rest_of
        self._held = Held(session, commits.row_hashes)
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
        file.find_earlier_part()
        return file

    def _read(self, source: str, delivery: Delivery | OpenFile) -> None:
        commits, dataset, aged = self._commits, self._session.dataset, frozenset[int]()
        is_file = isinstance(delivery, OpenFile)
        if delivery.content_hash in commits.content_hashes:
            commits.flush()
        if self.records or self._rest_of:
            self._wait_for_turn()
        while not (earlier := catalog.batches.with_content(self._store, dataset, delivery.content_hash)):
            try:
                commits.read(self._batch(dataset, source, delivery, aged), Outcome(delivery.step, is_file))
            except ReadAgain as again:
                aged |= again.aged_batches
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
        commits.add(Outcome(delivery.step, is_file, Report(source, earlier.batch, repeat=True)))

    def _batch(self, dataset: Dataset, source: str, delivery: Delivery | OpenFile, aged: frozenset[int]) -> Batch:
        columns = Columns(dataset.definition.input, dataset.definition)
        filters = [*([self.records.batch_filter()] if self.records else []), *self._filters]
        notes, cutoff = [], delete_cutoff(dataset, self._store.now())
        if dataset is not self._session.dataset:
            from lifecycle_pipeline.actions.collecting.new_fields import NewFields

            filters.insert(0, NewFields(self._store, self._session.dataset, dataset))
            notes = [f"New fields: {', '.join(list(dataset.columns)[len(self._session.dataset.columns) :])}."]
        if isinstance(delivery, Delivery):
            if self._rest_of:
                filters.insert(0, Overlap(self._store, dataset, self._held, frozenset([self._rest_of]), aged))
            reader = _reader_of(delivery.rows, columns)
            return Batch(dataset, source, delivery.content_hash, reader, delivery.tolerant, filters, notes, cutoff)
        filters = [delivery, Overlap(self._store, dataset, self._held, delivery.earlier_batches(), aged), *filters]
        return Batch(
            dataset,
            source,
            delivery.content_hash,
            delivery.reader(columns),
            False,
            filters,
            delivery.notes + notes,
            cutoff,
        )


def _reader_of(rows: pl.DataFrame | bytes | Messages | Reader, columns: Columns) -> Reader:
    if isinstance(rows, Reader):
        return rows
    if isinstance(rows, Messages):
        return MessageReader(rows.values, rows.numbers)
    return json_reader(rows, columns) if isinstance(rows, bytes) else FrameReader(rows)
