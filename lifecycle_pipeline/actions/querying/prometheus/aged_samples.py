"""Samples for aged time, made from summaries to suit the function that Prometheus is about to apply.

A summary knows its first and its last sample exactly. Others are made only between these two, so each bucket joins
its neighbours, and the raw rows, by real samples.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.layout import SPAN_END, Layout
from lifecycle_pipeline.reading.agents.prometheus_messages import STALE_BITS
from lifecycle_pipeline.rollup.pairing import Places
from lifecycle_pipeline.rollup.states import Extreme, Sum
from lifecycle_pipeline.rollup.steps.states import Rise, step_fields

MOST_SAMPLES = 20_000_000
# How far back Prometheus looks for a series' value, by default. All times here are milliseconds.
_LOOKBACK = 300_000
_COUNTING = ("rate", "irate", "increase")
_AVERAGING = ("avg_over_time", "sum_over_time", "quantile_over_time", "stddev_over_time", "stdvar_over_time")
_TO_A_WINDOW = 4
# Beyond this, only the windows that end at a step get samples. Up to it, those of subqueries do too.
_MOST_EVENLY_SPREAD = 20_000

Times = NDArray[np.int64]
Values = NDArray[np.float64]


class TooManySamplesError(InputError):
    def __init__(self) -> None:
        problem = f"The answer would have more than the limit of {MOST_SAMPLES:,} samples."
        super().__init__(problem, "Ask for fewer series, or a shorter time.")


@dataclass(frozen=True)
class Hints:
    """The first window starts at `start`, and `end` is included. Without a `range`, a window is the look-back."""

    function: str
    start: int
    end: int
    step: int
    range: int
    # From here on Prometheus has samples of its own, and made ones between those would read as resets.
    own_from: int

    @property
    def window(self) -> int:
        return self.range or _LOOKBACK

    def wanted_times(self, earliest: int, latest: int) -> Times:
        """Where its windows need samples. Prometheus 3 opens them a millisecond later than 2, so none is on an edge."""
        window, is_counting = self.window, self.function in _COUNTING
        # Here a subquery has steps of its own, which are not told.
        is_subquery = not self.range and self.function.endswith("_over_time")
        step = self.step if self.step and not is_subquery else window

        def every(spacing: int, through: int) -> Times:
            first = through + (earliest - through) // spacing * spacing
            if (latest - first) // spacing > MOST_SAMPLES:
                raise TooManySamplesError
            return np.arange(first, latest + window + 1, spacing)

        ends = every(step, self.start + window - 1)
        if not self.range:
            return ends
        spacing = max(1, window // _TO_A_WINDOW)
        if step <= window or (latest - earliest) // spacing < _MOST_EVENLY_SPREAD:
            inner = [every(spacing, self.start + window - 1)]
        else:
            inner = [ends - spacing * number for number in range(1, _TO_A_WINDOW)]
        # With a sample at both its edges, a window needs no extrapolation.
        return np.unique(np.concatenate([ends, *inner, *[ends - window + 2] * is_counting]))


def samples_from(states: pl.DataFrame, layout: Layout, hints: Hints) -> tuple[Places, Times, Values]:
    """Each sample's summary, time and value, in no order."""
    [field] = step_fields(layout)
    summaries = states.with_row_index().select(
        "index",
        first_at=field.first.instant // 1000,
        last_at=field.last.instant // 1000,
        first=field.first.value,
        last=field.last.value,
        rise=Rise(field.column, field.rules).value,
        least=Extreme(field.column, "min").value,
        greatest=Extreme(field.column, "max").value,
        average=Sum(field.column).value / field.count.value,
        ends_at=(instants(layout.time) + pl.col(SPAN_END)) // 1000,
    )
    summaries = summaries.drop_nulls(["first", "last"])
    if summaries.is_empty():
        return np.empty(0, np.intp), np.empty(0, np.int64), np.empty(0)
    buckets = {each.name: each.to_numpy() for each in summaries}
    parts = (_of_counter if hints.function in _COUNTING else _of_gauge)(buckets, hints)
    # A row after the last value marked the series as stale, or was no number.
    ended = np.flatnonzero(buckets["ends_at"] > buckets["last_at"])
    parts.append((ended, buckets["ends_at"][ended], np.full(len(ended), STALE_BITS, np.uint64).view(np.float64)))
    places, times, values = map(np.concatenate, zip(*parts, strict=True))
    is_wanted = (times >= hints.start) & (times <= hints.end) & (times < hints.own_from)
    return buckets["index"][places[is_wanted]], times[is_wanted], values[is_wanted]


