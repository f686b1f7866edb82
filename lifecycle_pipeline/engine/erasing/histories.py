"""Erasing from the history tables, whose coarse buckets a range of time will often cut."""

from collections.abc import Sequence
from typing import NamedTuple

from lifecycle_pipeline.engine.erasing.selection import Selection, range_options
from lifecycle_pipeline.engine.histories.cascade import finer_than, read_as
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST, to_text
from lifecycle_pipeline.model.layout import ROWS, Table
from lifecycle_pipeline.rollup.summaries import combine
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.tables.rows import Rows


class CutBucketError(InputError):
    """The range is at fault, and not the filter."""


class CutBucket(NamedTuple):
    rows: Rows  # those of its keys that pass the filter, on either side of the range's edge
    finer: Table


def cut_buckets(selection: Selection, table: Table, scopes: Sequence[Table]) -> list[CutBucket]:
    """Refuses a range that cuts a bucket which no finer scope can mend."""
    calendar, count, cut = table.calendar, selection.snapshot.count, []
    edges = (edge for edge in (selection.start, selection.end) if EARLIEST < edge < LATEST)
    for first in {calendar.start(edge) for edge in edges if calendar.start(edge) != edge}:
        rows = selection.rows_of(table).between(first, calendar.end(first))
        if not (held := count(table, rows).raw_rows):
            continue
        if not (
            finer := next((each for each in finer_than(table, scopes) if count(each, rows).raw_rows == held), None)
        ):
            nearest = range_options(selection.rows_of(table).start, table.ceiling(selection.end))
            problem = f"The range cuts the {table.grain.unit} from {to_text(first)} in {table.name}."
            raise CutBucketError(problem, ("The nearest that does not is ", nearest, "."))
        cut.append(CutBucket(rows, finer))
    return cut


def mend(commit: Commit, table: Table, bucket: CutBucket) -> None:
    """From the finer scope, once that has lost the erased rows."""
    rest = combine(list(read_as(commit.database, bucket.finer, bucket.rows, table)), table.layout)
    commit.insert(table, rest)
    commit.count_loaded(table, int(rest[ROWS].sum()))
