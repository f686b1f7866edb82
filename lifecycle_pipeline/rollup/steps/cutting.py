"""From merged states to results: the steps between summaries are cut at the buckets' edges, and added to them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import polars as pl

from lifecycle_pipeline.model.dtypes import instants, times
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.layout import ROWS, Column, Layout
from lifecycle_pipeline.model.periods import Grain
from lifecycle_pipeline.rollup.buckets import bucket_edges, bucket_of
from lifecycle_pipeline.rollup.grouping import BUCKET, group_numbers
from lifecycle_pipeline.rollup.operations import operations_of, states_of
from lifecycle_pipeline.rollup.states import Count
from lifecycle_pipeline.rollup.steps.joining import GROUP
from lifecycle_pipeline.rollup.steps.neighbours import Cuts, edge_instant, nearest, values_in
from lifecycle_pipeline.rollup.steps.states import (
    SECOND,
    Area,
    Gaps,
    Reach,
    Rise,
    Step,
    StepField,
    area,
    rise,
    step_fields,
)
from lifecycle_pipeline.rollup.summaries import merge

_SERIES = "_series"
# Steps may cross far more buckets than there are rows, so they are cut for about so many at a time.
_MOST_PARTS = 1_000_000
_STEP = Step(*map(pl.col, Step._fields))
# What a part of a step, or all steps inside a summary, add to a bucket.
_START, _END, _TIME, _RISE, _AREA, _COUNTS = map(pl.col, ("from", "until", "time", "rise", "area", "counts"))


def _evenly_by_parts(spans: pl.DataFrame, bucket_length: int) -> list[int]:
    """Instants between which the spans cross about _MOST_PARTS buckets, wherever in time they crowd."""
    import numpy as np

    starts, ends = spans["from"].to_numpy(), spans["until"].to_numpy()
    if ((ends - starts).sum(dtype=float) + (ends.max() - starts.min())) / bucket_length <= _MOST_PARTS:
        return []
    order = np.argsort(edges := np.append(starts, ends))
    # One more than there are, for the edges of the buckets themselves.
    under_way = 1 + np.where(order < len(starts), 1, -1).cumsum()[:-1]
    parts = np.append(0, np.cumsum(np.diff(edges[order]) / bucket_length * under_way))
    return [int(each) for each in np.interp(np.arange(_MOST_PARTS, parts[-1], _MOST_PARTS), parts, edges[order])]


@dataclass(frozen=True)
class Window:
    """The states of whole buckets from `start` up to `end`, with all keys, and each series' values on either side."""

    states: pl.DataFrame
    start: int
    end: int
    before: pl.DataFrame
    after: pl.DataFrame


