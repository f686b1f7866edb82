"""Clean-up between cycles."""

from lifecycle_pipeline.engine import clean_up as cleaning
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.maintenance.removal import remove_undefined_datasets
from lifecycle_pipeline.store.session import changing


def clean_up(store: Store, name: str) -> None:
    remove_undefined_datasets(store)
    with changing(store, name, "clean-up") as session:
        cleaning.clean_up(session, is_idle=True)
