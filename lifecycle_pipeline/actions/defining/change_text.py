"""A change of definitions in words: the keys that differ, and the columns and users that it reaches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lifecycle_pipeline.actions.defining.usages import definition_usages
from lifecycle_pipeline.model.base import Frozen
from lifecycle_pipeline.model.definitions import SINGULAR, Definitions, Kind
from lifecycle_pipeline.model.field import GROUPBY
from lifecycle_pipeline.model.layout import Layout
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset

# Columns' names by field id and operation, which outlast a renaming.
Columns = Mapping[tuple[str, str], str]


@dataclass(frozen=True)
class Change:
    kind: Kind
    name: str
    action: str  # create, change or remove
    details: tuple[str, ...] = ()
    effects: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n    ".join([f"{self.action} {SINGULAR[self.kind]} {self.name}", *self.details, *self.effects])


def changes_between(
    current: Definitions, wanted: Definitions, datasets: Sequence[tuple[Dataset | None, Dataset]]
) -> Iterator[Change]:
    effects = {new.name: tuple(_column_changes(old, new)) for old, new in datasets if old}
    for kind in SINGULAR:
        stored, section = current.section(kind), wanted.section(kind)
        for name, definition in section.items():
            reached = effects.get(name, ()) if kind == "datasets" else ()
            if name not in stored:
                yield Change(kind, name, "create")
            elif definition != stored[name] or reached:
                before, after = (
                    each.model_dump(mode="json", exclude_defaults=True) for each in (stored[name], definition)
                )
                yield Change(
                    kind, name, "change", tuple(_differences(before, after)), reached + _users(wanted, kind, name)
                )
        yield from (Change(kind, name, "remove") for name in stored if name not in section)


def shared_changes(old: Dataset, new: Dataset) -> Iterator[str]:
    """What changes for a dataset through its rules and load views, which are defined apart from it."""

    def shared(dataset: Dataset) -> dict[str, Any]:
        parts: dict[str, Frozen] = {f"rule {number}": rule for number, rule in enumerate(dataset.rules, start=1)}
        parts |= {f"load view {name}": view for name, view in dataset.views.items()}
        return {name: each.model_dump(mode="json", exclude_defaults=True) for name, each in parts.items()}

    return _differences(shared(old), shared(new))


def _users(definitions: Definitions, kind: Kind, name: str) -> tuple[str, ...]:
    users = [each.user for each in definition_usages(definitions) if (each.kind, each.name) == (SINGULAR[kind], name)]
    return (f"used by {', '.join(dict.fromkeys(users))}",) if users else ()


def _differences(before: Any, after: Any, path: str = "") -> Iterator[str]:
    if path == "rules" and len(before) == len(after):
        before, after = dict(enumerate(before, start=1)), dict(enumerate(after, start=1))
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _differences(before.get(key), after.get(key), f"{path}.{key}".removeprefix("."))
    elif before is None:
        yield f"+ {path}: {_shown(after)}"
    elif after is None:
        yield f"- {path}: {_shown(before)}"
    elif before != after:
        yield f"~ {path}: {_shown(before)} → {_shown(after)}"


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_shown(each)}" for key, each in value.items()) + "}"
    if isinstance(value, bool):
        return str(value).lower()
    return f"[{', '.join(map(_shown, value))}]" if isinstance(value, list) else str(value)


def _column_changes(old: Dataset, new: Dataset) -> Iterator[str]:
    before, after = _columns_by_place(old), _columns_by_place(new)
    types = {column.id: (column.type, column.scale) for column in old.columns.values()}
    retyped = {c.id: c.type for c in new.columns.values() if types.get(c.id) not in (None, (c.type, c.scale))}
    for place in before | after:
        was, now = before.get(place, {}), after.get(place, {})
        parts = {
            "loses": [name for key, name in was.items() if key not in now],
            "gains": [name for key, name in now.items() if key not in was],
            "renames": [f"{was[key]} to {name}" for key, name in now.items() if was.get(key, name) != name],
            "converts": [name for key, name in now.items() if key in was and key[0] in retyped],
        }
        if said := [f"{verb} {', '.join(names)}" for verb, names in parts.items() if names]:
            yield f"{place} {'; '.join(said)}"


def _columns_by_place(dataset: Dataset) -> dict[str, Columns]:
    places: dict[str, Columns] = {COLLECTED: {(column.id, ""): name for name, column in dataset.columns.items()}}
    places |= {child.name: _columns(child.layout) for child in dataset.children}
    for view, scopes in dataset.histories.items():
        places |= {f"history_{view}": _columns(table.layout) for table in scopes.values()}
    if target := dataset.definition.publish:
        places[f"the copy published to {target}"] = _columns(dataset.layout("all"))
    return places


def _columns(layout: Layout) -> Columns:
    keys = {(key.id, GROUPBY): key.name for key in (layout.time, *layout.keys)}
    return keys | {(result.column.id, result.operation): result.name for result in layout.results}
