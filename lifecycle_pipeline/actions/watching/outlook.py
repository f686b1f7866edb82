"""The space that a dataset saves, and the size at which it levels off if rows keep coming as they do today."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

from lifecycle_pipeline.actions.watching.status import DatasetStatus
from lifecycle_pipeline.engine.sizing import bytes_per_row, sample_groups
from lifecycle_pipeline.model.errors import DamageError, OutdatedError
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.model.periods import DAY
from lifecycle_pipeline.model.resolved import Dataset, child_name
from lifecycle_pipeline.model.sizes import LEAST_TABLE_BYTES, size_text
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import reading
from lifecycle_pipeline.store.snapshot import Snapshot

# data.duckdb tells what a row costs once it holds this share of its future rows, or is so many times its least size.
_TELLING_SHARE, _TELLING_SIZE = 0.5, 4
_TELLING_BUCKETS = 2
# Stands in until rows have been stored raw, and for an archive.
_RAW_BYTES_PER_FIELD = 4


@dataclass(frozen=True)
class Outlook:
    rows_per_day: float
    raw_bytes: int  # what every accepted row would take raw
    used_bytes: int
    retired_bytes: int  # the part of that which holds rows only for undo
    level_off_bytes: int | None  # None where nothing is deleted or nothing comes in
    yearly_bytes: int  # the growth that remains once all rules are at work
    problem: str = ""  # why its rows could not be read

    @property
    def saved_bytes(self) -> int:
        return max(0, self.raw_bytes - self.used_bytes + self.retired_bytes)

    @property
    def saving(self) -> str:
        raw, kept = size_text(self.raw_bytes), size_text(self.used_bytes - self.retired_bytes)
        if self.saved_bytes:
            later = " once the undo window has passed" * bool(self.retired_bytes)
            return f"about {size_text(self.saved_bytes)} of {raw}{later}"
        return "none yet" + f", as the tiers take {kept} and the raw rows only {raw}" * (raw != kept)

    def __str__(self) -> str:
        if self.problem:
            return f"How it will grow is not known. {self.problem}"
        if not self.rows_per_day:
            return "There are too few rows to tell how it will grow."
        inflow = f"At {self.rows_per_day:,.0f} rows a day" if self.rows_per_day >= 1 else "At under a row a day"
        if self.level_off_bytes is None:
            return (
                f"{inflow} it keeps growing, by {size_text(self.yearly_bytes)} a year, as some rows are never deleted."
            )
        return f"{inflow} it levels off at about {size_text(self.level_off_bytes)}."


def outlook_of(store: Store, found: DatasetStatus) -> Outlook:
    dataset, raw_size, retired = found.dataset, _raw_bytes_per_row(store, found), _retired_bytes(store, found)
    sizes = round(found.accepted * raw_size), found.bytes, retired
    try:
        rows = _daily_rows(store, found)
    except (DamageError, OutdatedError) as error:  # statistics are wanted most when something is broken
        return Outlook(0, *sizes, None, 0, error.problem)
    if not (inflow := rows[0]):
        return Outlook(0, *sizes, None, 0)
    children = dataset.children[: len(rows) - 1]
    copies = [(each.entry.age, daily_bytes(each.held)) for each in found.kept]
    for_good = sum(size for age, size in copies if not age)
    if not (dataset.rules and dataset.rules[-1].delete):
        last_size = bytes_per_row(children[-1].layout, found.held[children[-1].name]) if children else raw_size
        return Outlook(inflow, *sizes, None, round((rows[-1] * last_size + for_good) * 365))
    if for_good:
        return Outlook(inflow, *sizes, None, round(for_good * 365))
    raw, *summaries = (each * days for each, days in zip(rows, _days_held(dataset), strict=True))
    # A child's rows stay on disk for the undo window after they have left it.
    kept = [
        held + each * dataset.definition.undo_window.length / DAY
        for held, each in zip(summaries, rows[1:], strict=True)
    ]
    copied = sum(size * max(0, age.length / DAY - raw / inflow) for age, size in copies if age)
    return Outlook(inflow, *sizes, round(raw * raw_size + _file_bytes(store, found, kept) + copied), 0)


def daily_bytes(kept: Holding) -> float:
    """Of kept rows, by their own times."""
    return kept.bytes * DAY / max(DAY, (kept.latest or 0) - (kept.earliest or 0))


def _days_held(dataset: Dataset) -> list[float]:
    """In each tier, on average: a row waits for the end of its bucket, and then for the rule's next run."""
    leaves, bucket = [0.0], 0
    for rule in dataset.rules:
        bucket = rule.aggregate.length if rule.aggregate else bucket
        leaves.append(max(leaves[-1], rule.older_than.length + max(bucket, rule.every.length) / 2))
    return [(end - start) / DAY for start, end in pairwise(leaves)]


