"""Forgetting what the catalog knows of rows that are long gone, so that it levels off under a delete rule."""

from lifecycle_pipeline.model.calendar import before
from lifecycle_pipeline.model.periods import DAY
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store

# Statistics of a month are shown beside those of the month before.
_HOURLY_STATISTICS = 62 * DAY


def prune_catalog(store: Store, dataset: Dataset, window_start: int) -> None:
    with store.transaction():
        catalog.deletions.fold_final(store, dataset)
        catalog.resent_records.remove_aged(store, dataset)
        if not (dataset.rules and dataset.rules[-1].delete):
            return
        # What arrived before this has been deleted since, for good.
        long_ago = before(window_start, dataset.rules[-1].older_than, dataset.definition.timezone)
        deleted_until = catalog.deletions.until(
            store, dataset, ["rule"], catalog.datasets.state(store, dataset).final_commit
        )
        batches = catalog.batches.prunable(store, dataset, deleted_until, window_start, long_ago)
        catalog.batches.remove(store, batches)
        catalog.commits.prune(store, dataset, long_ago)
        catalog.cycles.prune(store, dataset, long_ago)
        catalog.log.prune(store, dataset, long_ago)
        catalog.statistics.fold_into_days(store, dataset, min(long_ago, store.now() - _HOURLY_STATISTICS))
