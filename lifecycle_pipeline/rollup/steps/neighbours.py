"""Each series' nearest values outside a stretch of time, to which its outermost steps lead.

They come as a frame with the keys, and the columns of FIRST or LAST for each field.
"""

from collections.abc import Iterable, Mapping
from typing import Literal

import polars as pl

from lifecycle_pipeline.model.dtypes import TIME, dtype_of, instants
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.layout import SPAN_END, SPAN_START, Layout
from lifecycle_pipeline.rollup.states import Edge
from lifecycle_pipeline.rollup.steps.states import StepField, step_fields

Side = Literal["first", "last"]
# By a field's id: its steps count only from then on, as earlier values were deleted.
Cuts = Mapping[str, int]


def _edge(field: StepField, side: Side) -> Edge:
    return field.first if side == "first" else field.last


def edge_instant(field: StepField, side: Side, cuts: Cuts) -> pl.Expr:
    """For states with a span. A value that is lost still has a time, so that steps to it count as unknown.

    Before a cut it has none, as the last of those values was carried over when they were lost.
    """
    edge, bucket = _edge(field, side), instants(field.time)
    is_unknown = field.is_lost(edge) & (bucket + pl.col(SPAN_END) >= cuts.get(field.column.id, EARLIEST))
    return edge.instant.fill_null(
        pl.when(is_unknown).then(bucket + pl.col(SPAN_START if side == "first" else SPAN_END))
    )


def values_in(
    states: pl.DataFrame, layout: Layout, side: Side, cuts: Cuts, within: Mapping[str, tuple[int, int]] = {}
) -> pl.DataFrame:
    """`within` limits a field's to a range of time."""
    columns: dict[str, pl.Expr] = {}
    for field in step_fields(layout):
        instant, (value, time) = edge_instant(field, side, cuts), _edge(field, side).schema
        counts = pl.when(instant.is_between(*within.get(field.column.id, (EARLIEST, LATEST)), closed="left"))
        columns |= {value: counts.then(value), time: counts.then(instant).cast(TIME)}
    return states.select(*layout.group_ids[1:], **columns)


def nearest(frames: Iterable[pl.DataFrame], layout: Layout, side: Side, reaching: int | None = None) -> pl.DataFrame:
    """One row for each series. With `reaching`, only those from which a step could reach that instant."""
    fields, keys = step_fields(layout), layout.group_ids[1:]
    edges = [_edge(field, side) for field in fields]
    schema = {key.id: dtype_of(key) for key in layout.keys} | {n: t for each in edges for n, t in each.schema.items()}
    picks = [pick.alias(name) for edge in edges for name, pick in zip(edge.schema, edge.merge(), strict=True)]
    has_one = pl.any_horizontal(
        edge.instant.is_not_null()
        if reaching is None
        else (edge.instant - reaching) * (1 if side == "first" else -1) <= field.rules.max_gap
        for field, edge in zip(fields, edges, strict=True)
    )
    found = pl.DataFrame(schema=schema)
    for frame in frames:
        both = pl.concat([found, frame.select(schema.keys())]).filter(has_one)
        found = both.group_by(*keys, _all=pl.lit(0)).agg(picks).drop("_all")
    return found