def _file_bytes(store: Store, found: DatasetStatus, rows: list[float]) -> float:
    """Of data.duckdb with so many rows in each child. Where its present rows tell, it is scaled from those."""
    children, held, retired = found.dataset.children, found.held, _retired_rows(store, found)
    fixed, size = LEAST_TABLE_BYTES * len(children), sum(held[child.name].bytes for child in children)
    cells = sum((held[child.name].rows + retired[child.name]) * _width(child) for child in children)
    future_cells = sum(count * _width(child) for count, child in zip(rows, children, strict=True))
    if cells and (cells >= _TELLING_SHARE * future_cells or size >= _TELLING_SIZE * fixed):
        fixed = min(fixed, size)
        return fixed + (size - fixed) * future_cells / cells
    return fixed + sum(count * bytes_per_row(c.layout, Holding()) for count, c in zip(rows, children, strict=True))


def _width(child: Table) -> int:
    return len(child.layout.group_ids) + len(child.layout.results)


def _retired_rows(store: Store, found: DatasetStatus) -> Counter[str]:
    return Counter({child_name(n): rows for n, rows in catalog.cycles.retired_rows(store, found.dataset).items()})


def _retired_bytes(store: Store, found: DatasetStatus) -> int:
    """The children's space, shared by cells between their rows and those that later rules took from them."""
    children, rows = found.dataset.children, _retired_rows(store, found)
    retired, live = (
        sum(rows[child.name] * _width(child) for child in children),
        catalog.tables.cells(store, found.dataset),
    )
    of_rows = max(0, sum(found.held[child.name].bytes - LEAST_TABLE_BYTES for child in children))
    return round(of_rows * retired / (retired + live or 1))


def _raw_bytes_per_row(store: Store, found: DatasetStatus) -> float:
    return float(
        catalog.segments.bytes_per_row(store, found.dataset) or _RAW_BYTES_PER_FIELD * len(found.dataset.columns)
    )


def _daily_rows(store: Store, found: DatasetStatus) -> list[float]:
    """What collected gets in a day, and then each rule's child.

    It goes by the rows' own times, so that a year's backlog collected today is not taken for a day's inflow.
    """
    from lifecycle_pipeline.engine.row_times import AHEAD, RowTimes

    with reading(store, found.dataset.name, as_stored=True) as snapshot:
        rows = [RowTimes(snapshot).rows_per_day(found.at + AHEAD)]
        for child in found.dataset.children if found.dataset.rules and rows[0] else ():
            rows.append(min(rows[-1], _rows_per_bucket(snapshot, child, rows[0]) * DAY / child.grain.length))
    return rows


def _rows_per_bucket(snapshot: Snapshot, child: Table, inflow: float) -> float:
    dataset, children = snapshot.dataset, snapshot.dataset.children
    if not child.layout.keys:
        return 1
    nearest_first = sorted(children, key=lambda each: abs(each.grain.length - child.grain.length))
    # A child with the same keys has about as many rows in a bucket, once it holds a few whole ones.
    for like in (each for each in nearest_first if each.layout.keys == child.layout.keys):
        held, in_a_bucket = snapshot.holding(like), inflow * like.grain.length / DAY
        if held.raw_rows >= _TELLING_BUCKETS * in_a_bucket:
            return in_a_bucket * held.rows / held.raw_rows
    groups = sample_groups(snapshot.segments, child.layout)
    if groups.height:
        return cast(int, groups[dataset.time.id].unique_counts().max())
    return min(filter(None, (snapshot.holding(each).rows for each in children)), default=1)
