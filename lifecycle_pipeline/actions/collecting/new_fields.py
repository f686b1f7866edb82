"""`unknown_fields: add`. The definition changes in the transaction that accepts the batch, or not at all."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from lifecycle_pipeline.actions.collecting.batch import BatchFilter
from lifecycle_pipeline.engine.definition_file import explain
from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.conversion import UnknownColumnsError
from lifecycle_pipeline.reading.profiles import Profile
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store


def with_fields_for(dataset: Dataset, unknown: UnknownColumnsError) -> Dataset:
    fields = {}
    for cells in unknown.cells.iter_columns():
        profile = Profile(cells.name)
        profile.add(cells, dataset.definition.input.missing)
        fields[cells.name] = profile.as_field()[0]
        # A few whole numbers do not show that no fraction will follow, and nobody reviews this type.
        if fields[cells.name] == {"type": "integer"} and profile.distinct.str.len_bytes().lt(16).all():
            fields[cells.name] = {"type": "float"}
    return _with_fields(dataset, fields)


def _with_fields(dataset: Dataset, fields: Mapping[str, Any]) -> Dataset:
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
