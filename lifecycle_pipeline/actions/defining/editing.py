"""Single changes to definitions, for those who write no YAML. An argument left at None keeps what is set."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from lifecycle_pipeline.actions.confirmation import Answer
from lifecycle_pipeline.actions.defining.apply import ChangePlan, change
from lifecycle_pipeline.actions.defining.expressions import sql_naming
from lifecycle_pipeline.actions.defining.usages import known_field
from lifecycle_pipeline.engine.definition_file import from_mapping
from lifecycle_pipeline.model.definitions import Definitions, Kind
from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.home import Store

Written = dict[str, Any]


def define_tag(store: Store, name: str, *, description: str | None = None, yes: Answer = False) -> ChangePlan:
    return _edit(store, "tags", name, lambda tag, _: _set(tag, description=description), yes)


def define_rule(
    store: Store,
    name: str,
    *,
    older_than: str | None = None,
    aggregate: str | None = None,
    delete: bool | None = None,
    every: str | None = None,
    description: str | None = None,
    yes: Answer = False,
) -> ChangePlan:
    """Creates or changes a named rule, which strategies can share."""

    def edit(rule: Written, _: Definitions) -> None:
        if aggregate or delete:
            rule.update(aggregate=None, delete=None)
        _set(rule, older_than=older_than, aggregate=aggregate, delete=delete, every=every, description=description)

    return _edit(store, "rules", name, edit, yes)


def define_strategy(
    store: Store,
    name: str,
    rules: Sequence[str | Mapping[str, Any]] | None = None,
    *,
    description: str | None = None,
    yes: Answer = False,
) -> ChangePlan:
    """Each rule is a rule's name, a text such as '7 days: 1 hour' or '5 years: delete', or a mapping as in YAML."""

    def edit(strategy: Written, current: Definitions) -> None:
        written = None if rules is None else [_rule(rule, current) for rule in rules]
        _set(strategy, rules=written, description=description)

    return _edit(store, "strategies", name, edit, yes)


def _rule(rule: str | Mapping[str, Any], current: Definitions) -> str | Mapping[str, Any]:
    if not isinstance(rule, str) or rule in current.rules or ":" not in rule:
        return rule
    age, _, action = map(str.strip, rule.partition(":"))
    return {"older_than": age} | ({"delete": True} if action.lower() == "delete" else {"aggregate": action})


def assign(
    store: Store,
    dataset: str,
    strategy: str,
    *,
    time_field: str | None = None,
    timezone: str | None = None,
    operations: Mapping[str, Sequence[str]] | None = None,
    fields: Sequence[str] | None = None,
    indexes: Sequence[str] | None = None,
    tags: Sequence[str] | None = None,
    yes: Answer = False,
) -> ChangePlan:
    """Gives a dataset a strategy, and leaves it inactive. `fields` are those that the first rule keeps."""

    def edit(written: Written, resolved: Dataset, current: Definitions) -> None:
        written["retention"] = None
        _set(written, strategy=strategy, time_field=time_field, timezone=timezone, indexes=indexes, tags=tags)
        for name, wanted in (operations or {}).items():
            written["fields"][known_field(resolved, name)]["operations"] = wanted
        count = len(current.strategies[strategy].rules) if strategy in current.strategies else 0
        for name, field in written["fields"].items():
            if field.get("drop_at_rule", 0) > count or name == written["time_field"]:
                field.pop("drop_at_rule", None)
        if fields is not None:
            _keep(written, resolved, 1, fields)

    return _edit_dataset(store, dataset, edit, yes)


def set_rule_fields(
    store: Store, dataset: str, rule: int | str, fields: Sequence[str], *, yes: Answer = False
) -> ChangePlan:
    """The rule keeps these and the time field. The others are dropped from it and from all later rules."""

    def edit(written: Written, resolved: Dataset, _: Definitions) -> None:
        _keep(written, resolved, _aggregating(resolved, rule), fields)

    return _edit_dataset(store, dataset, edit, yes)


def reset_rule_fields(store: Store, dataset: str, rule: int | str | None = None, *, yes: Answer = False) -> ChangePlan:
    """The rule keeps all that reaches it. Without a rule, every rule keeps every field."""

    def edit(written: Written, resolved: Dataset, _: Definitions) -> None:
        number = None if rule is None else _aggregating(resolved, rule)
        for field in written["fields"].values():
            if number in (None, field.get("drop_at_rule")):
                field.pop("drop_at_rule", None)

    return _edit_dataset(store, dataset, edit, yes)


def _aggregating(dataset: Dataset, rule: int | str) -> int:
    number = dataset.rule_number(rule)
    if dataset.rules[number - 1].delete:
        raise InputError(f"Rule {number} of '{dataset.name}' deletes, so it has no fields.", "Name an earlier rule.")
    return number


