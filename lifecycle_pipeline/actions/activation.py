"""Switching a dataset's rules on and off."""

from lifecycle_pipeline.actions.confirmation import confirm
from lifecycle_pipeline.model.errors import NotFoundError, RefusedError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog import load_dataset, rule_errors, set_rule_error
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.log import log


def activate(store: Store, dataset: str, *, yes: bool = False) -> bool:
    """Lets cycles run. Without `yes`, raises UnconfirmedError with the first cycle's plan. False if already active."""
    from lifecycle_pipeline.actions.preview import plan

    shown = load_dataset(store, dataset)
    if shown.active:
        return False
    confirm(store, str(plan(store, dataset)), yes)
    with store.transaction():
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
        numbers = {str(number): number for number in range(1, len(resolved.rules) + 1)}
        if (number := numbers.get(str(rule).removeprefix("rule_"))) is None:
            advice = f"Its rules are numbered 1 to {len(numbers)}." if numbers else "It has no strategy."
            raise NotFoundError(f"'{dataset}' has no rule '{rule}'.", advice)
        if number not in rule_errors(store, resolved):
            return False
        set_rule_error(store, resolved, number, None)
        log(store, resolved.id, f"Restarted rule {number}.", rule=number)
        return True


def _set_active(store: Store, dataset: Dataset, active: bool) -> bool:
    if dataset.active != active:
        store.execute("UPDATE datasets SET active = ? WHERE id = ?", active, dataset.id)
        log(store, dataset.id, "Activated." if active else "Deactivated.")
    return dataset.active != active
