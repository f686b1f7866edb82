"""Pairing equal rows of two frames, each at most once."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Places = NDArray[np.intp]


def row_hashes(rows: pl.DataFrame, columns: Iterable[str]) -> Hashes:
    """For this process only: Polars' hash may change with its version."""
    return rows[list(columns)].cast({pl.Categorical: pl.String}).hash_rows().to_numpy()


def pairs(one: Hashes, other: Hashes) -> tuple[Places, Places]:
    """The places in each. Where a hash comes several times, its nth in one goes with its nth in the other."""
    order, other_order = np.argsort(one), np.argsort(other)
    rising, other_rising = one[order], other[other_order]
    at = np.searchsorted(other_rising, rising) + np.arange(len(one)) - np.searchsorted(rising, rising)
    is_paired = at < np.searchsorted(other_rising, rising, "right")
    return order[is_paired], other_order[at[is_paired]]


def among(rising: Hashes, wanted: Hashes) -> NDArray[np.bool_]:
    """Which of the wanted are there. It is far quicker if they rise too."""
    if not len(rising):
        return np.zeros(len(wanted), bool)
    return np.asarray(rising[np.minimum(np.searchsorted(rising, wanted), len(rising) - 1)] == wanted)
