"""Which changes to a dataset's definition are allowed when, and what they cost its stored rows."""

from collections.abc import Iterator, Mapping

from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import Column, Table
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset


def destination(table: Table, dataset: Dataset) -> Table | None:
    """Where a stored table's rows belong under this definition."""
    for wanted in dataset.tables:
        if (wanted.name, wanted.grain) == (table.name, table.grain):
            return wanted
    children = () if table.name.startswith("history/") else dataset.children
    return next((child for child in children if table.grain.fits_in(child.grain)), None)


def needing_inactivity(old: Dataset, new: Dataset) -> list[str]:
    """The parts of the change that touch stored rows or what a cycle does to them."""
    parts = [
        key
        for key in ("strategy", "retention", "time_field", "timezone", "weight_field", "indexes", "keys")
        if getattr(old.definition, key) != getattr(new.definition, key)
    ]
    if [str(rule) for rule in old.rules] != [str(rule) for rule in new.rules]:
        parts.append("the rules")
    for was, now in _pairs(old, new):
        if now != was or _treatment(old, was) != _treatment(new, now):
            parts.append(f"the field '{was.name}'")
    return parts


def check_change(old: Dataset, new: Dataset, held: Mapping[str, Holding]) -> None:
    if old.active and (parts := needing_inactivity(old, new)):
        raise RefusedError(
            f"'{old.name}' is active, and this changes {', '.join(parts)}.",
            f"Run 'lifecycle deactivate {old.name}' first, and activate it again afterwards.",
        )
    holding = [name for name, holds in held.items() if holds.rows]
    if holding and (parts := list(_reinterpreting(old, new, set(holding)))):
        raise RefusedError(
            f"The {', '.join(parts)} of '{old.name}' cannot change while {holding[-1]} holds rows.",
            "Define a new dataset instead.",
        )
    for child in old.children:
        if child.name in holding and destination(child, new) is None:
            raise RefusedError(
                f"{child.name} of '{old.name}' holds rows by {child.grain}, and no rule would have that grain or a "
                "coarser one.",
                f"Keep such a rule, or use 'lifecycle unassign {old.name}' to archive or delete the rows.",
            )


def losses(old: Dataset, new: Dataset, held: Mapping[str, Holding]) -> Iterator[str]:
    """The stored detail that the change gives up, for good."""
    if held[COLLECTED].rows:
        yield from (f"{COLLECTED} loses the column {was.name}" for was, now in _pairs(old, new) if now is None)
    for table in old.tables:
        if not (rows := held.get(table.name, Holding()).rows):
            continue
        if (target := destination(table, new)) is None:
            yield f"{table.name} is removed, with its {rows:,} rows"
            continue
        if target.grain != table.grain:
            yield f"the {rows:,} rows of {table.name} go from {table.grain} to {target.grain}, in {target.name}"
        was, now = table.layout, target.layout
        kept = {(result.column.id, result.operation) for result in now.results}
        if was.weight != now.weight:
            kept = {(field, operation) for field, operation in kept if operation != "WAVG"}
        retyped = {before.id for before, after in _pairs(old, new) if after and _kind(before) != _kind(after)}
        kept -= {(field, "DISTINCT") for field in retyped}
        lost = [key.name for key in was.keys if key.id not in now.group_ids]
        lost += [result.name for result in was.results if (result.column.id, result.operation) not in kept]
        if lost:
            yield f"{table.name} loses the column{'s' * (len(lost) > 1)} {', '.join(lost)}"


def _pairs(old: Dataset, new: Dataset) -> list[tuple[Column, Column | None]]:
    by_id = {column.id: column for column in new.columns.values()}
    return [(column, by_id.get(column.id)) for column in old.columns.values()]


def _treatment(dataset: Dataset, column: Column) -> tuple[set[str], int | None]:
    definition = dataset.definition
    return set(definition.operations_of(column.name)), definition.fields[column.name].drop_at_rule


def _kind(column: Column) -> tuple[str, int]:
    return column.type, column.scale


def _reinterpreting(old: Dataset, new: Dataset, holding: set[str]) -> Iterator[str]:
    if old.time.id != new.time.id:
        yield "time field"
    if old.definition.timezone != new.definition.timezone and holding != {COLLECTED}:
        yield "time zone"
    if old.definition.keys != new.definition.keys:
        yield "keys"
    for was, now in _pairs(old, new):
        if now and _kind(was) != _kind(now) and (was == old.time or not _widens(was, now)):
            yield f"type of '{was.name}'"


def _widens(was: Column, now: Column) -> bool:
    if was.type == now.type == "decimal":
        return now.scale > was.scale
    return (was.type, now.type) in {("integer", "float"), ("integer", "decimal"), ("date", "datetime")}
