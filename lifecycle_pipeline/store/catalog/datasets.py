"""Each dataset's ids, state and counters."""

import json
from typing import NamedTuple

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import Writer, insert
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.home import FORMAT_VERSION, Store


class DatasetState(NamedTuple):
    """The schema explains each."""

    author: str
    assigned_at: int | None
    accepted: int
    confirmed: int
    last_commit: int
    commit_pending: bool
    final_commit: int
    purged_commit: int
    last_rewrite: int
    tables_format: int
    packed_at: int
    packed_bytes: int
    packed_cells: int


def state(store: Store, dataset: Dataset) -> DatasetState:
    """One that has been removed is at commit -1, which no file matches."""
    found = store.rows(f"SELECT {', '.join(DatasetState._fields)} FROM datasets WHERE id = ?", dataset.id)
    return (
        DatasetState(*found[0]) if found else DatasetState("", None, 0, 0, -1, False, 0, 0, 0, FORMAT_VERSION, 0, 0, 0)
    )


def progress(store: Store) -> tuple[object, ...]:
    """It changes with any dataset's rows or state."""
    return tuple(store.rows("SELECT total(accepted), total(last_commit), total(active * id) FROM datasets")[0])


def update(writer: Writer, dataset_id: int, **values: int | str | None) -> None:
    changes = ", ".join(f"{name} = ?" for name in values)
    writer.execute(f"UPDATE datasets SET {changes} WHERE id = ?", *values.values(), dataset_id)


def count_accepted(writer: Writer, dataset: Dataset, rows: int) -> None:
    writer.execute("UPDATE datasets SET accepted = accepted + ? WHERE id = ?", rows, dataset.id)


def raise_final_commit(writer: Writer, dataset: Dataset, commit: int) -> None:
    writer.execute("UPDATE datasets SET final_commit = max(final_commit, ?) WHERE id = ?", commit, dataset.id)


class Ids(NamedTuple):
    dataset: int = 0  # if it has none yet
    field_numbers: str = "{}"  # JSON, by the fields' names
    newest_field: int = 0
    active: int = 0


def ids_of(store: Store, name: str) -> Ids:
    found = store.rows("SELECT id, field_numbers, newest_field, active FROM datasets WHERE name = ?", name)
    return Ids(*found[0]) if found else Ids()


def save_ids(store: Store, dataset: Dataset) -> int:
    if not dataset.id and (folder := store.folder_of(dataset.name)).exists():
        # Files from before a catalog was lost are not the new dataset's, and clean-up must not take them either.
        folder.rename(folder.with_name(f"{dataset.name}.before-{store.now()}"))
        sync_folder(folder.parent)
    dataset_id = dataset.id or insert(
        store, "datasets", name=dataset.name, author=store.who, tables_format=FORMAT_VERSION, packed_at=store.now()
    )
    update(store, dataset_id, field_numbers=json.dumps(dict(dataset.field_numbers)), newest_field=dataset.newest_field)
    return dataset_id


def undefined_names(store: Store) -> list[str]:
    """Rows that are no dataset: unfinished archives, and those whose files are being removed."""
    return store.column("SELECT name FROM datasets EXCEPT SELECT name FROM definitions WHERE kind = 'datasets'")


def with_pending_commit(store: Store, name: str | None = None) -> list[str]:
    """Of all, or of one. For an archive that has no definition yet, its source: it gets one with that commit."""
    defined = "SELECT name FROM definitions WHERE kind = 'datasets'"
    source = f"SELECT source FROM archives JOIN datasets ON id = archive WHERE name = ?1 AND name NOT IN ({defined})"
    chosen = f"name IN ({defined}) AND (name = coalesce(?1, name) OR name IN ({source}))"
    return store.column(f"SELECT name FROM datasets WHERE commit_pending AND {chosen}", name)


def remove(store: Store, name: str) -> None:
    """With all of its rows in the other tables, but for its log."""
    store.execute("DELETE FROM datasets WHERE name = ?", name)
