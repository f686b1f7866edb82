"""Switching a dataset's rules on and off."""

from lifecycle_pipeline.actions.confirmation import confirm
from lifecycle_pipeline.actions.watching.status import ARCHIVING
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog import load_dataset, rule_errors, rule_number, set_rule_error
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.log import log


def activate(store: Store, dataset: str, *, yes: bool = False) -> bool:
    """Lets cycles run. Without `yes`, raises UnconfirmedError with the first cycle's plan. False if already active."""
    from lifecycle_pipeline.actions.ageing.indexing import build_indexes
    from lifecycle_pipeline.actions.ageing.preview import plan

    shown = load_dataset(store, dataset)
    if shown.active:
        return False
    _check_not_archiving(store, dataset)
    confirm(store, str(plan(store, dataset)), yes)
    build_indexes(store, shown)
    with store.transaction():
        _check_not_archiving(store, dataset)
        if load_dataset(store, dataset).rules != shown.rules:
            raise RefusedError(f"The rules of '{dataset}' changed meanwhile.", "Activate it again to see the new plan.")
        return _set_active(store, shown, True)


def deactivate(store: Store, dataset: str) -> bool:
    """No new cycle starts; a running one finishes, and collecting goes on. False if it was not active."""
    with store.transaction():
        return _set_active(store, load_dataset(store, dataset), False)


def restart(store: Store, dataset: str, rule: int | str) -> bool:
    """Takes a rule, given as 1 or 'rule_1', from error to ready. False if it was not in error."""
    with store.transaction():
        resolved = load_dataset(store, dataset)
        number = rule_number(resolved, rule)
        if number not in rule_errors(store, resolved):
            return False
        set_rule_error(store, resolved, number, None)
        log(store, resolved.id, f"Restarted rule {number}.", rule=number)
        return True


def _check_not_archiving(store: Store, dataset: str) -> None:
    if (Lock(store, dataset, "work").activity() or "").startswith(ARCHIVING):
        raise RefusedError(f"'{dataset}' is being archived.", "Afterwards it has no strategy: assign one then.")


def _set_active(store: Store, dataset: Dataset, active: bool) -> bool:
    if dataset.active != active:
        store.execute("UPDATE datasets SET active = ? WHERE id = ?", active, dataset.id)
        log(store, dataset.id, "Activated." if active else "Deactivated.")
    return dataset.active != active