def _keep(written: Written, dataset: Dataset, number: int, fields: Iterable[str]) -> None:
    kept = {known_field(dataset, name) for name in fields} | {written["time_field"]}
    for name, field in written["fields"].items():
        dropped_at = field.get("drop_at_rule")
        if name not in kept:
            field["drop_at_rule"] = min(dropped_at or number, number)
        elif dropped_at == number:
            del field["drop_at_rule"]
        elif dropped_at and dropped_at < number:
            problem = f"'{name}' is dropped at rule {dropped_at}, so it never reaches rule {number}."
            raise RefusedError(problem, f"Keep it at rule {dropped_at} first.")


def set_indexes(store: Store, dataset: str, fields: Sequence[str] | None, *, yes: Answer = False) -> ChangePlan:
    """Here None stands for the default, all text fields. They are built at the next activation."""
    return _edit_dataset(store, dataset, lambda written, *_: written.update(indexes=fields), yes)


def set_tags(store: Store, dataset: str, tags: Sequence[str], *, yes: Answer = False) -> ChangePlan:
    return _edit_dataset(store, dataset, lambda written, *_: written.update(tags=list(dict.fromkeys(tags))), yes)


def rename_field(store: Store, dataset: str, field: str, to: str, *, yes: Answer = False) -> ChangePlan:
    """Stored rows keep their values, and files are still read from the column that they have."""

    def edit(written: Written, resolved: Dataset, _: Definitions) -> None:
        _check_is_own(resolved, field)
        if to in resolved.columns:
            raise RefusedError(f"'{dataset}' has a field '{to}' already.", "Choose another name.")
        for (*path, key), text in sql_naming(resolved, field, to).items():
            reduce(getitem, path, written)[key] = text
        moved = {"from": field} | written["fields"][field] | {"renamed_from": field}
        if moved["from"] == to or "expression" in moved:
            del moved["from"]
        written["fields"] = dict(
            (to, moved) if name == field else (name, each) for name, each in written["fields"].items()
        )
        for key in {"time_field", "weight_field"} & written.keys():
            written[key] = to if written[key] == field else written[key]
        for key in {"indexes", "keys"} & written.keys():
            written[key] = [to if name == field else name for name in written[key]]

    return _edit_dataset(store, dataset, edit, yes)


def remove_field(store: Store, dataset: str, field: str, *, yes: Answer = False) -> ChangePlan:
    """Its values go from every tier. Files that still have its column stay acceptable."""

    def edit(written: Written, resolved: Dataset, _: Definitions) -> None:
        _check_is_own(resolved, field)
        definition = resolved.definition
        if field in (definition.time_field, definition.weight_field, *definition.keys):
            problem = f"'{field}' is the time field, the weight field or one of the keys of '{dataset}'."
            raise RefusedError(problem, "Change that first.")
        for place in sql_naming(resolved, field):
            raise RefusedError(f"'{field}' is named in {'.'.join(place)} of '{dataset}'.", "Change that first.")
        column = written["fields"].pop(field).get("from", field)
        columns = [column] if isinstance(column, str) else column
        written.setdefault("input", {})["skip"] = list(dict.fromkeys([*definition.input.skip, *columns]))
        if "indexes" in written:
            written["indexes"] = [name for name in written["indexes"] if name != field]

    return _edit_dataset(store, dataset, edit, yes)


def _check_is_own(dataset: Dataset, field: str) -> None:
    from lifecycle_pipeline.model.structures import structure_named

    structure = dataset.definition.structure
    if known_field(dataset, field) in (structure_named(structure).fields if structure else ()):
        raise RefusedError(f"'{field}' belongs to the built-in structure {structure}.", "Drop it at rule 1 instead.")


def _set(written: Written, **given: Any) -> None:
    written.update({key: value for key, value in given.items() if value is not None})


def _edit_dataset(
    store: Store, name: str, edit: Callable[[Written, Dataset, Definitions], None], yes: Answer
) -> ChangePlan:
    return _edit(
        store, "datasets", name, lambda written, current: edit(written, load_dataset(store, name), current), yes
    )


def _edit(store: Store, kind: Kind, name: str, edit: Callable[[Written, Definitions], None], yes: Answer) -> ChangePlan:
    """Edits the definition as it would be written in a file, so that it passes the same checks."""
    if not name.strip() or not name.isprintable():
        raise InputError(f"{name!r} is not a name.", "Give one that is not blank and holds no control character.")

    def edited(current: Definitions) -> Definitions:
        stored = current.section(kind).get(name)
        written = stored.model_dump(mode="json", exclude_defaults=True) if stored else {}
        edit(written, current)
        return current.overlaid(from_mapping({kind: {name: written}}, Path.cwd()))

    return change(store, edited, yes=yes)
