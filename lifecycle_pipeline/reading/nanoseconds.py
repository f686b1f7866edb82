"""The digits of a time that are finer than the microseconds which a time field keeps."""

import polars as pl

# Smaller counts since 1970 are of a coarser unit.
_LEAST_COUNT = 10**17
_DIGITS = r"[0-9]{2}[.,][0-9]{6}([0-9]{1,3})|^\s*[0-9]{15,16}([0-9]{3})\s*$"


def nanoseconds(cells: pl.Series) -> pl.Series | None:
    """From 0 to 999. None if all are 0."""
    if cells.dtype.is_integer() or getattr(cells.dtype, "time_unit", "") == "ns":
        counts = cells.to_physical()
        digits = counts % 1000 * (counts.abs() >= _LEAST_COUNT)
    elif cells.dtype == pl.String and cells.str.contains("[0-9]{7}").any():
        groups = cells.str.extract_groups(_DIGITS).struct.unnest()
        digits = groups.select(pl.coalesce(pl.all()).str.pad_end(3, "0").cast(pl.Int64)).to_series()
    else:
        return None
    return digits.fill_null(0).cast(pl.Int64) if digits.max() else None
