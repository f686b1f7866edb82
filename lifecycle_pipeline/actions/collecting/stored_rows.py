"""What is stored, as one batch sees it: one moment, with the corrections that wait."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.rollup.pairing import Hashes, row_hashes
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.field_sets import FieldSet
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.corrections import corrected
from lifecycle_pipeline.store.segments.files import BATCH, read_segment
from lifecycle_pipeline.store.session import Collecting
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.summary_places import summarised_until

if TYPE_CHECKING:
    from lifecycle_pipeline.engine.deriving import Derivation

_HASHES_IN_MEMORY = 8_000_000
_DECODED_BYTES = 150_000_000


@dataclass
class Remembered:
    """What one collector has worked out, kept from one batch to the next."""

    hashes: dict[object, Hashes] = field(default_factory=dict)
    hashes_in_memory: int = 0
    decoded: dict[object, pl.DataFrame] = field(default_factory=dict)


class StoredRows(ExitStack):
    """Nothing is read until a row's time makes that needed."""

    def __init__(self, session: Collecting, dataset: Dataset, remembered: Remembered) -> None:
        super().__init__()
        self._session, self.store, self.dataset, self._remembered = session, session.store, dataset, remembered
        self._waiting: dict[int, pl.DataFrame] = {}

    @cached_property
    def field_sets(self) -> dict[int, FieldSet]:
        return catalog.field_sets.by_id(self.store, self.dataset)

    @cached_property
    def derivation(self) -> "Derivation | None":
        """DuckDB is slow to import, so only a dataset that needs it has one."""
        if not self.dataset.definition.expressions and self.dataset.definition.input.where is None:
            return None
        from lifecycle_pipeline.engine.deriving import Derivation

        return Derivation(self.dataset)

    def outdated_fields(self, earliest: int) -> set[str]:
        """The derived fields that stored rows from this time on may have by another expression."""
        if not self.derivation:
            return set()
        ends = catalog.redefined_fields.until(self.store, self.dataset)
        derived = (self.dataset.columns[name] for name in self.dataset.definition.expressions)
        inputs = {column.id: self.derivation.inputs_of([column]) for column in derived}
        return {name for name, own in inputs.items() if any(earliest < ends.get(each.id, earliest) for each in own)}

    @cached_property
    def newest(self) -> int | None:
        """The latest time that has ever been collected."""
        return max((each.latest for each in self.field_sets.values()), default=None)

    def may_overlap(self, earliest: int, latest: int) -> bool:
        if self.newest is None or earliest > self.newest:
            return False
        with self.store.transaction(read_only=True):
            return earliest < summarised_until(self.store, self.dataset) or bool(
                catalog.segments.live(self.store, self.dataset, earliest, latest + 1)
            )

    @cached_property
    def snapshot(self) -> Snapshot:
        store, dataset = self.store, self.dataset
        while True:
            with store.transaction(read_only=True):
                waiting = {
                    number: pl.read_parquet(rows) for number, _, rows in catalog.corrections.waiting(store, dataset)
                }
            snapshot = self.enter_context(self._session.snapshot())
            if catalog.corrections.numbers(store, dataset) == list(waiting):
                self._waiting = waiting
                return snapshot

    def segments(self, earliest: int, latest: int) -> Iterator[Segment]:
        return (each for each in self.snapshot.segments if each.live_from <= latest and each.latest >= earliest)

    def lacks(self, segment: Segment, key: Column, values: pl.Series) -> bool:
        """Whether its index shows that none of its rows has one of these values, or none at all."""
        listed = segment.index.get(key.id)
        return not self._waiting and listed is not None and None not in listed and not values.is_in(listed).any()

    def rows(self, segment: Segment) -> pl.DataFrame:
        """The live ones, with every stored column and `_batch`."""
        decoded, known_as = self._remembered.decoded, self._known_as(segment)
        if (rows := decoded.pop(known_as, None)) is None:
            rows = self._read(segment, self.dataset.stored_columns)
            for records in self._waiting.values():
                rows = corrected(self.dataset, rows, records)[0]
        while decoded and sum(each.estimated_size() for each in (rows, *decoded.values())) > _DECODED_BYTES:
            del decoded[next(iter(decoded))]
        decoded[known_as] = rows
        return rows

    def places(self, segment: Segment, keys: list[Column]) -> Hashes:
        """The sorted hashes of its rows' times and keys. Beyond a budget they go to disk."""
        remembered, columns = self._remembered, [self.dataset.time, *keys]
        if (known_as := (self._known_as(segment), *keys)) not in remembered.hashes:
            rows = self.rows(segment) if self._waiting else self._read(segment, columns)
            hashes = np.sort(row_hashes(rows, (column.id for column in columns)))
            remembered.hashes_in_memory += len(hashes)
            if remembered.hashes_in_memory > _HASHES_IN_MEMORY:
                with self.store.scratch_file() as file:
                    hashes.tofile(file)
                    hashes = np.memmap(file, np.uint64, "r")
            remembered.hashes[known_as] = hashes
        return remembered.hashes[known_as]

    def deliveries(self, segment: Segment) -> dict[frozenset[str] | None, list[int]]:
        """Its batches, by the fields that they delivered. None where that was not recorded."""
        found: dict[frozenset[str] | None, list[int]] = {}
        store, dataset = self.store, self.dataset
        for batch, number in catalog.batches.field_sets(
            store, dataset, segment.first_batch, segment.last_batch
        ).items():
            if number not in self.field_sets:
                del self.field_sets
            found.setdefault(self.field_sets[number].fields, []).append(batch)
        return found

    def has_later(self, instant: int, series: pl.DataFrame) -> bool:
        """Whether collected has a later row of one of these series."""
        keys = [column for column in self.dataset.columns.values() if column.id in series]
        for segment in (each for each in self.snapshot.segments if each.latest > instant):
            later = self._read(segment, [self.dataset.time, *keys]).filter(instants(self.dataset.time) > instant)
            if later.join(series, on=series.columns, how="semi", nulls_equal=True).height:
                return True
        return False

    def _known_as(self, segment: Segment) -> object:
        return segment.file, segment.live_from, self.dataset.newest_field, *self._waiting

    def _read(self, segment: Segment, columns: list[Column]) -> pl.DataFrame:
        rows = read_segment(segment, self.dataset.time, columns)
        return rows.frame.select(*map(rows.values, columns), BATCH).collect()
