"""Whatever could destroy detail shows its plan first."""

from lifecycle_pipeline.model.errors import UnconfirmedError
from lifecycle_pipeline.store.home import Store


def confirm(store: Store, plan: str, yes: bool) -> None:
    """Interfaces catch the error, show its plan, and call the use case again with `yes`. No lock waits on a person."""
    if not yes:
        raise UnconfirmedError(plan)
    store.notify(plan)
