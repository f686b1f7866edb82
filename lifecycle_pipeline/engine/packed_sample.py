"""How large a child's rows would be, found by summarising and packing some of them."""

import polars as pl

from lifecycle_pipeline.engine.merging import Merging
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import ROWS, Table
from lifecycle_pipeline.rollup.operations import state_schema
from lifecycle_pipeline.store.disk import if_writable
from lifecycle_pipeline.store.maintenance.table_packing import packed_bytes
from lifecycle_pipeline.store.snapshot import Snapshot

_CELLS = 2_000_000
# A series that repeats itself less often compresses worse than the whole would.
_FEWEST_BUCKETS = 48


def packed_sample(sources: Snapshot, child: Table, buckets: pl.DataFrame, start: int, end: int) -> Holding | None:
    """`buckets` has the start of each that rows arrive in, and its count of rows. All of them, if they are few."""
    layout = child.layout
    times, counts = buckets.sort(buckets.columns[0])
    wanted = _CELLS // len(state_schema(layout))
    last = max(_FEWEST_BUCKETS, (counts.reverse().cum_sum() <= wanted).sum())
    if last < len(times):
        start = times[-int(last)]
    else:
        # Rows that the child holds already fill the sample up, as a few alone would say little about their size.
        held = sources.holding(child)
        start = max(
            start, times[0] - (times[0] - (held.earliest or times[0])) * min(wanted, held.rows) // (held.rows or 1)
        )
        start = child.calendar.start(start)
    one_series_in = max(1, int(counts.tail(int(last)).sum()) // wanted) if layout.keys else 1
    pieces = Merging(sources, layout, start, end).states()
    keys = layout.group_ids[1:]
    states = pl.concat(each.filter(each[keys].hash_rows() % one_series_in == 0) if keys else each for each in pieces)
    with if_writable():
        size = packed_bytes(sources.store, sources.dataset, child, states)
        return Holding(states.height, int(states[ROWS].sum()), size) if states.height else None
    return None
