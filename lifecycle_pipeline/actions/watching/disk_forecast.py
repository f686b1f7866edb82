"""How much more of its disk a store will take soon, if rows keep coming as they do. It reads the catalog alone."""

from collections.abc import Iterator
from functools import lru_cache
from math import inf
from statistics import median
from typing import NamedTuple

from lifecycle_pipeline.actions.watching.outlook import daily_bytes
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.model.periods import DAY, HOUR, MINUTE
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset
from lifecycle_pipeline.model.sizes import LEAST_TABLE_BYTES
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store

DAYS = 14
# A dataset that has had no rows for so long is taken to be complete.
_SILENCE = 7 * DAY
_RECENT_DAYS = 7


class _Place(NamedTuple):
    bytes: float
    daily_bytes: float
    days: float  # for which a row stays in it

    @property
    def growth(self) -> float:
        return self.daily_bytes and max(0, min(self.daily_bytes * DAYS, self.daily_bytes * self.days - self.bytes))


def growth_by_dataset(store: Store) -> dict[str, float]:
    """The bytes that each gains within `DAYS`. All of them share the disk, so each one's check needs them all."""
    # A changed definition is logged, and hashing them all for each dataset would take longer than all checks.
    return _growth(store, store.now() // MINUTE, catalog.datasets.progress(store), catalog.log.last_id(store))


@lru_cache(maxsize=1)
def _growth(store: Store, *moment: object) -> dict[str, float]:
    with store.transaction(read_only=True):
        datasets = catalog.definitions.load_datasets(store)
        return {dataset.name: sum(place.growth for place in _places(store, dataset)) for dataset in datasets}


def _places(store: Store, dataset: Dataset) -> Iterator[_Place]:
    definition, arrived = dataset.definition, catalog.batches.last_arrival(store, dataset)
    silence = max(_SILENCE, definition.expect_every.length if definition.expect_every else 0)
    if arrived is None or arrived < store.now() - silence:
        return
    held, undo = catalog.tables.inventory(store, dataset), definition.undo_window.length / DAY
    ages = [rule.older_than.length / DAY for rule in dataset.rules] if dataset.active else []
    is_drained = not dataset.rules and any(view.drain for view in dataset.views.values())
    rows, row_bytes = _rows_per_day(store, dataset), catalog.segments.bytes_per_row(store, dataset)
    retired = sum(each.rows - each.live_rows for each in catalog.segments.with_retired_rows(store, dataset))
    days = ages[0] if ages else 1 if is_drained else inf
    yield _Place(held[COLLECTED].bytes + retired * row_bytes, rows * row_bytes, days + undo)
    for child, enters, leaves in zip(dataset.children, ages, [*ages[1:], inf], strict=False):
        yield _of_table(child, held.get(child.name, Holding()), leaves - enters + undo)
    for name, view in dataset.views.items():
        kept_for = {str(scope): age.length / DAY for scope, age in view.keep.items()}
        for scope, table in dataset.histories[name].items():
            yield _of_table(table, held.get(table.name, Holding()), kept_for.get(scope, inf) + undo)
    for name, kept in catalog.kept_files.holdings(store, dataset).items() if ages or is_drained else ():
        age = definition.keep_raw[name].age
        yield _Place(kept.bytes, daily_bytes(kept), age.length / DAY - days if age else inf)


def _rows_per_day(store: Store, dataset: Dataset) -> float:
    """By the newest rows' own times, or by a usual day's arrivals. Neither takes a backlog for a day's inflow."""
    now, held = store.now(), catalog.segments.holding(store, dataset)
    end = min(held.latest or 0, now + DAY)
    start = max(held.earliest or 0, end - _RECENT_DAYS * DAY)
    recent = sum(
        each.live_rows * (min(each.latest, end) - max(each.live_from, start) + 1) / (each.latest - each.live_from + 1)
        for each in catalog.segments.live(store, dataset, start, end + 1)
    )
    arrivals = catalog.statistics.sums(store, dataset, "accepted", now - _RECENT_DAYS * DAY, DAY, _RECENT_DAYS)
    # A burst within one second says nothing about the rest of the day.
    return max(recent * DAY / max(HOUR, end - start), median(arrivals[dataset.id]))


def _of_table(table: Table, held: Holding, days: float) -> _Place:
    size = max(0, held.bytes - LEAST_TABLE_BYTES)
    return _Place(size, size * DAY / ((held.latest or 0) - (held.earliest or 0) + table.grain.length), days)
