"""Whatever could destroy detail shows its plan first, and "yes" means that plan."""

import hashlib
from collections.abc import Sequence

from lifecycle_pipeline.model.errors import Plan, UnconfirmedError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store

# True confirms whatever the plan is, and a code only the plan that has it.
Answer = bool | str


def check_confirmed(store: Store, yes: Answer, text: str, datasets: Sequence[Dataset], *action: object) -> None:
    """Interfaces catch the error, show its plan, and call the use case again with its code. No lock waits on a person.

    `action` is its name, its options, and any commit that it takes back. Counts of rows stay out, as they move.
    """
    states = [
        (each.id, each.definition, each.rules, each.views, catalog.datasets.state(store, each).confirmed)
        for each in datasets
    ]
    # It starts with a letter, so that YAML never reads it as a number.
    code = f"p{hashlib.sha256(repr((action, states)).encode()).hexdigest()[:7]}"
    if yes != code if isinstance(yes, str) else not yes:
        raise UnconfirmedError(Plan(text, code))


def confirm(store: Store, yes: Answer, text: str, datasets: Sequence[Dataset], *action: object) -> None:
    """Like `check_confirmed`, and uses up the codes of all plans for these datasets."""
    check_confirmed(store, yes, text, datasets, *action)
    with store.transaction():
        check_confirmed(store, yes, text, datasets, *action)
        for each in datasets:
            catalog.datasets.update(store, each.id, confirmed=catalog.datasets.state(store, each).confirmed + 1)
    # At the terminal a code comes from the question, which has just shown its plan.
    if yes is True or store.interface != "command":
        store.notify(text)
