"""Which changes to a dataset's definition are allowed when, and what they cost its stored rows."""

from collections.abc import Iterator, Mapping

from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.field import COUNTER_OPERATIONS
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import Column, Result
from lifecycle_pipeline.model.resolved import CARRIED, COLLECTED, Dataset, shown_name
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.model.structures import PROMETHEUS
from lifecycle_pipeline.model.table_changes import destination

_WHILE_INACTIVE = ("strategy", "retention", "archived_at_grain", "weight_field", "indexes", "keys")


def reshapes(old: Dataset, new: Dataset) -> bool:
    """Whether the change touches stored rows, or what a cycle or a load does with them."""
    copies_otherwise = (old.views, old.definition.keep_raw) != (new.views, new.definition.keep_raw)
    return bool(_needing_inactivity(old, new) or retyped(old, new) or _time_changes(old, new) or copies_otherwise)


def _time_changes(old: Dataset, new: Dataset) -> list[str]:
    zones = old.definition.timezone, new.definition.timezone
    return ["time field"] * (old.time.id != new.time.id) + ["time zone"] * (zones[0] != zones[1])


def _needing_inactivity(old: Dataset, new: Dataset) -> list[str]:
    parts = [key for key in _WHILE_INACTIVE if getattr(old.definition, key) != getattr(new.definition, key)]
    if [str(rule) for rule in old.rules] != [str(rule) for rule in new.rules]:
        parts.append("the rules")
    for was, now in paired_columns(old, new):
        if now is None or now.name != was.name or _is_treated_otherwise(old, new, was.name):
            parts.append(f"the field '{was.name}'{'' if now else ' (by leaving it out)'}")
    return parts


def check_inactive(dataset: Dataset) -> None:
    if dataset.active:
        raise RefusedError(
            f"'{dataset.name}' is active.", ("Run ", Action("deactivate", dataset=dataset.name), " first.")
        )


def check_change(old: Dataset, new: Dataset, held: Mapping[str, Holding]) -> None:
    if old.active and (parts := _needing_inactivity(old, new)):
        raise RefusedError(
            f"'{old.name}' is active, and this changes {', '.join(parts)}.",
            ("Run ", Action("deactivate", dataset=old.name), " first, and activate it again afterwards."),
        )
    holding = [name for name, holds in held.items() if holds.rows]
    parts = list(dict.fromkeys(_time_changes(old, new) + reinterpreted(old, new)))
    aged = [name for name in holding if name != COLLECTED]
    for fixed, holders in ((parts, aged), (_identity_changes(old, new), holding)):
        if fixed and holders:
            raise RefusedError(
                f"The {', '.join(fixed)} of '{old.name}' cannot change while {holders[0]} holds rows.",
                "Define a new dataset instead.",
            )
    for child in old.children:
        if child.name in holding and destination(child, new) is None:
            raise RefusedError(
                f"{child.name} of '{old.name}' holds rows by {child.grain}, and no rule would have that grain or a "
                "coarser one.",
                (
                    "Keep such a rule, or archive the rows with ",
                    Action("unassign", dataset=old.name, archive=True),
                    ".",
                ),
            )


def losses(old: Dataset, new: Dataset, held: Mapping[str, Holding]) -> Iterator[str]:
    """The stored detail that the change gives up, for good."""
    if held[COLLECTED].rows:
        yield from (f"{COLLECTED} loses the column {was.name}" for was, now in paired_columns(old, new) if now is None)
        if old.active and (parts := _ageing_otherwise(old, new)):
            yield f"it is active, so its next cycle ages collected by the new {', '.join(parts)}, without asking again"
    if held.get(CARRIED, Holding()).earliest is not None and loses_carried_values(old, new):
        yield "the last values of deleted rows are forgotten, so each series starts afresh with the rows that remain"
    for table in old.tables:
        if not (rows := held.get(table.name, Holding()).rows):
            continue
        if (target := destination(table, new)) is None:
            yield f"{shown_name(table)} is removed, with its {counted(rows, 'row')}"
            continue
        if target.grain != table.grain:
            yield f"{table.name} ({counted(rows, 'row')}) goes from {table.grain} to {target.grain}, in {target.name}"
        was, now = table.layout, target.layout
        before = {(result.column.id, result.operation): _settings(result) for result in was.results}
        kept = {key for each in now.results if before.get(key := (each.column.id, each.operation)) == _settings(each)}
        if (was.weight and was.weight.id) != (now.weight and now.weight.id):
            kept = {(field, operation) for field, operation in kept if operation != "WAVG"}
        kept -= {(column.id, "DISTINCT") for column, _ in retyped(old, new)}
        lost = [key.name for key in was.keys if key.id not in now.group_ids]
        lost += [result.name for result in was.results if (result.column.id, result.operation) not in kept]
        if lost:
            yield f"{shown_name(table)} loses the column{'s' * (len(lost) > 1)} {', '.join(lost)}"


