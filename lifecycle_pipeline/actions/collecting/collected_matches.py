"""New rows that equal a row in collected, or that have its time and series with other values."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lifecycle_pipeline.actions.collecting.delivered import Delivered, has_any
from lifecycle_pipeline.actions.collecting.stored_rows import StoredRows
from lifecycle_pipeline.model.dtypes import time_span
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.rollup.pairing import Hashes, Places, among, pairs, row_hashes
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.segments.files import BATCH

Mask = NDArray[np.bool_]


@dataclass
class Matches:
    """The places of some new rows, and the stored row of each."""

    places: list[Places] = field(default_factory=list)
    stored: list[pl.DataFrame] = field(default_factory=list)

    def mask(self, rows: int) -> Mask:
        chosen = np.zeros(rows, bool)
        for places in self.places:
            chosen[places] = True
        return chosen


@dataclass
class _Rivals:
    """Stored rows that came with the same fields, and the new rows that have their times and series."""

    segment: Segment
    fields: Collection[str]
    keys: list[Column]
    stored: Places
    new: Places


class CollectedMatcher:
    """For one batch. Each stored row matches at most one of its rows."""

    def __init__(self, stored: StoredRows, but: int | None) -> None:
        self._stored, self._but = stored, but
        self._matched: dict[str, pl.Series] = {}

    def match(self, new: Delivered) -> tuple[Matches, Matches]:
        """Those that are equal, and those that differ."""
        rivals, is_free = list(self._rivals(new)), np.ones(new.rows.height, bool)
        equal, differing = Matches(), Matches()
        for each in rivals:
            self._pair(new, each, is_free, equal, must_equal=True)
        for each in rivals if new.dataset.definition.input.rows == "samples" else ():
            self._pair(new, each, is_free, differing, must_equal=False)
        return equal, differing

    def _rivals(self, new: Delivered) -> Iterator[_Rivals]:
        stored, time = self._stored, new.dataset.time

        @cache
        def hashes(*keys: Column) -> tuple[Places, Hashes]:
            own = row_hashes(new.rows, (column.id for column in (time, *keys)))
            return (order := np.argsort(own)), own[order]

        values = cache(lambda key: new.rows[key.id].unique().cast(pl.String))
        for segment in stored.segments(*time_span(new.rows, time)):
            if any(key.type == "text" and stored.lacks(segment, key, values(key)) for key in new.keys):
                continue
            for fields, batches in stored.deliveries(segment).items():
                if not new.may_meet(fields) or batches == [self._but]:
                    continue
                keys = [key for key in new.keys if key.id in (fields or segment.stored_columns)]
                if fields is not None and not among(stored.places(segment, keys), hashes(*keys)[1]).any():
                    continue
                rows = stored.rows(segment)
                is_own = rows[BATCH].is_in([batch for batch in batches if batch != self._but])
                for part, known in _by_known_fields(rows, is_own, fields):
                    keys = [key for key in new.keys if key.id in known]
                    (order, rising), theirs = hashes(*keys), row_hashes(rows[part], (each.id for each in (time, *keys)))
                    theirs = theirs[by_hash := np.argsort(theirs)]
                    if (is_met := among(theirs, rising)).any():
                        yield _Rivals(segment, known, keys, part[by_hash[among(rising, theirs)]], order[is_met])

    def _pair(self, new: Delivered, rivals: _Rivals, is_free: Mask, found: Matches, *, must_equal: bool) -> None:
        segment, time = rivals.segment, new.dataset.time
        matched = self._matched.setdefault(segment.file, pl.repeat(False, segment.live_rows, eager=True))
        new_places, stored_places = (
            rivals.new[is_free[rivals.new]],
            rivals.stored[~matched.gather(rivals.stored).to_numpy()],
        )
        if not (len(new_places) and len(stored_places)):
            return
        ours, theirs = new.rows[new_places], self._stored.rows(segment)[stored_places]
        shared = [name for name in ours.columns if name in rivals.fields]
        compared = shared if must_equal else [column.id for column in (time, *rivals.keys)]
        our_hashes, their_hashes = row_hashes(ours, compared), row_hashes(theirs, compared)
        is_open, is_theirs_open = np.ones(ours.height, bool), np.ones(theirs.height, bool)
        for is_ours, is_theirs in _that_may_match(new, ours, theirs, shared, must_equal):
            at, their_at = (
                np.flatnonzero(is_open & is_ours.to_numpy()),
                np.flatnonzero(is_theirs_open & is_theirs.to_numpy()),
            )
            paired, their_paired = pairs(our_hashes[at], their_hashes[their_at])
            at, their_at = at[paired], their_at[their_paired]
            if len(at):
                is_open[at] = is_theirs_open[their_at] = is_free[new_places[at]] = False
                matched.scatter(np.sort(stored_places[their_at]), True)
                found.places.append(new_places[at])
                found.stored.append(theirs[their_at])
            if not (is_open.any() and is_theirs_open.any()):
                return


def _by_known_fields(
    rows: pl.DataFrame, chosen: pl.Series, fields: frozenset[str] | None
) -> Iterator[tuple[Places, set[str]]]:
    """A correction may have brought more fields. Of format 1, a batch delivered those that it has values for."""
    others = [name for name in rows.columns if name not in (*(fields or ()), BATCH)]
    seen = rows.with_row_index().filter(chosen).group_by(pl.lit(0) if fields else BATCH)
    by_batch = seen.agg("index", *(pl.col(name).is_not_null().any() for name in others))
    for _, alike in by_batch.group_by(pl.lit(0), *others):
        yield (
            alike["index"].explode().to_numpy().astype(np.intp),
            {*(fields or ()), *(name for name in others if alike[name][0])},
        )


def _that_may_match(
    new: Delivered, ours: pl.DataFrame, theirs: pl.DataFrame, shared: list[str], must_equal: bool
) -> Iterator[tuple[pl.Series, pl.Series]]:
    """Rows that both have values of measures must share one. In the vertical layout, that is their metric."""
    measures = [name for name in new.measures if name in shared]
    if must_equal:
        yield has_any(ours, measures), has_any(theirs, measures)
    else:
        for name in measures:
            if ours[name].count() and theirs[name].count():
                yield ours[name].is_not_null(), theirs[name].is_not_null()
    is_empty, is_theirs_empty = ~has_any(ours, new.measures), ~has_any(theirs, new.all_measures)
    yield is_empty, is_theirs_empty
    if not new.is_vertical:
        yield is_empty, ~is_theirs_empty
        yield ~is_empty, is_theirs_empty