_Buckets = dict[str, np.ndarray]
_Parts = list[tuple[Places, Times, Values]]


def _between(buckets: _Buckets, hints: Hints, chosen: Places) -> tuple[Places, Times]:
    """The wanted times between the first and the last sample of each chosen bucket."""
    first, last = buckets["first_at"][chosen], buckets["last_at"][chosen]
    if not len(chosen):
        return chosen, first
    wanted = hints.wanted_times(max(int(first.min()), hints.start), min(int(last.max()), hints.end))
    starts = np.searchsorted(wanted, first, "right")
    counts = np.maximum(np.searchsorted(wanted, last) - starts, 0)
    if (total := counts.sum()) > MOST_SAMPLES:
        raise TooManySamplesError
    return np.repeat(chosen, counts), wanted[np.arange(total) + np.repeat(starts - counts.cumsum() + counts, counts)]


def _of_counter(buckets: _Buckets, hints: Hints) -> _Parts:
    """It rises evenly. If it was reset within the bucket, it falls to zero just in time to reach its last value."""
    first, last, first_at, last_at = (buckets[name] for name in ("first", "last", "first_at", "last_at"))
    every, length = np.arange(len(first)), last_at - first_at
    # Only real samples are given where a late row has left the rise unknown, or Prometheus' own start in the bucket.
    is_known = ~np.isnan(rise := buckets["rise"]) & (last_at < hints.own_from)
    has_fallen = (last < first) | (rise - (last - first) > 1e-9 * (np.abs(last) + np.abs(rise)))
    was_reset = is_known & has_fallen & (length > 2)
    resets = np.flatnonzero(was_reset)
    # Prometheus would count the least dip, even one from rounding, as a further reset.
    before_reset = np.maximum(rise - last, 0)
    share = np.divide(before_reset, rise, out=np.full(len(rise), 0.5), where=rise > 0)
    peak_at = last_at.copy()
    peak_at[resets] = first_at[resets] + np.clip((length * share)[resets], 1, length[resets] - 2)
    at, times = _between(buckets, hints, np.flatnonzero(is_known))
    is_free = (times != peak_at[at]) & (times != peak_at[at] + 1)
    at, times = at[is_free], times[is_free]
    peak = np.where(was_reset, first + before_reset, last)
    values = np.where(
        times < peak_at[at],
        first[at] + (peak - first)[at] * (times - first_at[at]) / (peak_at - first_at)[at],
        last[at] * (times - peak_at[at] - 1) / np.maximum(last_at - peak_at - 1, 1)[at],
    )
    several = np.flatnonzero(length > 0)
    return [
        (several, first_at[several], first[several]),
        (at, times, values),
        (resets, peak_at[resets], peak[resets]),
        (resets, peak_at[resets] + 1, np.zeros(len(resets))),
        (every, last_at, last),
    ]


def _of_gauge(buckets: _Buckets, hints: Hints) -> _Parts:
    """One at each end of a bucket, and one for each step where a window would otherwise be empty."""
    extreme = {"min_over_time": "least", "max_over_time": "greatest"}.get(hints.function)
    inner = buckets[extreme or "average"]
    inner = np.where(np.isnan(inner), buckets["last"], inner)
    is_summary = extreme or hints.function in _AVERAGING
    first, last = (inner if is_summary else buckets[name] for name in ("first", "last"))
    several = np.flatnonzero(buckets["first_at"] < buckets["last_at"])
    at, times = _between(buckets, hints, np.flatnonzero(buckets["last_at"] - buckets["first_at"] >= hints.window))
    return [
        (several, buckets["first_at"][several], first[several]),
        (at, times, inner[at]),
        (np.arange(len(inner)), buckets["last_at"], last),
    ]