def _settings(result: Result) -> tuple[object, ...]:
    """Those that its stored states were computed with."""
    if not (rules := result.steps):
        return ()
    return rules.max_gap, rules.reset_below if result.operation in COUNTER_OPERATIONS else rules.is_linear


def series_question(old: Dataset | None, new: Dataset) -> str:
    """A key such as a tariff would make one meter two series, and count it twice. Only a person can know."""
    if new.definition.structure == PROMETHEUS and new.definition.series_keys == ["metric", "labels"]:
        return ""

    def following(dataset: Dataset) -> tuple[dict[str, str], dict[str, str]]:
        layout = dataset.layout("all")
        return {key.id: key.name for key in layout.keys}, {
            r.column.id: r.column.name for r in layout.results if r.steps
        }

    (keys, fields), (old_keys, old_fields) = following(new), following(old) if old else ({}, {})
    if not (fields and (keys or old_keys)) or (keys.keys() == old_keys.keys() and fields.keys() <= old_fields.keys()):
        return ""
    series = f"each combination of {', '.join(keys.values())}" if len(keys) > 1 else f"each {''.join(keys.values())}"
    return (
        f"'{new.name}' follows {', '.join(fields.values())} from one value to the next, "
        + (
            f"for {series} by itself. Is each an instrument of its own? "
            if keys
            else "as one series. Is it one instrument? "
        )
        + "A key that changes while the instrument stays the same, such as a tariff or a status, would count it twice: "
        "give such a field 'operations: []'."
    )


def paired_columns(old: Dataset, new: Dataset) -> list[tuple[Column, Column | None]]:
    by_id = {column.id: column for column in new.columns.values()}
    return [(column, by_id.get(column.id)) for column in old.columns.values()]


def _is_treated_otherwise(old: Dataset, new: Dataset, name: str) -> bool:
    """By the field's own keys, and not as the mere effect of another type or time field."""
    was, now = old.definition.fields[name], new.definition.fields[name]
    redeclared = was.operations != now.operations
    settings = ("drop_at_rule", "max_gap", "reset_below", "interpolate")
    return any(getattr(was, key) != getattr(now, key) for key in settings) or (
        redeclared and _has_other_operations(old, new, name)
    )


def _has_other_operations(old: Dataset, new: Dataset, name: str) -> bool:
    return set(old.definition.operations_of(name)) != set(new.definition.operations_of(name))


def _ageing_otherwise(old: Dataset, new: Dataset) -> list[str]:
    """What makes the plan that was confirmed at activation untrue."""
    if old.time.id != new.time.id:
        return ["time field"]
    return [f"operations of '{now.name}'" for _, now in retyped(old, new) if _has_other_operations(old, new, now.name)]


def _kind(column: Column) -> tuple[str, int]:
    return column.type, column.scale


def retyped(old: Dataset, new: Dataset) -> list[tuple[Column, Column]]:
    return [(was, now) for was, now in paired_columns(old, new) if now and _kind(was) != _kind(now)]


def reinterpreted(old: Dataset, new: Dataset) -> list[str]:
    """The parts of the change for which collected must be written again, and which no summary could follow."""
    narrowed = [
        was
        for was, now in retyped(old, new)
        if was == old.time or not _widens(was, now, new.definition.input.timezone or "UTC")
    ]
    parts = ["time field"] * (old.time.id != new.time.id) + ["keys"] * (_key_ids(old) != _key_ids(new))
    return parts + [f"type of '{column.name}'" for column in narrowed]


def loses_carried_values(old: Dataset, new: Dataset) -> bool:
    """Like summaries, they cannot be read again."""
    if not (old.carried and new.carried and reinterpreted(old, new)):
        return False
    return old.time.id != new.time.id or any(was in old.carried.layout.inputs for was, _ in retyped(old, new))


def _key_ids(dataset: Dataset) -> list[str]:
    return [dataset.columns[name].id for name in dataset.definition.keys]


def _identity_changes(old: Dataset, new: Dataset) -> list[str]:
    """Records that were told apart could become one."""
    if (before := _key_ids(old)) != _key_ids(new):
        return ["keys"]
    parts = [f"type of the key '{was.name}'" for was, _ in retyped(old, new) if was.id in before]
    return parts + ["time field"] * (bool(before) and old.time.id != new.time.id)


def _widens(was: Column, now: Column, input_zone: str) -> bool:
    """Whether a cast of the stored value gives what reading its cell again would."""
    if (was.type, now.type) == ("date", "datetime"):
        return input_zone == "UTC"
    if was.type == now.type == "decimal":
        return now.scale > was.scale
    return (was.type, now.type) in {("integer", "float"), ("integer", "decimal")}
