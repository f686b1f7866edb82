"""Merging late rows that lie on both sides of a summary, whose steps a merge of summaries cannot put in order."""

from collections.abc import Sequence

import polars as pl

from lifecycle_pipeline.engine.merging import Merging, Source
from lifecycle_pipeline.model.dtypes import time_span
from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.model.resolved import shown_name
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.rollup.steps.joining import lost_steps
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.tables.row_filter import RowFilter
from lifecycle_pipeline.store.tables.rows import Rows


def merge_in_order(commit: Commit, table: Table, sources: Sequence[Source], row_filter: RowFilter | None = None) -> str:
    """Computes the summaries that this commit has left without steps again, from all that went into them.

    Returns a warning about those that stay so.
    """
    if not (found := commit.without_steps.pop(table.name, None)):
        return ""
    ids, time, lost = table.layout.group_ids, table.layout.time, pl.concat(found)
    earliest, latest = time_span(lost, time)
    still_lost = [lost.clear()]
    for states in Merging(sources, table.layout, earliest, table.bucket_at(latest)[1], row_filter).states():
        if (fresh := states.join(lost, ids, "semi", nulls_equal=True)).height:
            commit.retire(table, Rows(earliest, latest + 1, groups=fresh[ids]))
            commit.insert(table, fresh)
            still_lost.append(lost_steps(fresh, table.layout).join(lost, lost.columns, "semi", nulls_equal=True))
    if (left := pl.concat(still_lost)[ids].unique()).is_empty():
        return ""
    first = to_text(time_span(left, time)[0])
    names = ", ".join(result.name for result in table.layout.step_results)
    return (
        f"Late rows lie among those that {shown_name(table)} had summarised already, so their order is not known. "
        f"{names} may be missing for {counted(left.height, 'row')} of it, the first at {first}."
    )
