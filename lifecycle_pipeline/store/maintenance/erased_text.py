"""After an erasure: removing its text from replaced files, free space and write-ahead logs."""

from lifecycle_pipeline.store.maintenance.file_gc import remove_unlisted_files
from lifecycle_pipeline.store.maintenance.table_packing import pack_tables
from lifecycle_pipeline.store.paths import database_path
from lifecycle_pipeline.store.session import Changing


def remove_erased_text(session: Changing) -> None:
    session.refresh()
    # Taking a snapshot drops the columns of removed fields.
    store, dataset = session.store, session.snapshot().dataset
    remove_unlisted_files(store, dataset, wait=True)
    if database_path(store, dataset.name).exists():
        pack_tables(store, dataset)
    # Segments' indexes in the catalog list values of keys.
    store.execute("VACUUM")
    store.empty_log()
