"""The results of a stretch of history, under users' names and in order of time and keys."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from lifecycle_pipeline.engine.steps.reading import states_in_tiers
from lifecycle_pipeline.model.dtypes import instants, times
from lifecycle_pipeline.model.eras import Era
from lifecycle_pipeline.model.layout import GRAIN, Layout, Result
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.rollup.operations import shown_columns
from lifecycle_pipeline.rollup.summaries import finish, no_results
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.row_filter import RowFilter

_PIECE_CELLS = 4_000_000
_WEIGHT_OF = {
    "AVG": "COUNT",
    "STDDEV": "COUNT",
    "VARIANCE": "COUNT",
    "WAVG": "WEIGHT",
    "RATE": "SECONDS",
    "TAVG": "SECONDS",
}


def whole_history_layout(dataset: Dataset) -> Layout:
    """The finest that is left of the dataset's results, and what it takes to weight its averages."""
    layout = dataset.layout("raw")
    taken = {name.casefold() for name in shown_columns(layout)}
    present = {(result.column, result.operation) for result in layout.results}
    weights = [
        (each.column, _WEIGHT_OF[each.operation], each.steps) for each in layout.results if each.operation in _WEIGHT_OF
    ]
    added = []
    for column, operation, steps in dict.fromkeys(weights):
        if (column, operation) not in present:
            name = f"{column.name}_{operation}"
            added.append(Result(f"_{name}" if name.casefold() in taken else name, column, operation, steps))
    return replace(layout, results=(*layout.results, *added))


def results_over(
    snapshot: Snapshot, layout: Layout, eras: list[Era], row_filter: RowFilter | None = None
) -> Iterator[pl.DataFrame]:
    """In pieces, at least one."""
    nothing = True
    for era in eras:
        for states in states_in_tiers(snapshot, replace(layout, grain=era.grain), era.start, era.end, row_filter):
            # Rows are gathered from one chunk several times faster.
            states = states.rechunk()
            for rows in _order(states, layout).iter_slices(max(1, _PIECE_CELLS // states.width)):
                nothing = False
                yield _shown(states[rows.to_series()], layout, era)
            del states
    if nothing:
        yield _shown(no_results(layout), layout, eras[-1])


def _order(states: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """The row numbers. Text sorts three times faster by its rank."""
    groups = states[layout.group_ids]
    ranked = {texts.name: pl.Enum(texts.unique().drop_nulls().sort()) for texts in groups if texts.dtype == pl.String}
    return groups.cast(ranked).select(pl.arg_sort_by(layout.group_ids, nulls_last=True))  # type: ignore[arg-type]


def _shown(states: pl.DataFrame, layout: Layout, era: Era) -> pl.DataFrame:
    # A week whose first days are in a stored month starts where that month ends.
    start = times(instants(layout.time).clip(lower_bound=era.start), layout.time)
    shown = finish(states.with_columns(start), layout).with_columns(pl.lit(str(era.grain)).alias(GRAIN))
    return shown[shown.columns[1:]] if era.grain == "all" else shown
