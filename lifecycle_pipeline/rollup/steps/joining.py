"""Adding the step from one summary to the next, so that plain sums merge them."""

from collections.abc import Callable
from functools import lru_cache

import polars as pl

from lifecycle_pipeline.model.layout import Layout
from lifecycle_pipeline.rollup.grouping import BUCKET, group_numbers
from lifecycle_pipeline.rollup.steps.states import Step, StepField, step_fields

GROUP = "_group_number"
_EARLIER = ("_earlier_time", "_earlier_value", "_earlier_group")
_OF_TWO: dict[str, Callable[[pl.Expr, pl.Expr], pl.Expr]] = {
    "sum": pl.Expr.add,
    "min": pl.min_horizontal,
    "max": pl.max_horizontal,
}


def joined(states: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """For states that are about to be merged by BUCKET and the layout's keys."""
    states = states.with_columns(group_numbers(states, [BUCKET, *layout.group_ids[1:]]).alias(GROUP))
    for field in step_fields(layout):
        # Mostly one order suits all fields, but a late file may hold only one of them.
        order = pl.col(GROUP), field.first.instant, field.last.instant, field.first.value, field.last.value
        if not _is_in_order(states, field):
            states = states.sort(order)
        states = with_joints(states.lazy(), field).collect(engine="in-memory")
    return states


def _is_in_order(states: pl.DataFrame, field: StepField) -> bool:
    own = states.select(GROUP, start=pl.coalesce(field.first.instant, field.last.instant)).drop_nulls()
    follows = (pl.col(GROUP) != pl.col(GROUP).shift()) | (pl.col("start") > pl.col("start").shift())
    return own[GROUP].is_sorted() and own.select(follows.all()).item()


def lost_steps(states: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """The bucket and keys of each summary whose inner steps are not known, once for each state that lacks them."""
    return pl.concat(
        states.filter(field.is_lost(state)).select(*layout.group_ids, _state=pl.lit(state.name))
        for field in step_fields(layout)
        for state in field.inner
    )


def lost_by_merging(parts: pl.DataFrame, merged: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Of states in one layout: the `lost_steps` that all the parts still had."""
    lost = lost_steps(merged, layout)
    return lost.join(lost_steps(parts, layout), lost.columns, "anti", nulls_equal=True)


def with_joints(states: pl.LazyFrame, field: StepField) -> pl.LazyFrame:
    """Of summaries in order of GROUP and time: adds to each the step that leads to it."""
    own_group = pl.when(field.first.instant.is_not_null()).then(GROUP)
    earlier = dict(zip(_EARLIER, (field.last.instant, field.last.value, own_group), strict=True))
    previous = (each.shift().forward_fill().alias(name) for name, each in earlier.items())
    return states.with_columns(previous).with_columns(_joints(field)).drop(_EARLIER)


@lru_cache(maxsize=4096)
def _joints(field: StepField) -> list[pl.Expr]:
    """Where two summaries overlap, their values took turns in an order that is no longer known, so steps are lost."""
    start, before, group = map(pl.col, _EARLIER)
    step = Step(start, before, field.first.instant, field.first.value)
    is_in_order = (step.length > 0) | ((step.length == 0) & (step.after >= step.before))
    return [
        pl.when(step.end.is_not_null(), group == pl.col(GROUP))
        .then(pl.when(is_in_order, own.is_not_null()).then(_OF_TWO[fold](own, joint)))
        .otherwise(own)
        .alias(name)
        for state in field.inner
        for name, own, joint, fold in zip(state.schema, state.values, state.of_step(step), state.folds, strict=True)
    ]
