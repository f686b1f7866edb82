"""A load view's `where`, with its parameters."""

from collections.abc import Mapping
from dataclasses import replace

from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.errors import DefinitionError, InputError
from lifecycle_pipeline.model.history_state import ViewFilter
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.tables.row_filter import RowFilter, parameter_names, with_parameters


def view_filter(dataset: Dataset, view: str, parameters: Mapping[str, str]) -> ViewFilter | None:
    definition = dataset.views[view]
    if not definition.where or not definition.where.strip():
        return None
    values, names = {**definition.parameters, **parameters}, parameter_names(definition.where)
    if missing := [name for name in names if name not in values]:
        problem = f"The 'where' of the load view '{view}' needs the parameter '{missing[0]}'."
        giving = Action(parameters={missing[0]: "VALUE"})
        raise InputError(problem, ("Give ", giving, ", or a default under the view's 'parameters'."))
    keys = RowFilter(dataset, with_parameters(definition.where, values)).keys
    return ViewFilter(definition.where, {name: values[name] for name in names}, {key.name: key.id for key in keys})


def row_filter_of(dataset: Dataset, used: ViewFilter | None) -> RowFilter | None:
    """Raises InputError if a field that it names has been removed since."""
    by_id = {column.id: column for column in dataset.columns.values()}
    if used is None:
        return None
    fields = [replace(by_id[field], name=name) for name, field in used.fields.items() if field in by_id]
    return RowFilter(dataset, with_parameters(used.where, used.parameters), fields)


def check_view_filters(dataset: Dataset) -> None:
    """For `apply`: a filter that cannot work must not wait for the night to say so."""
    for view, definition in dataset.views.items():
        unset = dict.fromkeys(name for name in parameter_names(definition.where) if name not in definition.parameters)
        try:
            if unset and definition.schedules:
                raise InputError(f"A scheduled run has no value for ${next(iter(unset))}.", "Add it to 'parameters'.")
            if definition.where and definition.where.strip():
                RowFilter(dataset, with_parameters(definition.where, unset | definition.parameters))
        except InputError as error:
            problem = f"The 'where' of the load view '{view}' does not suit '{dataset.name}'. {error.problem}"
            raise DefinitionError(problem, error.next_steps) from None
