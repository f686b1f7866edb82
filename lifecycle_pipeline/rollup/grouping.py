"""GROUP BY, arranged for speed."""

from itertools import accumulate
from operator import mul

import polars as pl

from lifecycle_pipeline.model.layout import Layout

BUCKET = "_bucket"
_GROUP = "_group"
_MEMBERS = "_members"
# No two buckets start within a second.
_SECOND = 1_000_000
# Smaller frames are grouped before the arranging would be done.
_WORTH_ARRANGING = 50_000


def group(frame: pl.DataFrame, layout: Layout, aggregates: list[pl.Expr]) -> pl.DataFrame:
    """By the layout's keys and the column BUCKET, which holds each bucket's start."""
    keys = [BUCKET, *layout.group_ids[1:]]
    arranges = layout.keys and layout.grain != "raw" and frame.height >= _WORTH_ARRANGING
    number = _as_one_number(frame, keys) if arranges else None
    if number is None:
        return frame.lazy().group_by(keys).agg(aggregates).collect(engine="streaming")
    grouped = frame.lazy().group_by(number.alias(_GROUP)).agg(pl.col(keys).first(), *aggregates)
    return grouped.drop(_GROUP).collect(engine="streaming")


def group_and_number(frame: pl.DataFrame, layout: Layout, aggregates: list[pl.Expr]) -> tuple[pl.DataFrame, pl.Series]:
    """Also gives, for each row, the position of its group."""
    import numpy as np

    grouped = group(frame.with_row_index(_MEMBERS), layout, [*aggregates, pl.col(_MEMBERS)])
    members, positions = grouped[_MEMBERS], np.empty(frame.height, np.uint32)
    in_order = np.repeat(np.arange(grouped.height, dtype=np.uint32), members.list.len().to_numpy())
    positions[members.explode(empty_as_null=False).to_numpy()] = in_order
    return grouped.drop(_MEMBERS), pl.Series(positions)


def _as_one_number(frame: pl.DataFrame, keys: list[str]) -> pl.Expr | None:
    """A number that is equal exactly where all keys are, if one fits. Polars groups by it four times faster."""
    bucket, *texts = keys
    if any(frame.schema[name] != pl.Categorical for name in texts):
        return None
    least, greatest, *codes = frame.select(
        pl.min(bucket).alias("least"), pl.max(bucket), pl.col(texts).to_physical().max().fill_null(0)
    ).row(0)
    sizes = list(accumulate((highest + 2 for highest in codes), mul, initial=(greatest - least) // _SECOND + 1))
    if sizes.pop() >= 2**63:
        return None
    number: pl.Expr = (pl.col(bucket) - least) // _SECOND
    for name, highest, size in zip(texts, codes, sizes, strict=True):
        code = pl.col(name).to_physical()
        number += (code.fill_null(highest + 1) if frame[name].has_nulls() else code).cast(pl.Int64) * size
    return number
