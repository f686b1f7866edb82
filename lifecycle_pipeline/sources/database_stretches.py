"""What a database source remembers of the rows below its window, so that one which commits later is still found.

They are cut into stretches of the cursor, each with its count of rows, which the database checks quickly, and with its
cursor values and keys, which tell the new rows. Ids and regular times take next to no space.
"""

import base64
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.rollup.fingerprints import fingerprints

Codes = NDArray[np.int64]
Chosen = NDArray[np.bool_]

LEAST_ROWS = 100_000
# Of all stretches together. Beyond it the oldest keep only their counts.
MOST_CHARACTERS = 4_000_000
_TIME_FOR_ONE_MORE_CHECK = 10_000_000
_KEY = "stretch "


@dataclass(frozen=True)
class Rows:
    """Their cursors, and the columns that tell those with one cursor apart: the dataset's keys."""

    cursors: pl.Series
    keys: Sequence[pl.Series] = ()

    @cached_property
    def codes(self) -> Codes:
        """A number for each cursor, the same in every page whatever type SQLite gives the column there."""
        cursors = self.cursors
        if not (cursors.dtype.is_integer() or cursors.dtype.is_temporal()):
            text = as_text(cursors).str.strip_suffix(".0")
            # Times and decimals that are spelt out compress far better by their digits than by a hash.
            digits = text.str.replace_all(r"[-+:.TZ ]", "").str.tail(18).cast(pl.Int64, strict=False)
            cursors = text.cast(pl.Int64, strict=False).fill_null(digits).fill_null(fingerprints([text]))
        return cursors.to_physical().cast(pl.Int64, wrap_numerical=True).to_numpy()

    @cached_property
    def are_tied(self) -> Chosen:
        rising = np.sort(self.codes, kind="stable")
        return _times_in(rising, self.codes) > 1 if (np.diff(rising) == 0).any() else np.zeros(len(rising), bool)

    def identities(self, chosen: Chosen) -> Codes:
        """A sum, so that the rows of one series lie together when sorted, as evenly as their cursors."""
        keys = [as_text(column.filter(chosen)) for column in self.keys]
        return self.codes[chosen] + (fingerprints(keys).to_numpy() if keys else 0)


@dataclass(frozen=True)
class Stretch:
    number: int  # rises with the cursor
    low: str | None  # as SQL
    high: str  # the first value that is not in it
    rows: int = 0  # when it was last counted
    # Packed, and of all rows that it ever had: their cursors, and the identities of those that tie. None if forgotten.
    cursors: str | None = ""
    ties: str = ""
    had: int = 0  # rows, those that are gone too

    @property
    def size(self) -> int:
        return len(self.cursors or "") + len(self.ties)

    def adding(self, rows: Rows, chosen: Chosen) -> "Stretch":
        more = int(chosen.sum())
        counted = replace(self, rows=self.rows + more, had=self.had + more)
        if self.cursors is None:
            return counted
        ties = _packed(self.ties, rows.identities(chosen & rows.are_tied))
        return replace(counted, cursors=_packed(self.cursors, rows.codes[chosen]), ties=ties)

    def forgotten(self) -> "Stretch":
        return replace(self, cursors=None, ties="")

    def surplus(self, rows: Rows) -> Chosen:
        """For each cursor value, as many of its rows as it has gained."""
        order = np.argsort(rows.codes, kind="stable")
        rising, surplus = rows.codes[order], np.empty(len(order), bool)
        nth = np.arange(len(order)) - np.searchsorted(rising, rising)
        surplus[order] = nth >= _times_in(_unpacked(self.cursors), rising)
        return surplus

    def certainly_new(self, rows: Rows, are_later: Chosen) -> Chosen:
        """Those that are later than all collected, or else of unknown identity, if just so many were gained."""
        gained = np.sort(rows.codes[self.surplus(rows)])

        def agree(chosen: Chosen) -> Chosen:
            return np.asarray(_times_in(np.sort(rows.codes[chosen]), rows.codes) == _times_in(gained, rows.codes))

        unknown = np.isin(rows.codes, gained)
        later = unknown & are_later
        unknown[unknown] = _times_in(_unpacked(self.ties), rows.identities(unknown)) == 0
        return np.where(agree(later), later, unknown & agree(unknown))


