"""Accepting deliveries. Every way of collecting comes through `accept_all`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack

import polars as pl

from lifecycle_pipeline.actions.collecting.batch import Batch, Sieve
from lifecycle_pipeline.actions.collecting.commits import Commits, Outcome
from lifecycle_pipeline.actions.collecting.files import OpenFile, open_delivered
from lifecycle_pipeline.actions.collecting.held_rows import Held
from lifecycle_pipeline.actions.collecting.overlap import Overlap, ReadAgain
from lifecycle_pipeline.actions.collecting.reports import Report
from lifecycle_pipeline.actions.collecting.upkeep import keep_up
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
from lifecycle_pipeline.store.intake import find_receipt
from lifecycle_pipeline.store.locks import Lock

_LEFT_FOR_LATER = "It seems to be still being written, and is left for later."


def accept_all(
    store: Store,
    dataset: Dataset,
    deliveries: Iterable[Delivery | FileDelivery | Step],
    *,
    source: str = "",
    dry_run: bool = False,
    sieves: Sequence[Sieve] = (),
    rest_of: int | None = None,
    may_replace: bool = True,
) -> Iterator[Report]:
    """A report for each delivery, in order, once it is on disk. Steps are stored under the key `source`.

    A refused delivery is reported, and the others go on, unless it is a `Delivery` with a step: later steps would
    pass over its rows. `rest_of` is the batch of a file whose other rows these are: they are checked for overlap too.
    Without `may_replace`, a keyed record that differs from the collected one is rejected.
    """
    with ExitStack() as resources, Commits(store, dataset, source, dry_run=dry_run) as commits:
        collector = _Collector(store, commits, resources, sieves, dry_run, rest_of, may_replace)
        for delivery in deliveries:
            if not collector.take(delivery):
                break
            yield from commits.reports()
        commits.flush()
        yield from commits.reports()
    if not dry_run:
        keep_up(store, commits.dataset)


class _Collector:
    def __init__(
        self,
        store: Store,
        commits: Commits,
        resources: ExitStack,
        sieves: Sequence[Sieve],
        dry_run: bool,
        rest_of: int | None,
        may_replace: bool,
    ) -> None:
        self._store = store
        self._commits = commits
        self._resources = resources
        self._sieves = sieves
        self._rest_of = rest_of
        self._dry_run = dry_run
        self._held = Held(store, commits.row_hashes)
        self._has_turn = False
        self._records = None
        if commits.dataset.definition.keys:
            from lifecycle_pipeline.actions.collecting.keyed_records import Records

            self._records = resources.enter_context(Records(store, commits.dataset, dry_run, may_replace))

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
        """Each file is compared with all earlier ones, so two collectors of files take turns."""
        if not (self._has_turn or self._dry_run):
            lock = Lock(self._store, self._commits.dataset.name, "files")
            self._resources.enter_context(lock.exclusive("collecting files"))
            self._has_turn = True

    def _open(self, delivery: FileDelivery, opened: ExitStack) -> OpenFile:
        commits = self._commits
        content = open_delivered(delivery, commits.dataset.definition.input.encoding, opened, self._store.home)
        self._wait_for_turn()
        file = OpenFile(self._store, commits.dataset, delivery, content, commits.sizes_by_head)
        if not commits.content_hashes.isdisjoint(file.hashes.values()):
            commits.flush()
        file.find_earlier_part()
        return file

    def _read(self, source: str, delivery: Delivery | OpenFile) -> None:
        commits, dataset, aged = self._commits, self._commits.dataset, frozenset[int]()
        is_file = isinstance(delivery, OpenFile)
        if delivery.content_hash in commits.content_hashes:
            commits.flush()
        while not (earlier := find_receipt(self._store, dataset, delivery.content_hash)):
            try:
                commits.read(self._batch(dataset, source, delivery, aged), Outcome(delivery.step, is_file))
            except ReadAgain as again:
                aged |= again.aged_batches
            except UnknownColumnsError as unknown:
                if dataset.definition.input.unknown_fields != "add":
                    raise
                from lifecycle_pipeline.actions.collecting.new_fields import with_fields_for

                dataset = with_fields_for(dataset, unknown)
            else:
                commits.dataset = dataset if dataset is commits.dataset else load_dataset(self._store, dataset.name)
                return
            commits.flush()
        commits.add(Outcome(delivery.step, is_file, Report(source, earlier.batch, repeat=True)))

    def _batch(self, dataset: Dataset, source: str, delivery: Delivery | OpenFile, aged: frozenset[int]) -> Batch:
        columns = Columns(dataset.definition.input, dataset.definition)
        sieves = [*([self._records.sieve()] if self._records else []), *self._sieves]
        notes = []
        if dataset is not self._commits.dataset:
            from lifecycle_pipeline.actions.collecting.new_fields import NewFields

            sieves.insert(0, NewFields(self._store, self._commits.dataset, dataset))
            notes = [f"New fields: {', '.join(list(dataset.columns)[len(self._commits.dataset.columns) :])}."]
        if isinstance(delivery, Delivery):
            if self._rest_of:
                self._wait_for_turn()
                sieves.insert(0, Overlap(self._store, dataset, self._held, frozenset([self._rest_of]), aged))
            reader = _reader_of(delivery.rows, columns)
            return Batch(dataset, source, delivery.content_hash, reader, delivery.tolerant, sieves, notes)
        sieves = [delivery, Overlap(self._store, dataset, self._held, delivery.earlier_batches(), aged), *sieves]
        return Batch(
            dataset, source, delivery.content_hash, delivery.reader(columns), False, sieves, delivery.notes + notes
        )


def _reader_of(rows: pl.DataFrame | bytes | Messages | Reader, columns: Columns) -> Reader:
    if isinstance(rows, Reader):
        return rows
    if isinstance(rows, Messages):
        return MessageReader(rows.values, rows.numbers)
    return json_reader(rows, columns) if isinstance(rows, bytes) else FrameReader(rows)
