"""`unknown_fields: add`. The definition changes in the transaction that accepts the batch, or not at all."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from pydantic import ValidationError

from lifecycle_pipeline.actions.collecting.batch import BatchFilter
from lifecycle_pipeline.engine.definition_file import explain
from lifecycle_pipeline.engine.series import MAY_BE_KEYS, telling_apart
from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.conversion import UnknownColumnsError
from lifecycle_pipeline.reading.formats import decoding
from lifecycle_pipeline.reading.profiles import Profile
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store


def with_fields_for(dataset: Dataset, unknown: UnknownColumnsError) -> Dataset:
    """By the rules of `init`. Only the operations are left at their defaults."""
    definition, delivered = dataset.definition, unknown.chunk.cells
    fields, others = {}, {}
    for name, profile in _profiles(definition, unknown).items():
        is_metric = name not in delivered.columns
        fields[name], role = profile.as_field()
        if is_metric and profile.mostly("number"):
            fields[name] = {"type": "float"}
        elif not is_metric and role in MAY_BE_KEYS:
            others[name] = profile, role
    match = Columns(definition.input, definition).match(delivered.columns)
    known = [each for each in (dataset.time, *dataset.layout("all").keys) if each.name in match.fields]
    by = [*dict.fromkeys(source for each in known for source in match.fields[each.name]), *(match.vertical or ())[:1]]
    # Polars takes some names for patterns.
    rows = pl.DataFrame([delivered[name].alias(str(at)) for at, name in enumerate([*others, *by])])
    numbered = {str(at): found for at, found in enumerate(others.values())}
    measures = len(match.fields) - len(known)
    for key in telling_apart(rows, rows.columns[len(others) :], numbered, measures) if by else ():
        profile = numbered[key][0]
        fields[profile.name] = profile.as_key(fields[profile.name])
    widened = with_fields(dataset, fields)
    if dataset.layout("all").has_steps and (keys := fields.keys() & widened.definition.series_keys):
        raise InputError(
            f"The new column '{min(keys)}' would be a key, and so start new series in the middle of their steps.",
            "If it tells instruments apart, declare it. If not, declare it with 'operations: []', or skip it.",
        )
    return widened


def _profiles(definition: DatasetDefinition, unknown: UnknownColumnsError) -> dict[str, Profile]:
    """A fraction or a leading zero far down the file counts too."""
    profiles, first, missing = dict[str, Profile](), unknown.chunk, definition.input.missing
    for cells in unknown.cells.iter_columns():
        profiles[cells.name] = Profile(cells.name, is_text=cells.name in first.cells.columns and first.is_text(cells))
        profiles[cells.name].add(cells, missing)
    with decoding():
        for chunk in unknown.reader.completed(Columns(definition.input, definition)):
            later = chunk.cells.filter(chunk.lines > first.lines[-1]) if chunk.cells.height else chunk.cells
            for name in profiles.keys() & later.columns:
                profiles[name].add(profiles[name].telling(later[name]), missing)
    return profiles


def with_fields(dataset: Dataset, fields: Mapping[str, Any]) -> Dataset:
    written = dataset.definition.model_dump(mode="json", exclude_defaults=True)
    try:
        if taken := fields.keys() & written["fields"].keys():
            raise InputError(
                f"The column '{min(taken)}' cannot be added: a field has its name.", "List it in input.skip."
            )
        definition = DatasetDefinition.model_validate(written | {"fields": written["fields"] | dict(fields)})
    except ValidationError as error:
        problem = next(iter(explain(error, DatasetDefinition)))[1]
        raise InputError(
            f"Its new columns cannot be added: {problem}.", "Declare them with 'from', or skip them."
        ) from None
    numbers = {name: dataset.newest_field + number for number, name in enumerate(fields, start=1)}
    return replace(
        dataset,
        definition=definition,
        field_numbers={**dataset.field_numbers, **numbers},
        newest_field=dataset.newest_field + len(numbers),
    )


@dataclass
class NewFields(BatchFilter):
    store: Store
    before: Dataset
    after: Dataset
    can_wait = False

    def commit(self, batch: int) -> None:
        current = catalog.definitions.load_dataset(self.store, self.before.name)
        if (current.definition, current.field_numbers) == (self.after.definition, self.after.field_numbers):
            return
        if (current.definition, current.newest_field) != (self.before.definition, self.before.newest_field):
            raise RefusedError(
                f"The definition of '{current.name}' changed while the rows were read.", "Collect again."
            )
        catalog.definitions.save_dataset(self.store, self.after)
        added = (
            f"{name} ({column.type})" for name, column in self.after.columns.items() if name not in current.columns
        )
        catalog.log.add(self.store, current.id, f"Batch {batch} added fields: {', '.join(added)}.")
