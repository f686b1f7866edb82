"""Writing all tiers of a dataset into a new one, which stays hidden until its source gives the rows up."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from lifecycle_pipeline.actions.defining.definition_file import from_mapping
from lifecycle_pipeline.actions.defining.leftovers import discard
from lifecycle_pipeline.actions.querying.merging import Merging
from lifecycle_pipeline.actions.snapshot import Snapshot
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.layout import ROWS
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.rollup.operations import table_schema
from lifecycle_pipeline.rollup.summaries import with_results
from lifecycle_pipeline.store.catalog import save_ids
from lifecycle_pipeline.store.commit import committing
from lifecycle_pipeline.store.database import open_for_writing
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.locks import Lock

_INHERITED = {"time_field", "timezone", "tags"}
_OF_FIELDS = {"type", "scale", "description", "unit"}


def archive_of(store: Store, source: Dataset, name: str | None = None) -> Dataset:
    """What it would be: the grain and fields of the last aggregating rule, under the ids that the states have."""
    if not source.rules or not source.children:
        why = "no rule that aggregates" if source.rules else "no strategy"
        raise RefusedError(f"'{source.name}' has {why}, so an archive has no grain.", "Assign one that aggregates.")
    name = next(_free_names(store, source.name)) if name is None else name
    _check_is_free(store, source, name)
    last, definition = source.children[-1], source.definition
    kept = source.fields_at(len(source.children))
    fields = {
        column.name: definition.fields[column.name].model_dump(mode="json", include=_OF_FIELDS)
        | {"operations": definition.operations_of(column.name) if column.name in kept else ()}
        for column in source.columns.values()
        if column in last.layout.inputs
    }
    written = definition.model_dump(mode="json", include=_INHERITED) | {
        "description": f"Archive of '{source.name}', by {last.grain}.",
        "archived_at_grain": str(last.grain),
        "weight_field": definition.weight_field if definition.weight_field in fields else None,
        "fields": fields,
    }
    archived = from_mapping({"datasets": {name: written}}, store.home).datasets[name]
    numbers = {field: source.field_numbers[field] for field in fields}
    return Dataset(0, name, archived, (), {}, numbers, source.newest_field, active=False)


def _is_taken(store: Store, name: str) -> bool:
    return bool(store.value("SELECT 1 FROM datasets WHERE name = ?", name))


def _free_names(store: Store, source: str) -> Iterator[str]:
    names = (f"{source[:85]}_archive{f'_{number}' * (number > 1)}" for number in count(1))
    return (name for name in names if not _is_taken(store, name))


def _check_is_free(store: Store, source: Dataset, name: str) -> None:
    if _is_taken(store, name):
        raise RefusedError(
            f"There is a dataset '{name}' already.", f"'{next(_free_names(store, source.name))}' is free."
        )


@contextmanager
def reserved(store: Store, source: Dataset, archive: Dataset) -> Iterator[Dataset]:
    """The archive with its id. Unless it has been given its definition by the end, it is removed again."""
    with Lock(store, archive.name, "work").exclusive(f"taking the rows of {source.name}"):
        with store.transaction():
            _check_is_free(store, source, archive.name)
            archive = replace(archive, id=save_ids(store, archive))
            store.execute("INSERT INTO archives VALUES (?, ?)", archive.id, source.name)
            lost_keys = "INSERT INTO lost_keys SELECT ?, field, until FROM lost_keys WHERE dataset = ?"
            store.execute(lost_keys, archive.id, source.id)
        try:
            yield archive
        finally:
            discard(store, archive.name)


def fill(moment: Snapshot, archive: Dataset) -> int:
    """Returns how many accepted rows the archive stands for."""
    store, [table], written = moment.store, archive.children, 0
    for number, states in enumerate(Merging(moment, table.layout, EARLIEST, LATEST).states()):
        if number:
            store.notify(f"Archived {written:,} rows of '{moment.dataset.name}' so far.")
        with open_for_writing(store, archive, "archiving") as database, committing(database, "archive") as commit:
            if not number:
                commit.create(table, table_schema(table.layout))
            commit.insert(table, with_results(states, table.layout))
            commit.count_accepted(rows := int(states[ROWS].sum()))
            commit.make_final(commit.id)
        written += rows
    return written
