"""What each tier would hold after a cycle. Rows are counted, by grouping times and keys; bytes by packing a sample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lifecycle_pipeline.engine.packed_sample import FutureChild, packed_file_bytes
from lifecycle_pipeline.engine.sizing import bytes_per_row
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.model.plan import Step
from lifecycle_pipeline.model.resolved import COLLECTED, child_name
from lifecycle_pipeline.model.sizes import LEAST_TABLE_BYTES, size_text
from lifecycle_pipeline.store.maintenance.segment_packing import packed_bytes_per_row
from lifecycle_pipeline.store.snapshot import Snapshot


@dataclass(frozen=True)
class TierForecast:
    name: str
    rows: int
    bytes: int
    rows_after: int
    bytes_after: int
    warning: str = ""
    has_too_few_rows: bool = False

    def __str__(self) -> str:
        sizes = f"{size_text(self.bytes)} → about {size_text(self.bytes_after)}"
        note = " (mostly a fixed cost: ageing so few rows saves no space)" if self.has_too_few_rows else ""
        return f"{self.name}: {self.rows:,} → {self.rows_after:,} rows, {sizes}{note}"


def forecast(snapshot: Snapshot, steps: Sequence[Step], leaving: int) -> Iterator[TierForecast]:
    """`steps` are those that would run, and `leaving` the rows that the first takes from collected."""
    dataset, held = snapshot.dataset, snapshot.held[COLLECTED]
    staying = held.rows - leaving
    raw_row_bytes = packed_bytes_per_row(dataset, snapshot.segments)
    yield TierForecast(COLLECTED, held.rows, held.bytes, staying, round(staying * raw_row_bytes))
    children = [_future(snapshot, child, number, steps) for number, child in enumerate(dataset.children, start=1)]
    sizes, is_measured = _sizes(snapshot, children)
    for number, (child, size) in enumerate(zip(children, sizes, strict=True), start=1):
        held, before = snapshot.holding(child.table), raw_row_bytes
        raw_row_bytes = size / child.raw_rows if child.rows else before
        grows = is_measured and child.rows > 0 and child.first_arrival is not None and 0 < before <= raw_row_bytes
        is_small = sum(sizes) <= 2 * LEAST_TABLE_BYTES
        warning = _no_smaller(number, before, raw_row_bytes) if grows and not is_small else ""
        yield TierForecast(
            child.table.name, held.rows, held.bytes, child.rows, round(size), warning, grows and is_small
        )


def _future(snapshot: Snapshot, child: Table, number: int, steps: Sequence[Step]) -> FutureChild:
    start = steps[number].cutoff if number < len(steps) else EARLIEST
    end = max(start, min(step.cutoff for step in steps[:number])) if number <= len(steps) else start
    held = {name: snapshot.held.get(name, Holding()) for name in map(child_name, range(number))}
    return FutureChild(replace(snapshot, held=held | {child.name: snapshot.holding(child)}), child, start, end)


def _sizes(snapshot: Snapshot, children: Sequence[FutureChild]) -> tuple[list[float], bool]:
    """Each child's share of data.duckdb by cells, as in the ledger, and whether a sample was packed for it."""
    held = [snapshot.holding(child.table) for child in children]
    if all(child.first_arrival is None and child.rows == own.rows for child, own in zip(children, held, strict=True)):
        return [own.bytes for own in held], False
    cells = [child.rows * (len(child.table.layout.group_ids) + len(child.table.layout.results)) for child in children]
    measured = packed_file_bytes(snapshot, children)
    size = measured or LEAST_TABLE_BYTES + sum(
        child.rows * bytes_per_row(child.table.layout, own) for child, own in zip(children, held, strict=True)
    )
    return [size * own / (sum(cells) or 1) for own in cells], bool(measured)


def _no_smaller(rule: int, before: float, after: float) -> str:
    return (
        f"Warning: rule {rule} would not shrink the data: it takes {before:,.2f} bytes for each collected row before "
        f"the rule, and would take {after:,.2f} after it. Choose a coarser grain, or fewer keys or operations."
    )
