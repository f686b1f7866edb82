"""Adding the step from one summary to the next, so that plain sums merge them."""

import polars as pl

from lifecycle_pipeline.model.layout import Layout
from lifecycle_pipeline.rollup.grouping import BUCKET, group_numbers
from lifecycle_pipeline.rollup.steps.states import Step, StepField, step_fields

GROUP = "_group_number"
_TWO = {"sum": pl.Expr.add, "min": pl.min_horizontal, "max": pl.max_horizontal}


def joined(states: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """For states that are about to be merged by BUCKET and the layout's keys."""
    fields = step_fields(layout)
    order = [
        pl.col(GROUP),
        pl.min_horizontal(field.first.instant for field in fields),
        pl.max_horizontal(field.last.instant for field in fields),
        *(edge.value for edge in (fields[0].first, fields[0].last)),
    ]
    numbers = group_numbers(states, [BUCKET, *layout.group_ids[1:]]).alias(GROUP)
    ordered = states.with_columns(numbers).sort(order).lazy()
    return ordered.with_columns(each for field in fields for each in with_joints(field)).collect(engine="in-memory")


def with_joints(field: StepField) -> list[pl.Expr]:
    """The inner states of summaries in order of GROUP and time, each with the step that leads to it.

    Where two overlap, their values took turns in an order that is no longer known, and so the states are lost.
    """

    def previous(values: pl.Expr) -> pl.Expr:
        return values.shift().forward_fill()

    step = Step(previous(field.last.instant), previous(field.last.value), field.first.instant, field.first.value)
    has_values = step.end.is_not_null()
    follows = has_values & (previous(pl.when(has_values).then(GROUP)) == pl.col(GROUP))
    is_in_order = (step.length > 0) | ((step.length == 0) & (step.after >= step.before))
    return [
        pl.when(follows)
        .then(pl.when(is_in_order & own.is_not_null()).then(_TWO[fold](own, joint)))  # type: ignore[operator]
        .otherwise(own)
        .alias(name)
        for state in field.inner
        for name, own, joint, fold in zip(state.schema, state.values, state.of_step(step), state.folds, strict=True)
    ]
