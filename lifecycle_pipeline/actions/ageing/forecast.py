"""What each tier would hold after a cycle. Rows are counted, by grouping times and keys; bytes by packing a sample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from lifecycle_pipeline.engine.merging import Merging
from lifecycle_pipeline.engine.packed_sample import packed_sample
from lifecycle_pipeline.engine.sizing import bytes_per_row
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.model.plan import Step
from lifecycle_pipeline.model.resolved import COLLECTED, child_name
from lifecycle_pipeline.model.sizes import LEAST_TABLE_BYTES, size_text
from lifecycle_pipeline.store.maintenance.segment_packing import packed_bytes_per_row
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.rows import Rows


@dataclass(frozen=True)
class TierForecast:
    name: str
    rows: int
    bytes: int
    rows_after: int
    bytes_after: int
    warning: str = ""

    def __str__(self) -> str:
        sizes = f"{size_text(self.bytes)} → about {size_text(self.bytes_after)}"
        return f"{self.name}: {self.rows:,} → {self.rows_after:,} rows, {sizes}"


def forecast(snapshot: Snapshot, steps: Sequence[Step], leaving: int) -> Iterator[TierForecast]:
    """`steps` are those that would run, and `leaving` the rows that the first takes from collected."""
    dataset, held = snapshot.dataset, snapshot.held[COLLECTED]
    staying = held.rows - leaving
    raw_row_bytes = packed_bytes_per_row(dataset, snapshot.segments)
    yield TierForecast(COLLECTED, held.rows, held.bytes, staying, round(staying * raw_row_bytes))
    for number, child in enumerate(dataset.children, start=1):
        held, warning = snapshot.holding(child), ""
        if number > len(steps):
            rows, sample = held.rows, None
        else:
            rows, sample = _rows_after(snapshot, child, number, steps)
        if sample:
            size = round(rows * sample.bytes / sample.rows)
            before, raw_row_bytes = raw_row_bytes, sample.bytes / sample.raw_rows
            if 0 < before <= raw_row_bytes and sample.bytes > 2 * LEAST_TABLE_BYTES:
                warning = _no_smaller(number, before, raw_row_bytes)
        elif rows > held.rows:
            # The disk has no room for a sample.
            size = LEAST_TABLE_BYTES + round(rows * bytes_per_row(child.layout, held))
        else:
            size = held.bytes * rows // (held.rows or 1)
            raw_row_bytes = held.bytes / held.raw_rows if held.rows else raw_row_bytes
        yield TierForecast(child.name, held.rows, held.bytes, rows, size, warning)


def _no_smaller(rule: int, before: float, after: float) -> str:
    return (
        f"Warning: rule {rule} would not shrink the data: it takes {before:,.2f} bytes for each collected row before "
        f"the rule, and would take {after:,.2f} after it. Choose a coarser grain, or fewer keys or operations."
    )


def _rows_after(snapshot: Snapshot, child: Table, number: int, steps: Sequence[Step]) -> tuple[int, Holding | None]:
    """With a packed sample, if rows arrive."""
    start = steps[number].cutoff if number < len(steps) else EARLIEST
    end = max(start, min(step.cutoff for step in steps[:number]))
    feeding = {name: snapshot.held.get(name, Holding()) for name in map(child_name, range(number))}
    arriving = [held.earliest for held in feeding.values() if held.earliest is not None and held.overlaps(start, end)]
    if not arriving:
        return snapshot.count(child, Rows(start)).rows, None
    # Only the buckets that rows arrive in are grouped, so a long history costs no more than a short one.
    first = max(start, child.calendar.start(min(arriving)))
    sources = replace(snapshot, held=feeding | {child.name: snapshot.holding(child)})
    pieces = Merging(sources, replace(child.layout, results=()), first, end).states()
    buckets = pl.concat(piece.group_by(instants(child.layout.time)).len() for piece in pieces)
    rows = (
        snapshot.count(child, Rows(start, first)).rows
        + int(buckets["len"].sum())
        + snapshot.count(child, Rows(end)).rows
    )
    return rows, packed_sample(sources, child, buckets, start, end) if buckets.height else None
