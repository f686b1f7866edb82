"""Clean-up, which ends every cycle and load, and which a sensor launches between them."""

from lifecycle_pipeline.model.calendar import before
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.maintenance.clean_up import give_space_back, has_rested, pack
from lifecycle_pipeline.store.session import Changing


def clean_up(session: Changing, window_start: int | None = None, *, is_idle: bool = False) -> None:
    """`window_start` shortens the undo window, this once. Unless it `is_idle`, it packs at most once an hour."""
    store, dataset = session.store, session.dataset
    give_space_back(session, window_start or before(store.now(), dataset.definition.undo_window))
    if catalog.exports.withdrawn(store, dataset):
        from lifecycle_pipeline.engine.keeping.exports import remove_or_warn

        remove_or_warn(store, dataset)
    if catalog.erasures.is_unfinished(store, dataset):
        finish_erasure(session)
    if is_idle or has_rested(store, dataset):
        pack(session)


def finish_erasure(session: Changing) -> list[str]:
    """Returns the problems with published copies."""
    from lifecycle_pipeline.engine.publishing import republish
    from lifecycle_pipeline.store.maintenance.erased_text import remove_erased_text

    remove_erased_text(session)
    store, dataset = session.store, session.dataset
    problems = republish(store, dataset) if catalog.erasures.needs_publishing(store, dataset) else []
    catalog.erasures.finish(store, dataset)
    return problems
