"""After an erasure: removing its text from replaced files, free space and write-ahead logs."""

import shutil

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.maintenance.file_gc import remove_unlisted_files
from lifecycle_pipeline.store.paths import database_path
from lifecycle_pipeline.store.session import Changing
from lifecycle_pipeline.store.tables.connections import literal
from lifecycle_pipeline.store.tables.database import open_for_writing, row_groups, unfinished_beside


def remove_erased_text(session: Changing) -> None:
    session.refresh()
    # Taking a snapshot drops the columns of removed fields.
    store, dataset = session.store, session.snapshot().dataset
    remove_unlisted_files(store, dataset, wait=True)
    rewrite_database(store, dataset)
    # Segments' indexes in the catalog list values of keys.
    store.execute("VACUUM")
    store.empty_log()


def rewrite_database(store: Store, dataset: Dataset) -> None:
    """DuckDB leaves deleted text readable in its file, so the rows that stay go into a new one."""
    path = database_path(store, dataset.name)
    with open_for_writing(store, dataset) as database:
        fresh = unfinished_beside(path)
        [block_bytes] = database.row("SELECT block_size FROM pragma_database_size() WHERE database_name = 'data'")
        try:
            # The checkpoints empty both logs. The old file's must not be replayed into the new one.
            database.connection.execute(
                "SET preserve_insertion_order = true; CHECKPOINT data; "
                f"ATTACH {literal(fresh)} AS fresh (BLOCK_SIZE {block_bytes}, {row_groups(dataset)}); "
                "COPY FROM DATABASE data TO fresh; CHECKPOINT fresh; DETACH fresh; DETACH data"
            )
            shutil.copymode(path, fresh)
            shutil.rmtree(f"{path}.tmp", ignore_errors=True)
            sync_folder(path.parent)
            fresh.replace(path)
        finally:
            fresh.unlink(missing_ok=True)
        sync_folder(path.parent)
