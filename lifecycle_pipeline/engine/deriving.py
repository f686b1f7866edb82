"""Derived fields and `input.where`, between reading a batch's rows and judging them."""

from collections.abc import Iterable
from dataclasses import replace
from graphlib import TopologicalSorter

import polars as pl

from lifecycle_pipeline.model.dtypes import dtype_of
from lifecycle_pipeline.model.field import NUMBER_TYPES
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.bounds import out_of_bounds
from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.reading.settling import Cells
from lifecycle_pipeline.reading.typed import Typed
from lifecycle_pipeline.store.tables.expressions import Expression

# Learning why a row fails takes a query for that row.
_EXPLAINED_ROWS = 10


def derived_fields(dataset: Dataset) -> dict[Column, Expression]:
    """Each after those that it is computed from. Raises CycleError if there is no such order."""
    columns = ((dataset.columns[name], text) for name, text in dataset.definition.expressions.items())
    found = {column: Expression(dataset, text, column) for column, text in columns}
    order = TopologicalSorter({column: each.inputs for column, each in found.items()}).static_order()
    return {column: found[column] for column in order if column in found}


class Derivation:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._definition, self._fields = dataset, dataset.definition, derived_fields(dataset)
        where = dataset.definition.input.where
        self._where = None if where is None else Expression(dataset, where)

    def inputs_of(self, columns: Iterable[Column]) -> list[Column]:
        """These, with all that they are computed from."""
        found = dict.fromkeys(columns)
        for column, expression in reversed(self._fields.items()):
            if column in found:
                found |= dict.fromkeys(expression.inputs)
        return list(found)

    def keys_of(self, cells: Cells) -> list[pl.Series]:
        """The derived keys before the rows have their times. They leave out what changes within a series."""
        series_keys, time = self._definition.series_keys, self._dataset.time
        keys = [column for column in self._fields if column.name in series_keys]
        inputs = self.inputs_of(keys)
        rows = pl.DataFrame([cells.lines.alias(time.id).clear(len(cells.lines)).cast(dtype_of(time))])
        for column in inputs:
            is_steady = column.name in series_keys or not self._definition.operations_of(column.name)
            if is_steady and column.name in cells.of and column.type in ("text", *NUMBER_TYPES):
                values = as_text(cells.of[column.name]).str.strip_chars().cast(dtype_of(column), strict=False)
                rows = rows.with_columns(values.alias(column.id))
        for column, expression in self._fields.items():
            if column in inputs:
                rows = rows.with_columns(expression.of(rows).values)
        return [as_text(rows[key.id]) for key in keys]

    def applied_to(self, typed: Typed) -> Typed:
        """The condition comes as early as it can, so that it may keep a row from an expression that would fail."""
        first = self.inputs_of(self._where.inputs if self._where else ())
        typed = self._with_fields(typed, [column for column in self._fields if column in first])
        if self._where and typed.rows.height:
            passes, has_failed = self._where.of(typed.rows)
            typed = _rejecting(typed, has_failed, self._where, "input.where fails on it")
            # A vertical row has one metric, and a condition on another says nothing about it.
            typed = typed.skipping(~passes.filter(~has_failed).fill_null(self._definition.layout == "vertical"))
        return self.with_fields(typed, but=first)

    def with_fields(self, typed: Typed, but: Iterable[Column] = ()) -> Typed:
        return self._with_fields(typed, [column for column in self._fields if column not in but])

    def _with_fields(self, typed: Typed, columns: list[Column]) -> Typed:
        for column in columns:
            if typed.rows.is_empty():
                break
            values, has_failed = (expression := self._fields[column]).of(typed.rows)
            # Without its inputs the batch says nothing about it, as about any field that it does not deliver.
            if values.count() or column.id in typed.rows or all(each.id in typed.rows for each in expression.inputs):
                typed = replace(typed, rows=typed.rows.with_columns(values))
            cause = f"the expression of {column.name} fails on it, or gives no value of the type {column.type}"
            typed, values = _rejecting(typed, has_failed, expression, cause), values.filter(~has_failed)
            while faults := out_of_bounds(values, column, self._definition):
                is_out = faults[0].rows.fill_null(False)
                typed, values = typed.rejecting(is_out, f"{column.name} {faults[0].complaint}"), values.filter(~is_out)
        return typed


def _rejecting(typed: Typed, has_failed: pl.Series, expression: Expression, cause: str) -> Typed:
    if not (count := int(has_failed.sum())):
        return typed
    first = typed.rows.filter(has_failed).head(_EXPLAINED_ROWS).iter_slices(1)
    reasons = pl.Series([": ".join(filter(None, (cause, expression.why_it_fails(row)))) for row in first])
    return typed.rejecting(has_failed, cause, reasons.extend_constant(cause, count - len(reasons)))
