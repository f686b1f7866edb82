"""Collecting from a dataset's sources."""

from collections.abc import Iterator

from lifecycle_pipeline.actions.collect_reports import Report
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.sources.kinds import source_from
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.positions import read_position


def has_news(store: Store, dataset: Dataset) -> bool:
    sources = map(source_from, dataset.definition.sources)
    return any(source.has_news(read_position(store, dataset, source.identity)) for source in sources)


def collect_sources(store: Store, dataset: Dataset, *, dry_run: bool = False) -> Iterator[Report]:
    from lifecycle_pipeline.actions.collect_deliveries import accept_all

    # Two collectors that started from one position would both take what follows it.
    with Lock(store, dataset.name, "sources").exclusive("collecting from its sources"):
        for source in map(source_from, dataset.definition.sources):
            deliveries = source.deliveries(read_position(store, dataset, source.identity))
            yield from accept_all(store, dataset, deliveries, source=source.identity, dry_run=dry_run)
