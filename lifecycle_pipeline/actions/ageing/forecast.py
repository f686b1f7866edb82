"""What each tier would hold after a cycle. Rows are counted, by grouping times and keys; bytes are estimated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lifecycle_pipeline.engine.merging import Merging
from lifecycle_pipeline.engine.sizing import bytes_per_row
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.model.plan import Step
from lifecycle_pipeline.model.resolved import COLLECTED, child_name
from lifecycle_pipeline.model.sizes import LEAST_TABLE_BYTES, size_text
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.rows import Rows


@dataclass(frozen=True)
class TierForecast:
    name: str
    rows: int
    bytes: int
    rows_after: int
    bytes_after: int

    def __str__(self) -> str:
        sizes = f"{size_text(self.bytes)} → about {size_text(self.bytes_after)}"
        return f"{self.name}: {self.rows:,} → {self.rows_after:,} rows, {sizes}"


def forecast(snapshot: Snapshot, steps: Sequence[Step], leaving: int) -> Iterator[TierForecast]:
    """`steps` are those that would run, and `leaving` the rows that the first takes from collected."""
    held = snapshot.held[COLLECTED]
    staying = held.rows - leaving
    yield TierForecast(COLLECTED, held.rows, held.bytes, staying, held.bytes * staying // (held.rows or 1))
    for number, child in enumerate(snapshot.dataset.children, start=1):
        held = snapshot.holding(child)
        rows = _rows_after(snapshot, child, number, steps) if number <= len(steps) else held.rows
        yield TierForecast(child.name, held.rows, held.bytes, rows, _bytes_after(child, held, rows))


def _bytes_after(child: Table, held: Holding, rows: int) -> int:
    if rows <= held.rows:
        return held.bytes * rows // (held.rows or 1)
    return (held.bytes or LEAST_TABLE_BYTES) + round((rows - held.rows) * bytes_per_row(child.layout, held))


def _rows_after(snapshot: Snapshot, child: Table, number: int, steps: Sequence[Step]) -> int:
    start = steps[number].cutoff if number < len(steps) else EARLIEST
    end = max(start, min(step.cutoff for step in steps[:number]))
    feeding = {name: snapshot.held.get(name, Holding()) for name in map(child_name, range(number))}
    arriving = [held.earliest for held in feeding.values() if held.earliest is not None and held.overlaps(start, end)]
    if not arriving:
        return snapshot.count(child, Rows(start)).rows
    # Only the buckets that rows arrive in are grouped, so a long history costs no more than a short one.
    first = max(start, child.calendar.start(min(arriving)))
    sources = replace(snapshot, held=feeding | {child.name: snapshot.holding(child)})
    merged = sum(piece.height for piece in Merging(sources, replace(child.layout, results=()), first, end).states())
    return snapshot.count(child, Rows(start, first)).rows + merged + snapshot.count(child, Rows(end)).rows