def _times_in(rising: Codes, wanted: Codes) -> Codes:
    return np.searchsorted(rising, wanted, "right") - np.searchsorted(rising, wanted)


def _packed(earlier: str, more: Codes) -> str:
    if not len(more):
        return earlier
    gaps = np.diff(np.sort(np.concatenate([_unpacked(earlier), more]), kind="stable"), prepend=0).astype("<i8")
    # Byte by byte, so that the high ones, which are mostly zero, lie together.
    planes, packer = gaps.view(np.uint8).reshape(-1, 8).T.tobytes(), zlib.compressobj(strategy=zlib.Z_RLE)
    return base64.b64encode(packer.compress(planes) + packer.flush()).decode()


def _unpacked(text: str | None) -> Codes:
    gaps = np.frombuffer(zlib.decompress(base64.b64decode(text)) if text else b"", np.uint8)
    return gaps.reshape(8, -1).T.copy().view("<i8").ravel().cumsum()


class Stretches:
    """Each change gives the step in the position that stores it."""

    def __init__(self, position: Position) -> None:
        stored: Any = position
        found = (Stretch(**entry) for key, entry in stored.items() if key.startswith(_KEY))
        self._by_number = {stretch.number: stretch for stretch in sorted(found, key=lambda each: each.number)}
        self._checked_at, self._next = stored.get("checked", (0, 0))
        self._pending: dict[str, Any] = {}

    @property
    def all(self) -> list[Stretch]:
        return list(self._by_number.values())

    def may_have_had(self, rows: Rows) -> bool:
        """Whether one of these cursors was collected, as far as that is still known."""
        return any(each.cursors is None or not each.surplus(rows).all() for each in self.all)

    def extend(self, low: str | None, high: str, rows: Rows, gone: Rows) -> Position:
        """The window has left these rows behind."""
        last = self.all[-1] if self.all else None
        if last is None or last.had >= LEAST_ROWS:
            last = Stretch(last.number + 1 if last else 0, low, high)
        last = replace(last.adding(gone, np.ones(len(gone.cursors), bool)), high=high, rows=last.rows)
        self._set(last.adding(rows, np.ones(len(rows.cursors), bool)))
        excess = sum(each.size for each in self.all) - MOST_CHARACTERS
        for each in self.all[:-1]:
            if excess > 0 and each.size:
                excess -= each.size
                self._set(each.forgotten())
        self._join_empty()
        return self._step()

    def _join_empty(self) -> None:
        """Or a table whose old rows are deleted would leave ever more of them."""
        for earlier, later in reversed(list(pairwise(self.all[:-1]))):
            if all(each.cursors is None and not each.rows for each in (earlier, later)):
                later = self._by_number.pop(later.number)
                self._pending[f"{_KEY}{later.number}"] = None
                self._set(replace(earlier, high=later.high, had=earlier.had + later.had))

    def put(self, stretch: Stretch) -> Position:
        self._set(stretch)
        return self._step()

    def _set(self, stretch: Stretch) -> None:
        self._by_number[stretch.number] = stretch
        self._pending[f"{_KEY}{stretch.number}"] = asdict(stretch)

    def _step(self) -> Position:
        step, self._pending = self._pending, {}
        return step

    def due(self, now: int) -> tuple[list[int], Position]:
        """The newest, and of the others one in turn and one more for every ten seconds since they were last checked."""
        older = len(self.all) - 1
        if older <= 1:
            return list(range(len(self.all))), {}
        waited = abs(now - self._checked_at)
        turn = [(self._next + n) % older for n in range(min(older, 1 + waited // _TIME_FOR_ONE_MORE_CHECK))]
        return [older, *turn], {"checked": [now, turn[-1] + 1]}
