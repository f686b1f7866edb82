"""From when the tiers still know all that a history table holds."""

from lifecycle_pipeline.engine.histories.cascade import supplies
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.database import Database
from lifecycle_pipeline.store.tables.row_filter import RowFilter


def can_feed(child: Table, table: Table, row_filter: RowFilter | None) -> bool:
    return supplies(child.layout, table) and child.layout.has_keys(row_filter.keys if row_filter else ())


def recomputable_since(snapshot: Snapshot, database: Database, table: Table, row_filter: RowFilter | None) -> int:
    """The start of a bucket. Before it rows were deleted, or aged to a coarser grain or fewer fields."""
    store, dataset, layout = snapshot.store, snapshot.dataset, table.layout
    lost, ends = catalog.lost_keys.until(store, dataset), [catalog.deletions.until(store, dataset)]
    ends += (lost.get(key.id, EARLIEST) for key in (*layout.keys, *(row_filter.keys if row_filter else ())))
    for child in dataset.children:
        lacking, has_all = (
            snapshot.holding(child),
            {*layout.keys, *layout.results} <= {*child.layout.keys, *child.layout.results},
        )
        if lacking.rows and has_all and can_feed(child, table, row_filter):
            lacking = database.lacking_states(child, layout)
        ends.append(child.end_of(lacking))
    return table.ceiling(max(ends))
