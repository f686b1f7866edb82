"""Switching a dataset's rules on and off."""

from lifecycle_pipeline.actions.confirmation import Answer, confirm
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import activity_of, current_dataset


def activate(store: Store, dataset: str, *, yes: Answer = False) -> bool:
    """Lets cycles run. Without `yes`, raises UnconfirmedError with the first cycle's plan. False if already active."""
    from lifecycle_pipeline.actions.ageing.indexing import build_indexes
    from lifecycle_pipeline.actions.ageing.preview import plan

    while not (shown := current_dataset(store, dataset)).active:
        _check_not_archiving(store, dataset)
        text = str(plan(store, dataset))
        if load_dataset(store, dataset) != shown:
            continue
        confirm(store, yes, text, [shown], "activate")
        build_indexes(store, shown)
        with store.transaction():
            _check_not_archiving(store, dataset)
            if load_dataset(store, dataset) == shown:
                return _set_active(store, shown, True)
    return False


def deactivate(store: Store, dataset: str) -> bool:
    """No new cycle starts; a running one finishes, and collecting goes on. False if it was not active."""
    with store.transaction():
        return _set_active(store, load_dataset(store, dataset), False)


def restart(store: Store, dataset: str, rule: int | str) -> bool:
    """Takes a rule, given as 1 or 'rule_1', from error to ready. False if it was not in error."""
    with store.transaction():
        resolved = load_dataset(store, dataset)
        if (number := resolved.rule_number(rule)) not in catalog.rule_states.errors(store, resolved):
            return False
        catalog.rule_states.update(store, resolved, number, error=None)
        catalog.log.add(store, resolved.id, f"Restarted rule {number}.", rule=number)
        return True


def _check_not_archiving(store: Store, dataset: str) -> None:
    if (activity := activity_of(store, dataset)) and activity.is_archiving:
        raise RefusedError(f"'{dataset}' is being archived.", "Afterwards it has no strategy: assign one then.")


def _set_active(store: Store, dataset: Dataset, active: bool) -> bool:
    if dataset.active != active:
        catalog.datasets.update(store, dataset.id, active=active)
        catalog.log.add(store, dataset.id, "Activated." if active else "Deactivated.")
    return dataset.active != active
