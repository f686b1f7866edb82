"""The SQL in a dataset's definition: checking it, and what a change to it means for stored rows."""

from collections.abc import Iterator
from graphlib import CycleError

from lifecycle_pipeline.model.base import Location
from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.resolved import Dataset, is_history
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store


def written_sql(dataset: Dataset) -> Iterator[tuple[tuple[str, ...], str, Column | None]]:
    """Each text with its place in the definition, and the field that it gives."""
    definition = dataset.definition
    for name, text in definition.expressions.items():
        yield ("fields", name, "expression"), text, dataset.columns[name]
    if definition.input.where is not None:
        yield ("input", "where"), definition.input.where, None
    for name, entry in definition.keep_raw.items():
        if entry.where is not None:
            yield ("keep_raw", name, "where"), entry.where, None


def sql_problems(dataset: Dataset) -> list[tuple[Location, str]]:
    if not (written := list(written_sql(dataset))):
        return []
    from lifecycle_pipeline.engine.deriving import derived_fields
    from lifecycle_pipeline.store.tables.expressions import Expression

    problems: list[tuple[Location, str]] = []
    for place, text, column in written:
        try:
            Expression(dataset, text, column).check()
        except InputError as error:
            problems.append((("datasets", dataset.name, *place), " ".join(error.problem.split())))
    if problems:
        return problems
    try:
        derived_fields(dataset)
    except CycleError as error:
        circle = [column.name for column in reversed(error.args[1])]
        at = ("datasets", dataset.name, "fields", circle[0], "expression")
        hint = "To use a column of that name, give it a field of its own, with 'from'."
        return [(at, f"It is computed from itself: {' from '.join(circle)}. {hint}")]
    return []


def sql_naming(dataset: Dataset, field: str, called: str | None = None) -> dict[tuple[str, ...], str]:
    """The texts that name the field, by their places. In them it is `called` so."""
    if not (written := list(written_sql(dataset))):
        return {}
    from lifecycle_pipeline.store.tables.expressions import Expression

    column, parsed = dataset.columns[field], {place: Expression(dataset, text) for place, text, _ in written}
    names = {column.id: called} if called else {}
    return {place: each.with_names(names) for place, each in parsed.items() if column in each.inputs}


def mean_the_same(old: Dataset, was: str | None, new: Dataset, now: str | None) -> bool:
    """Of two conditions."""
    if was is None or now is None:
        return was is now
    from lifecycle_pipeline.store.tables.expressions import meaning_of

    return meaning_of(old, was) == meaning_of(new, now)


def _redefined(old: Dataset, new: Dataset) -> Iterator[tuple[Column | None, Column]]:
    """The fields that are derived otherwise than before, each with what it was."""
    was, now = old.definition.expressions, new.definition.expressions
    if not (was or now):
        return
    from lifecycle_pipeline.store.tables.expressions import meaning_of

    by_id = {column.id: column for column in old.columns.values()}
    for name, column in new.columns.items():
        before = by_id.get(column.id)
        if (before and meaning_of(old, was.get(before.name), before)) != meaning_of(new, now.get(name), column):
            yield before, column


def _tiers_hold(store: Store, dataset: Dataset) -> int:
    return sum(held.raw_rows for name, held in catalog.tables.inventory(store, dataset).items() if not is_history(name))


def check_identity_stays(store: Store, old: Dataset, new: Dataset) -> None:
    """A record that is sent again must find the stored one."""
    for before, column in _redefined(old, new):
        if before in old.identity and _tiers_hold(store, old):
            problem = f"The expression of the key '{column.name}' cannot change while '{old.name}' holds rows."
            raise RefusedError(problem, "Define a new dataset instead.")


def rows_left_as_they_are(store: Store, old: Dataset, new: Dataset) -> Iterator[str]:
    """SQL is applied when a row is collected, and never again."""
    redefined = list(_redefined(old, new))
    is_filtered_alike = mean_the_same(old, old.definition.input.where, new, new.definition.input.where)
    if (is_filtered_alike and not redefined) or not (spans := catalog.field_sets.by_id(store, old).values()):
        return
    rows = f"the rows collected so far ({counted(_tiers_hold(store, old), 'row')} in the tiers, up to "
    rows += f"{to_text(max(each.latest for each in spans))})"
    for before, column in redefined:
        fate = "keep their old values of" if before else "have no value of"
        yield f"{rows} {fate} '{column.name}'; the change counts for rows collected from now on"
    if not is_filtered_alike:
        yield f"{rows} stay, and those left out do not return; input.where counts for rows collected from now on"


def save_redefinitions(store: Store, old: Dataset, new: Dataset) -> None:
    for before, column in _redefined(old, new):
        if before and (spans := catalog.field_sets.by_id(store, old).values()):
            catalog.redefined_fields.save(store, old, column.id, max(each.latest for each in spans) + 1)
