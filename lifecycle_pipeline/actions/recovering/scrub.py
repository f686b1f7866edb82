"""After an erasure: removing its text from replaced files, free space, write-ahead logs and published copies."""

import shutil

from lifecycle_pipeline.actions.querying.republish import republish
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.database import literal, open_for_writing, row_groups
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import database_path
from lifecycle_pipeline.store.sparing import remove_unlisted_files


def scrub(store: Store, dataset: Dataset) -> list[str]:
    """Under the work lock. Returns the problems with published copies. Clean-up repeats it after an interruption."""
    remove_unlisted_files(store, dataset, wait=True)
    rewrite_database(store, dataset)
    # Segments' indexes in the catalog list values of keys.
    store.execute("VACUUM")
    store.empty_log()
    wanted = store.value("SELECT republish FROM unfinished_erasures WHERE dataset = ?", dataset.id)
    problems = republish(store, dataset) if wanted else []
    store.execute("DELETE FROM unfinished_erasures WHERE dataset = ?", dataset.id)
    return problems


def rewrite_database(store: Store, dataset: Dataset) -> None:
    """DuckDB leaves deleted text readable in its file, so the rows that stay go into a new one."""
    path = database_path(store, dataset)
    fresh = path.with_name("unfinished.duckdb")
    with open_for_writing(store, dataset, "a rewrite of data.duckdb") as database:
        for leftover in path.parent.glob(f"{fresh.name}*"):
            leftover.unlink()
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
