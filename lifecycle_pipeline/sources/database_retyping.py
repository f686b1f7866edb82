"""Finding the last collected row again, once the cursor has another type and its old values mean nothing."""

from contextlib import suppress

import polars as pl

from lifecycle_pipeline.sources.database_comparison import paired
from lifecycle_pipeline.sources.database_memory import Memory, basis_of, described
from lifecycle_pipeline.sources.database_table import Table


def last_collected(table: Table, window: Memory, rows_below: int) -> tuple[str, pl.DataFrame] | None:
    """Its cursor now, and any new rows that share that. None unless the rows up to it are just those remembered.

    It is looked for by the count of rows, and by its former value as the database now understands that.
    """
    if window.rows.is_empty() or window.rows["gone"][-1]:
        return None
    known, total = window.present.with_row_index("old"), window.present.height + rows_below
    on = ["series", "values", *["time"] * (not table.cursor_is_time)]
    last = known.filter(pl.col("cursor") == known["cursor"][-1])
    is_telling = known[on].is_unique().gather(last["old"]).all() and known.height > last.height
    by_count, by_value = table.cursor_at(total - 1, "ASC", table.between()), None
    # Each client has its own error for a value that does not suit the column.
    with suppress(Exception):
        by_value = table.cursor_at(0, "DESC", table.between(None, window.top))

    def found(rows: pl.DataFrame) -> pl.DataFrame:
        return described(table, rows, window.comparable(basis_of(table, rows, window.basis))).with_row_index("row")

    for top in filter(None, (by_count, by_value)) if is_telling or by_count == by_value else ():
        gained = table.count(table.between(None, top)) - total
        at_top = table.frame(table.where("=", top))
        earlier = table.first(max(known.height + max(gained, 0) - at_top.height, 0), "DESC", table.below(None, top))
        pairs = paired(known.join(last, "old", "anti"), found(earlier), on)
        tied = paired(rest := known.join(pairs, "old", "anti"), at := found(at_top), on)
        new = at.join(tied, "row", "anti", maintain_order="left")["row"]
        if gained >= 0:
            counts_agree = len(new) == gained
        else:
            # Old rows were deleted, unless they now sort after the last one.
            later = found(table.first(table.page_rows, "ASC", table.where(">", top)))
            counts_agree = at_top.height == last.height and paired(rest, later, on).is_empty()
        if counts_agree and pairs.height == earlier.height and last["old"].is_in(tied["old"].implode()).all():
            return top, at_top[new]
    return None
