"""Bringing published copies up to date after rows were taken back or erased."""

from pathlib import Path

from lifecycle_pipeline.actions.querying.publish import publish
from lifecycle_pipeline.actions.querying.publish_target import target_at
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.log import log


def published_copies(store: Store, dataset: Dataset) -> tuple[list[str], list[str]]:
    """The places that are this store's to write, and those that are gone or were written by its original."""
    own: list[str] = []
    others: list[str] = []
    query = "SELECT target, min(home = ?) FROM published WHERE dataset = ? GROUP BY target"
    for target, is_own in store.rows(query, str(store.home), dataset.id):
        (own if is_own and ("://" in target or Path(target).exists()) else others).append(target)
    return own, others


def republish(store: Store, dataset: Dataset, *, only_automatic: bool = False) -> list[str]:
    """Returns what went wrong. `only_automatic` spares the copies that were published by hand."""
    place, problems = dataset.definition.publish, []
    for target in published_copies(store, dataset)[0]:
        try:
            if not only_automatic or (place and target == str(target_at(place))):
                publish(store, dataset.name, target)
        except LifecycleError as error:
            problems.append(error.problem)
            log(store, dataset.id, error.problem, "ERROR")
            store.notify(error.problem)
    return problems
