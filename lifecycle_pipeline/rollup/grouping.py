"""GROUP BY, arranged for speed."""

from typing import cast

import polars as pl

from lifecycle_pipeline.model.layout import Layout

BUCKET = "_bucket"
_GROUP = "_group"
# No two buckets start within a second.
_SECOND = 1_000_000
# Smaller frames are grouped before the arranging would be done.
_WORTH_ARRANGING = 50_000


def group(frame: pl.DataFrame, layout: Layout, aggregates: list[pl.Expr]) -> pl.DataFrame:
    """By the layout's keys and the column BUCKET, which holds each bucket's start."""
    if (numbering := _as_one_number(frame, layout)) is None:
        return frame.lazy().group_by(BUCKET, *layout.group_ids[1:]).agg(aggregates).collect(engine="streaming")
    number, keys_again = numbering
    grouped = frame.lazy().group_by(number.alias(_GROUP)).agg(aggregates).collect(engine="streaming")
    return grouped.with_columns(keys_again).drop(_GROUP)


def group_numbers(frame: pl.DataFrame, keys: list[str]) -> pl.Series:
    """For each row, the number of the first that has the same keys."""
    if not keys:
        return pl.zeros(frame.height, pl.get_index_type(), eager=True)
    return frame[keys].with_row_index(_GROUP).select(pl.min(_GROUP).over(keys)).to_series()


def sortable_groups(frame: pl.DataFrame, layout: Layout) -> pl.Series | None:
    """A number for each row's bucket and keys, where that is quick to make."""
    numbering = _as_one_number(frame, layout)
    return frame.select(numbering[0]).to_series() if numbering else None


def stable_order(numbers: pl.Series) -> pl.Series:
    """The row numbers. A number and its row's in one word sort several times faster than pairs."""
    import numpy as np

    values, row_bits = numbers.cast(pl.Int64).to_numpy(), len(numbers).bit_length()
    if (values := values - values.min()).max() >> 63 - row_bits:
        return pl.Series(np.argsort(values, kind="stable").astype(np.uint32))
    words = values << row_bits | np.arange(len(values))
    words.sort()
    return pl.Series((words & (1 << row_bits) - 1).astype(np.uint32))


def _as_one_number(frame: pl.DataFrame, layout: Layout) -> tuple[pl.Expr, list[pl.Expr]] | None:
    """All keys as the digits of one number, if it fits, and the way back. Polars groups by that four times faster."""
    bucket, texts = BUCKET, layout.group_ids[1:]
    if not texts or layout.grain == "raw" or frame.height < _WORTH_ARRANGING:
        return None
    if any(frame.schema[name] != pl.Categorical for name in texts):
        return None
    least, greatest = frame.select(least=pl.min(bucket), greatest=pl.max(bucket)).row(0)
    size = (greatest - least) // _SECOND + 1
    number, keys_again = (pl.col(bucket) - least) // _SECOND, [(pl.col(_GROUP) % size * _SECOND + least).alias(bucket)]
    for name in texts:
        missing = cast(int, frame[name].to_physical().max() or 0) + 1
        if size * (missing + 1) >= 2**63:
            return None
        code, digit = pl.col(name).to_physical(), (pl.col(_GROUP) // size % (missing + 1)).cast(pl.UInt32)
        if frame[name].has_nulls():
            code, digit = code.fill_null(missing), pl.when(digit != missing).then(digit)
        number += code.cast(pl.Int64) * size
        keys_again.append(digit.cat.to(frame.schema[name]).alias(name))
        size *= missing + 1
    return number, keys_again
