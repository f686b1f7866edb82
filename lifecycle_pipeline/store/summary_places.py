"""Which tables know what has become of the rows that left collected."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.model.resolved import CARRIED, Dataset, is_history
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store


class SummaryPlace(NamedTuple):
    table: Table
    start: int
    end: int
    lost_keys: Collection[str]  # the ids of keys that some of its rows were made without


def summarised_until(store: Store, dataset: Dataset) -> int:
    """No row of this time or a later one has left collected, other than by an erasure or a retraction."""
    stored = catalog.tables.stored(store, dataset)
    ends = (
        stored[name].calendar.end(latest)
        for name, latest in catalog.tables.newest_buckets(store, dataset).items()
        if not is_history(name) and name != CARRIED
    )
    return max([catalog.deletions.until(store, dataset), *ends])


def summary_places(store: Store, dataset: Dataset) -> Iterator[SummaryPlace]:
    """The children and, for rows that have left those too, each view's finest scope that still has their time."""
    stored, states = catalog.tables.stored(store, dataset), catalog.histories.states(store, dataset)
    for child in dataset.children:
        if child.name in stored:
            yield SummaryPlace(stored[child.name], EARLIEST, LATEST, catalog.lost_keys.until(store, dataset))
    for scopes in dataset.histories.values():
        end = catalog.deletions.until(store, dataset)
        for name in (table.name for table in scopes.values()):
            if (state := states.get(name)) and state.pending and state.whole_from < end:
                yield SummaryPlace(stored[name], state.whole_from, end, state.lost_keys)
                end = state.whole_from
