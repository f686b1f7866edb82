"""A load view's `where`, with parameters bound."""

from collections.abc import Mapping
from itertools import pairwise

import duckdb

from lifecycle_pipeline.actions.querying.key_filter import KeyFilter
from lifecycle_pipeline.model.errors import DefinitionError, InputError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.database import literal


def view_filter(dataset: Dataset, view: str, parameters: Mapping[str, str | None]) -> KeyFilter | None:
    """Each $name stands for text, whatever that holds."""
    definition = dataset.views[view]
    if not (definition.where or "").strip():
        return None
    values, pieces = {**definition.parameters, **parameters}, _pieces(definition.where or "")
    for index in range(1, len(pieces), 2):
        if (name := pieces[index]) not in values:
            problem = f"The 'where' of the load view '{view}' needs the parameter '{name}'."
            raise InputError(problem, f"Give --param {name}=VALUE, or a default under the view's 'parameters'.")
        pieces[index] = " NULL " if values[name] is None else f" ({literal(values[name])}) "
    return KeyFilter(dataset, "".join(pieces))


def parameter_names(where: str | None) -> list[str]:
    return _pieces(where or "")[1::2]


def check_view_filters(dataset: Dataset) -> None:
    """For `apply`: a filter that cannot work must not wait for the night to say so."""
    for view, definition in dataset.views.items():
        unset = dict.fromkeys(name for name in parameter_names(definition.where) if name not in definition.parameters)
        try:
            if unset and definition.schedules:
                raise InputError(f"A scheduled run has no value for ${next(iter(unset))}.", "Add it to 'parameters'.")
            view_filter(dataset, view, unset)
        except InputError as error:
            problem = f"The 'where' of the load view '{view}' does not suit '{dataset.name}'. {error.problem}"
            raise DefinitionError(problem, error.advice) from None


def _pieces(where: str) -> list[str]:
    """SQL and parameters' names in turn. DuckDB's own tokens tell a parameter from a $ in quotes or a comment."""
    text = where.encode()
    starts = [start for start, _ in duckdb.tokenize(where)]
    pieces, is_name = [""], False
    for start, end in pairwise([0, *starts, len(text)]):
        token = text[start:end].decode()
        if is_name:
            pieces += [token.strip(), ""]
        elif token != "$":
            pieces[-1] += token
        is_name = token == "$" and not is_name
    return pieces
