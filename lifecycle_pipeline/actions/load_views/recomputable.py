"""From when the tiers still know all that a history table holds."""

from lifecycle_pipeline.actions.load_views.cascade import supplies
from lifecycle_pipeline.actions.querying.key_filter import KeyFilter
from lifecycle_pipeline.model.calendar import Calendar
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.rollup.operations import states_of
from lifecycle_pipeline.rollup.states import Count
from lifecycle_pipeline.store.database import LIVE, open_for_reading, table_sql
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import inventory, lost_until


def can_feed(child: Table, table: Table, key_filter: KeyFilter | None) -> bool:
    return supplies(child.layout, table) and set(key_filter.keys if key_filter else ()) <= set(child.layout.keys)


def recomputable_since(store: Store, dataset: Dataset, table: Table, key_filter: KeyFilter | None) -> int:
    """The start of a bucket. Before it rows were deleted, or aged to a coarser grain or fewer fields."""
    layout, held = table.layout, inventory(store, dataset)
    ends = [store.value("SELECT max(until) FROM deletions WHERE dataset = ?", dataset.id)]
    ends += (lost_until(store, dataset, key) for key in (*layout.keys, *(key_filter.keys if key_filter else ())))
    for child in dataset.children:
        has_all = {*layout.keys, *layout.results} <= {*child.layout.keys, *child.layout.results}
        latest = held.get(child.name, Holding()).latest
        if latest is not None and has_all and can_feed(child, table, key_filter):
            latest = _latest_with_lost_states(store, dataset, child, table)
        if latest is not None:
            ends.append(Calendar(child.grain, layout.zone).end(latest))
    known = [end for end in ends if end is not None]
    return Calendar(table.grain, layout.zone).ceiling(max(known)) if known else EARLIEST


def _latest_with_lost_states(store: Store, dataset: Dataset, child: Table, table: Table) -> int | None:
    """Rows may have aged while the child dropped a field that it keeps now."""
    lost = (
        f"({state.name} IS NULL AND {Count(state.column).name} IS DISTINCT FROM 0)" for state in states_of(table.layout)
    )
    with open_for_reading(store, dataset) as database:
        rows = f"FROM {table_sql(child)} WHERE {LIVE} AND ({' OR '.join(lost) or 'false'})"
        latest: int | None = database.row(f"SELECT epoch_us(max({dataset.time.id})) {rows}")[0]
    return latest