@dataclass(frozen=True)
class Cutting:
    series: Layout  # of the windows
    layout: Layout  # of the results, perhaps with fewer keys
    start: int  # steps count from here up to `end`
    end: int
    cuts: Cuts
    dropped: Collection[Column]  # by a rule, so that their rows from before the cut are still there

    def states(self, window: Window) -> Iterator[pl.DataFrame]:
        """In order of time: the other states, with the results of steps. A bucket that steps only cross has no rows."""
        numbered = self._with_neighbours(window)
        frame = numbered.sort(_SERIES, maintain_order=True)
        steps = {field: self._steps(frame, field, window) for field in step_fields(self.series)}
        for start, end in pairwise(self._bounds(list(steps.values()), window)):
            own = frame.filter(pl.col(BUCKET).is_between(start, end, closed="left"))
            totals = [
                self._totals(field, pl.concat([self._inner(own, field), self._parts(each, field, start, end)]))
                for field, each in steps.items()
            ]
            yield self._with_other_states(own, totals, numbered)

    def _with_neighbours(self, window: Window) -> pl.DataFrame:
        """In order of time. _SERIES and GROUP are the number of the first row that has the same keys."""
        states, series = window.states, self.series
        late = {name: (EARLIEST, cut) for name, cut in self.cuts.items()}
        before = window.before
        if window.start < max(self.cuts.values(), default=EARLIEST):
            none = {field.column.id: (EARLIEST, EARLIEST) for field in step_fields(series)}
            before = nearest([before, values_in(states, series, "last", self.cuts, none | late)], series, "last")
        states = states.with_columns(instants(series.time).alias(BUCKET)).sort(BUCKET)
        frame = pl.concat([before, states, window.after], how="diagonal")
        numbers = {_SERIES: series.group_ids[1:], GROUP: self.layout.group_ids[1:]}
        return frame.with_columns(group_numbers(frame, keys).alias(name) for name, keys in numbers.items())

    def _steps(self, frame: pl.DataFrame, field: StepField, window: Window) -> pl.DataFrame:
        """Those between summaries, each with the part of its time that counts here."""
        cut, is_neighbour = self.cuts.get(field.column.id, EARLIEST), pl.col(BUCKET).is_null()
        first, last = (edge_instant(field, side, self.cuts) for side in ("first", "last"))
        ends = frame.select(
            _SERIES, GROUP, is_neighbour, end=first, after=field.first.value, own=last, value=field.last.value
        )
        ends = ends.filter(
            pl.when(BUCKET).then(pl.coalesce("own", "end").is_not_null()).otherwise(pl.col("own") >= cut)
        )
        steps = ends.with_columns(start=pl.col("own").shift(), before=pl.col("value").shift())
        steps = steps.filter(pl.col(_SERIES) == pl.col(_SERIES).shift(), _STEP.length <= field.rules.max_gap)
        # A raw row takes the whole step that starts at it.
        start, end = (self.start, self.end) if self.layout.grain == "raw" else (window.start, window.end)
        counted = {"from": _STEP.start.clip(lower_bound=max(cut, start)), "until": _STEP.end.clip(upper_bound=end)}
        return steps.select(_SERIES, GROUP, *_STEP, **counted).filter(_START < _END)

    def _bounds(self, steps: Sequence[pl.DataFrame], window: Window) -> list[int]:
        """The starts of the first buckets of pieces that are worked on in turn, and the end."""
        grain = self.layout.grain
        if not isinstance(grain, Grain):
            return [window.start, window.end] if grain == "raw" else [0, 1]
        if (spans := pl.concat(each.select(_START, _END) for each in steps)).is_empty():
            return [EARLIEST, LATEST]
        inner = {bucket_of(each, self.layout) for each in _evenly_by_parts(spans, grain.length)}
        return [EARLIEST, *sorted(inner), LATEST]

    def _inner(self, own: pl.DataFrame, field: StepField) -> pl.DataFrame:
        """Late rows from before a cut add nothing, and their steps cannot be told from later ones in one summary."""
        column, rules, cut = field.column, field.rules, self.cuts.get(field.column.id, EARLIEST)
        gaps, gap_time = Gaps(column, rules).values
        length = field.last.instant - field.first.instant
        known = pl.when(field.first.instant >= cut)
        start, end = Reach(column, rules).values if field.has(Reach) else [pl.lit(None, pl.Int64)] * 2
        amounts = [kind(column, rules).value if field.has(kind) else pl.lit(0.0) for kind in (Rise, Area)]
        return own.filter(field.count.value.ne_missing(0), (field.last.instant >= cut).fill_null(True)).select(
            _SERIES,
            GROUP,
            BUCKET,
            start.alias("from"),
            end.alias("until"),
            time=known.then(length - gap_time),
            rise=known.then(amounts[0]),
            area=known.then(amounts[1]),
            counts=field.count.value - 1 > gaps,
        )

    def _parts(self, steps: pl.DataFrame, field: StepField, start: int, end: int) -> pl.DataFrame:
        """One for each step and bucket."""
        if self.layout.grain == "all":
            parts = steps.with_columns(pl.lit(0, pl.Int64).alias(BUCKET))
        elif self.layout.grain == "raw":
            parts = steps.with_columns(_START.alias(BUCKET)).filter(_START.is_between(start, end, closed="left"))
        else:
            clipped = steps.with_columns(_START.clip(lower_bound=start), _END.clip(upper_bound=end))
            parts = self._cut(clipped.filter(_START < _END))
        before, after = _STEP.before.cast(pl.Float64), _STEP.after.cast(pl.Float64)
        on_line = [before + (after - before) * ((each - _STEP.start) / _STEP.length) for each in (_START, _END)]
        is_known = before.is_not_null() & after.is_not_null()
        if field.column in self.dropped and (cut := self.cuts.get(field.column.id, EARLIEST)) > self.start:
            # A bucket that starts before the cut would get only the later part of a step across it.
            is_known &= (_STEP.start >= cut) | (pl.col(BUCKET) >= cut if self.layout.grain != "all" else False)
        known, length = pl.when(is_known), _END - _START
        whole = rise(_STEP, field.column, field.rules) if field.has(Rise) else pl.lit(0.0)
        heights = on_line if field.rules.is_linear else [before, after]
        return parts.select(
            _SERIES,
            GROUP,
            BUCKET,
            _START,
            _END,
            time=known.then(length),
            rise=known.then(whole * (length / _STEP.length)),
            area=known.then(area(heights[0], heights[1], length, field.rules)),
            counts=pl.lit(True),
        )

    def _cut(self, steps: pl.DataFrame) -> pl.DataFrame:
        if steps.is_empty():
            return steps.with_columns(_START.alias(BUCKET))
        edges = bucket_edges(self.layout, cast(int, steps["from"].min()), cast(int, steps["until"].max()) - 1)
        first, last = edges.search_sorted(steps["from"], "right") - 1, edges.search_sorted(steps["until"], "left")
        parts = steps.with_columns(_number=pl.int_ranges(first, last, dtype=pl.UInt32)).explode("_number")
        starts, ends = edges.gather(parts["_number"]), edges.append(pl.Series([LATEST])).gather(parts["_number"] + 1)
        return parts.with_columns(
            starts.alias(BUCKET), pl.max_horizontal(_START, starts), pl.min_horizontal(_END, ends)
        )

    def _totals(self, field: StepField, parts: pl.DataFrame) -> pl.DataFrame:
        """The field's results by GROUP and BUCKET: none where no step counts, or any is unknown."""
        amounts, covering = ("time", "rise", "area"), pl.when(_TIME > 0).then(_SERIES)
        totals = parts.group_by(GROUP, BUCKET).agg(
            pl.sum(*amounts),
            pl.col(*amounts, "from").null_count().name.suffix("_unknown"),
            _COUNTS.any(),
            _START.min(),
            _END.max(),
            is_one_series=covering.min() == covering.max(),
        )

        def known(name: str) -> pl.Expr:
            return pl.when(_COUNTS, pl.col(f"{name}_unknown") == 0, pl.col("time_unknown") == 0).then(name)

        seconds = known("time") / SECOND
        reach = pl.when("is_one_series").then(seconds).otherwise((_END - known("from")) / SECOND)
        results = {
            "INCREASE": known("rise"),
            "RATE": pl.when(seconds > 0).then(known("rise") / reach),
            "INTEGRAL": known("area"),
            "TAVG": pl.when(seconds > 0).then(known("area") / seconds),
            "SECONDS": seconds,
        }
        own = {each: op.column for each, op in operations_of(self.layout).items() if each.steps}
        return totals.select(
            GROUP,
            BUCKET,
            **{name: results[each.operation] for each, name in own.items() if each.column == field.column},
        )

    def _with_other_states(self, own: pl.DataFrame, totals: list[pl.DataFrame], numbered: pl.DataFrame) -> pl.DataFrame:
        plain, keys = self.layout.without_steps, self.layout.group_ids[1:]
        results = pl.concat(totals, how="align_full") if totals[1:] else totals[0]
        results = results.filter(pl.any_horizontal(pl.exclude(GROUP, BUCKET).is_not_null()))
        key_values = (numbered[key].gather(results[GROUP]) for key in keys)
        results = results.with_columns(times(pl.col(BUCKET), plain.time), *key_values).drop(GROUP, BUCKET)
        states = merge(own, plain) if len(keys) < len(self.series.keys) else own
        states = states.join(results, plain.group_ids, "full", coalesce=True, nulls_equal=True)
        counts = [state.value for state in states_of(plain) if isinstance(state, Count)]
        has_rows = pl.when(pl.col(ROWS).is_not_null())
        return states.with_columns(has_rows.then(each).otherwise(0) for each in (pl.col(ROWS), *counts))
