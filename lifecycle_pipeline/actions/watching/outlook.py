"""The space that a dataset saves, and the size at which it levels off if rows keep coming as they do today."""

from contextlib import suppress
from dataclasses import dataclass

from lifecycle_pipeline.actions.watching.status import DatasetStatus
from lifecycle_pipeline.engine.sizing import bytes_per_row, sample_groups
from lifecycle_pipeline.model.errors import DamageError
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.model.periods import DAY
from lifecycle_pipeline.model.resolved import COLLECTED, child_name
from lifecycle_pipeline.model.sizes import LEAST_TABLE_BYTES, size_text
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import reading

_RECENT = 7 * DAY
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
        if not self.rows_per_day:
            return "There are too few rows to tell how it will grow."
        inflow = f"At {self.rows_per_day:,.0f} rows a day" if self.rows_per_day >= 1 else "At under a row a day"
        if self.level_off_bytes is None:
            return f"{inflow} it keeps growing, by {size_text(self.yearly_bytes)} a year: no rule deletes."
        return f"{inflow} it levels off at about {size_text(self.level_off_bytes)}."


def outlook_of(store: Store, found: DatasetStatus) -> Outlook:
    dataset, held = found.dataset, found.held
    inflow, raw_size = _rows_per_day(store, found), _raw_bytes_per_row(store, found)
    daily = [inflow * raw_size]
    rows = inflow
    for child in dataset.children if dataset.rules and inflow else ():
        rows = min(rows, _rows_per_bucket(store, found, child) * DAY / child.grain.length)
        daily.append(rows * bytes_per_row(child.layout, held[child.name]))
    sizes = round(found.accepted * raw_size), found.bytes, _retired_bytes(store, found)
    if not (inflow and dataset.rules and dataset.rules[-1].delete):
        return Outlook(inflow, *sizes, None, round(daily[-1] * 365))
    ages = [0, *(rule.older_than.length / DAY for rule in dataset.rules)]
    level = sum(size * (leaves - enters) for size, enters, leaves in zip(daily, ages, ages[1:], strict=False))
    return Outlook(inflow, *sizes, round(level), 0)


def _retired_bytes(store: Store, found: DatasetStatus) -> int:
    """The children's space, shared by cells between their rows and those that later rules took from them."""
    dataset, held = found.dataset, found.held
    widths = {child.name: len(child.layout.group_ids) + len(child.layout.results) for child in dataset.children}
    retired = sum(
        rows * widths.get(child_name(source), 0) for source, rows in catalog.cycles.retired_rows(store, dataset).items()
    )
    live = catalog.tables.cells(store, dataset)
    of_rows = max(0, sum(held[name].bytes for name in widths) - LEAST_TABLE_BYTES * len(widths))
    return round(of_rows * retired / (retired + live or 1))


def _raw_bytes_per_row(store: Store, found: DatasetStatus) -> float:
    return float(
        catalog.segments.bytes_per_row(store, found.dataset) or _RAW_BYTES_PER_FIELD * len(found.dataset.columns)
    )


def _rows_per_day(store: Store, found: DatasetStatus) -> float:
    """By the rows' own times, so that a year's backlog collected today is not taken for a day's inflow."""
    collected = found.held[COLLECTED]
    if collected.earliest is not None and collected.latest is not None and collected.earliest < collected.latest:
        start = max(collected.earliest, collected.latest - _RECENT)
        recent = catalog.segments.live(store, found.dataset, start)
        rows = sum(
            s.live_rows * (s.latest - max(s.live_from, start) + 1) / (s.latest - s.live_from + 1) for s in recent
        )
        return float(rows * DAY / (collected.latest - start))
    for child in found.dataset.children if found.dataset.rules else ():
        if (held := found.held[child.name]).rows:
            return held.raw_rows * DAY / _span(child, held)
    return 0


def _rows_per_bucket(store: Store, found: DatasetStatus, child: Table) -> float:
    dataset, children = found.dataset, found.dataset.children
    if not child.layout.keys:
        return 1
    nearest_first = sorted(children, key=lambda each: abs(children.index(each) - children.index(child)))
    holding = [each for each in nearest_first if found.held[each.name].rows]
    # Another child with the same keys has about as many rows in a bucket.
    alike = [each for each in holding if each.layout.keys == child.layout.keys]
    if not alike:
        # Statistics are wanted most when something is broken.
        with suppress(DamageError), reading(store, dataset.name, as_stored=True) as snapshot:
            groups = sample_groups(snapshot.segments, child.layout)
            if groups.height:
                return groups.height / groups[dataset.time.id].n_unique()
    if (like := next(iter(alike or holding), None)) is None:
        return float("inf")
    return found.held[like.name].rows * like.grain.length / _span(like, found.held[like.name])


def _span(child: Table, held: Holding) -> int:
    return (held.latest or 0) - (held.earliest or 0) + child.grain.length
