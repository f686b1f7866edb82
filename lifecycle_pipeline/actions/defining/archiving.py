"""Writing all tiers of a dataset into a new one, which stays hidden until its source gives the rows up."""

from collections.abc import Iterator
from itertools import count

from lifecycle_pipeline.engine.definition_file import from_mapping
from lifecycle_pipeline.engine.merging import Merging, all_tiers
from lifecycle_pipeline.engine.steps.carrying import carry
from lifecycle_pipeline.engine.steps.reading import carried_in, cuts_of
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.layout import ROWS
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import Changing
from lifecycle_pipeline.store.snapshot import Snapshot

_INHERITED = {"time_field", "timezone", "tags"}
_OF_FIELDS = {"type", "scale", "description", "unit"}
_OF_STEPS = {"max_gap", "reset_below", "interpolate"}


def archive_of(store: Store, source: Dataset, name: str | None = None) -> Dataset:
    """What it would be: the grain and fields of the last aggregating rule, under the ids that the states have."""
    if not source.rules or not source.children:
        why = "no rule that aggregates" if source.rules else "no strategy"
        raise RefusedError(f"'{source.name}' has {why}, so an archive has no grain.", "Assign one that aggregates.")
    name = next(_free_names(store, source.name)) if name is None else name
    if catalog.datasets.ids_of(store, name).dataset:
        raise RefusedError(
            f"There is a dataset '{name}' already.", f"'{next(_free_names(store, source.name))}' is free."
        )
    last, definition = source.children[-1], source.definition
    kept = source.definition.fields_at(len(source.children))
    fields = {
        column.name: definition.fields[column.name].model_dump(
            mode="json", include=_OF_FIELDS | (_OF_STEPS if column.name in kept else set())
        )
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


def _free_names(store: Store, source: str) -> Iterator[str]:
    names = (f"{source[:85]}_archive{f'_{number}' * (number > 1)}" for number in count(1))
    return (name for name in names if not catalog.datasets.ids_of(store, name).dataset)


def fill(archive: Changing, snapshot: Snapshot) -> int:
    """Returns how many accepted rows the archive stands for."""
    [table], written = archive.dataset.children, 0
    carried = carried_in(snapshot, snapshot.dataset.carried, table.layout)
    for number, states in enumerate(Merging(all_tiers(snapshot), table.layout, EARLIEST, LATEST).states()):
        if number:
            archive.store.notify(f"Archived {written:,} rows of '{snapshot.dataset.name}' so far.")
        with archive.commit("archive", as_stored=True) as commit:
            if not number:
                commit.create(table)
                if home := archive.dataset.carried:
                    commit.create(home)
                    carry(commit, home, carried, cuts_of(carried, home.layout))
            commit.insert(table, states)
            commit.count_accepted(rows := int(states[ROWS].sum()))
            commit.make_final()
        written += rows
    return written
