"""`overlap: skip` for each field: of all values of one series, time and field, the first counts."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lifecycle_pipeline.actions.collecting.agents.newest_times import NewestTimes
from lifecycle_pipeline.actions.collecting.batch import BatchFilter
from lifecycle_pipeline.actions.collecting.collected_matches import Mask
from lifecycle_pipeline.actions.collecting.delivered import Delivered, has_any
from lifecycle_pipeline.actions.collecting.overlap import AGED
from lifecycle_pipeline.actions.collecting.stored_rows import Remembered, StoredRows
from lifecycle_pipeline.actions.collecting.summarised_matches import within_summaries
from lifecycle_pipeline.model.dtypes import TIME, dtype_of, time_span, with_all_columns
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.reading.chunk import RejectKind
from lifecycle_pipeline.reading.typed import Typed
from lifecycle_pipeline.rollup.pairing import Hashes, among
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.segments.files import read_segment
from lifecycle_pipeline.store.session import Collecting
from lifecycle_pipeline.store.summary_places import summarised_until

_PLACE = "_place"


class ResentSamples(BatchFilter):
    """For a batch of one chunk. A row is skipped once none of its values is new."""

    can_wait = False

    def __init__(self, session: Collecting, newest: NewestTimes, naming_fields: Collection[str]) -> None:
        self._session, self._newest, self._dataset = session, newest, session.dataset
        dataset, self._differing = session.dataset, 0
        delivered = [each for name, each in dataset.columns.items() if name not in dataset.definition.expressions]
        self._keys = [key for key in dataset.layout("all").keys if key in delivered]
        # Events of one time are told apart by all that they say.
        is_events = dataset.definition.input.rows == "events"
        self._naming = [
            each for each in delivered if is_events or each in (dataset.time, *self._keys) or each.id in naming_fields
        ]
        self._delivered = {each.id for each in delivered}
        # Every row needs its derived keys, which are no values to be counted once.
        not_values = {*self._naming, *dataset.layout("all").keys}
        self._values = [each for each in dataset.columns.values() if each not in not_values]

    def sift(self, typed: Typed) -> Typed:
        dataset, self._differing = self._dataset, 0
        names = with_all_columns(typed.rows, self._naming)
        times = names[dataset.time.id].cast(TIME).cast(pl.Int64).to_numpy()
        series = _hashes(names, self._keys) if self._keys else np.zeros(len(times), np.uint64)
        with StoredRows(self._session, dataset, Remembered()) as stored:
            self._newest.catch_up(stored, self._keys)
            may_be_stored = self._newest.may_be_stored(series, times)
            may_be_stored |= times < catalog.deletions.until(stored.store, dataset, ["rule"])
            rough = np.sort(series + times.view(np.uint64))
            if not (may_be_stored.any() or (rough[1:] == rough[:-1]).any()):
                return typed
            places = _hashes(names, self._naming)
            rows, is_new = self._first_values(stored, typed.rows, places, may_be_stored)
            is_aged = self._aged(stored, rows, times, may_be_stored & is_new) if may_be_stored.any() else may_be_stored
        typed = replace(typed, rows=rows).skipping(pl.Series(~is_new))
        if not is_aged.any():
            return typed
        return typed.rejecting(pl.Series(is_aged[is_new]), AGED, kind=RejectKind.NOT_COMPARABLE)

    def _first_values(
        self, stored: StoredRows, rows: pl.DataFrame, places: Hashes, may_be_stored: Mask
    ) -> tuple[pl.DataFrame, Mask]:
        """The rows without the values that came before, and which of them bring any."""
        values = [each for each in self._values if each.id in rows]
        ids = [each.id for each in values]
        earlier = self._in_collected(stored, rows.filter(may_be_stored), np.sort(places[may_be_stored]), values)
        own = rows.select(pl.Series(_PLACE, places), *(pl.col(each.id).cast(dtype_of(each)) for each in values))
        both = pl.concat([*earlier, own])
        is_first = both[_PLACE].is_first_distinct().tail(rows.height)
        if is_first.all():
            return rows, is_first.to_numpy()
        # Of a wide dataset's fields, few meet another value.
        meeting = both.filter(both[_PLACE].is_duplicated())
        met = [name for name in ids if meeting[name].count() > 1]
        places_of = {name: pl.when(pl.col(name).is_not_null()).then(_PLACE) for name in met}
        firsts = both.select(pl.when(at.is_first_distinct()).then(name) for name, at in places_of.items())
        rows = rows.with_columns(firsts.tail(rows.height).get_columns())
        self._differing = _differing(both, [name for name in met if name in self._delivered], rows.height)
        return rows, (has_any(rows, (name for name in ids if name in self._delivered)) | is_first).to_numpy()

    def _in_collected(
        self, stored: StoredRows, suspects: pl.DataFrame, rising: Hashes, values: list[Column]
    ) -> Iterator[pl.DataFrame]:
        """A correction that waits has the time and series of a stored row, so the segments alone tell."""
        if suspects.is_empty():
            return
        time, (earliest, latest) = self._dataset.time, time_span(suspects, self._dataset.time)
        instants, columns = suspects[time.id].unique().implode(), [*self._naming, *values]
        for segment in stored.segments(earliest, latest):
            raw = read_segment(segment, time, columns, earliest, latest + 1)
            rows = raw.frame.filter(pl.col(time.id).is_in(instants)).select(map(raw.values, columns)).collect()
            places = _hashes(rows, self._naming)
            if (is_met := among(rising, places)).any():
                yield rows.select(pl.Series(_PLACE, places), *(each.id for each in values)).filter(is_met)

    def _aged(self, stored: StoredRows, rows: pl.DataFrame, times: NDArray[np.int64], chosen: Mask) -> Mask:
        store, dataset = stored.store, self._dataset
        if not (chosen := chosen & (times < summarised_until(store, dataset))).any():
            return chosen
        deleted = chosen & (times < catalog.deletions.until(store, dataset, ["rule"]))
        new = Delivered(dataset, with_all_columns(rows, self._keys))
        return np.asarray(deleted | within_summaries(stored, new, chosen & ~deleted))

    def commit(self, batch: int) -> None:
        if self._differing:
            warning = (
                f"Batch {batch} left out {counted(self._differing, 'value')} that differed from an earlier one of the "
                "same series, time and field. Check that no two agents send the same series."
            )
            catalog.log.add(self._session.store, self._dataset.id, warning, "WARNING", is_routine=True)


def _hashes(rows: pl.DataFrame, columns: list[Column]) -> Hashes:
    """Of columns that have their fields' own types."""
    return rows[[each.id for each in columns]].hash_rows().to_numpy()


def _differing(rows: pl.DataFrame, fields: list[str], last: int) -> int:
    """How many values of the last rows are not the first of their place."""
    counts = ((pl.col(name) != pl.col(name).first(ignore_nulls=True).over(_PLACE)).tail(last).sum() for name in fields)
    return int(rows.select(pl.sum_horizontal(0, *counts)).item())
