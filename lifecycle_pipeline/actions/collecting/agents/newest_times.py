"""Each series' newest time, in a server's memory. Most samples are later, and so are new without a look at the disk."""

import numpy as np
from numpy.typing import NDArray

from lifecycle_pipeline.actions.collecting.stored_rows import StoredRows
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.rollup.pairing import Hashes
from lifecycle_pipeline.store import catalog

_MOST_SERIES = 2_000_000


class NewestTimes:
    """Of one dataset, and used under its lock. A time may be too late, which costs only a look, and never too early."""

    def __init__(self) -> None:
        self._known_for: object = None
        self._own_batch = self._last_batch = 0
        self._forget(EARLIEST)

    def _forget(self, newest: int) -> None:
        # Nothing is known of the rows up to this time.
        self._unknown_until = newest
        self._series: Hashes = np.array([np.iinfo(np.uint64).max], np.uint64)
        self._times = np.array([EARLIEST])

    def catch_up(self, stored: StoredRows, keys: object) -> None:
        """Starts afresh if rows have come another way, or series are told apart by other keys."""
        known_for = stored.dataset.id, keys
        last, others = catalog.batches.since(stored.store, stored.dataset, self._last_batch, but=self._own_batch)
        if others or known_for != self._known_for or len(self._series) > _MOST_SERIES:
            self._forget(EARLIEST if stored.newest is None else stored.newest)
        self._known_for, self._last_batch = known_for, last

    def note_batch(self, batch: int) -> None:
        """All of its rows have been through `may_be_stored`."""
        self._own_batch = batch

    def may_be_stored(self, series: Hashes, times: NDArray[np.int64]) -> NDArray[np.bool_]:
        """From now on these samples count as stored too."""
        order = np.argsort(series)
        rising, places = series[order], np.empty(len(series), np.intp)
        at = np.searchsorted(self._series, rising)
        if len(new := np.unique(rising[self._series[at] != rising])):
            before = np.searchsorted(self._series, new)
            self._series, self._times = np.insert(self._series, before, new), np.insert(self._times, before, EARLIEST)
            at = np.searchsorted(self._series, rising)
        places[order] = at
        found = times <= np.maximum(self._times[places], self._unknown_until)
        np.maximum.at(self._times, places, times)
        return np.asarray(found)
