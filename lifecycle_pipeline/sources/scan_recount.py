"""Counting a table's rows again, and telling those that a stretch has gained from the collected ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from lifecycle_pipeline.sources.scan_tally import Tally

# Of the stretches in which one recount looks for its late rows. The others have their turn at the next.
_MOST_ROWS_SEARCHED = 1_000_000
_NO_MARKS = pl.DataFrame(schema=dict.fromkeys(("identity", "cursor", "written"), pl.Int64))

# Reads the table once more: pages of rows, each with its marks.
Reading = Callable[[], Iterator[tuple[pl.DataFrame, pl.DataFrame]]]


@dataclass(frozen=True)
class Recount:
    tally: Tally
    late_rows: pl.DataFrame | None = None
    # The stretches whose new rows cannot be told. The tally counts them, so that they are reported once.
    missed: pl.DataFrame | None = None


def recount(tally: Tally, read: Reading) -> Recount:
    found = tally.count(marks for _, marks in read())
    if tally.recounted_at is None:
        return Recount(tally.adopting(found))
    if (grown := tally.grown(found).sort("stretch", descending=True)).is_empty():
        return Recount(tally)
    is_searchable = (pl.col("rows") <= _MOST_ROWS_SEARCHED) & (pl.col("gained") > 0)
    searched = grown.filter(is_searchable).filter(pl.col("rows").cum_sum() <= _MOST_ROWS_SEARCHED)
    late, rows = _late_among(searched, tally, read), None
    if taken := list(_rows_of(late, read)):
        rows, marks = (pl.concat(parts, how="diagonal_relaxed") for parts in zip(*taken, strict=True))
        tally = tally.adding(marks)
    missed = pl.concat([searched, grown.filter(~is_searchable)]).join(late, "stretch", "anti")
    return Recount(tally.adopting(missed), rows, missed if missed.height else None)


def _late_among(grown: pl.DataFrame, tally: Tally, read: Reading) -> pl.DataFrame:
    """The marks of the rows that those stretches have gained, where they can be told."""
    gains = {each["stretch"]: (each["gained"], each["of_gained"]) for each in grown.iter_rows(named=True)}
    none, pages = tally.placed(_NO_MARKS), read() if gains else ()
    theirs = (tally.placed(marks).filter(pl.col("stretch").is_in(list(gains))) for _, marks in pages)
    found = (
        _with_hash(each, *gains[each["stretch"][0]]) for each in pl.concat([none, *theirs]).partition_by("stretch")
    )
    return pl.concat([none, *found])


def _with_hash(marks: pl.DataFrame, count: int, wanted: int) -> pl.DataFrame:
    """So many rows with that hash, or none. They are sought among neighbours, as written or as scanned."""
    for ordered in (marks.sort("written"), marks):
        running = np.bitwise_xor.accumulate(np.append(0, ordered["identity"].to_numpy()))
        if len(starts := np.flatnonzero((running[count:] ^ running[:-count]) == wanted)):
            return ordered.slice(int(starts[0]), count)
    return marks.clear()


def _rows_of(late: pl.DataFrame, read: Reading) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    for rows, marks in read() if late.height else ():
        if (is_late := marks["identity"].is_in(late["identity"].implode())).any():
            yield rows.filter(is_late), marks.filter(is_late)
