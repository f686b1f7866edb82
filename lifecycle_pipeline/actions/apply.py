"""Changing the catalog's definitions. Every interface and every use case that does so comes through `change`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lifecycle_pipeline.actions.change_rules import check_change, losses, needing_inactivity
from lifecycle_pipeline.actions.confirmation import confirm
from lifecycle_pipeline.actions.definition_file import Origin, from_mapping, read_file, to_yaml
from lifecycle_pipeline.actions.recovery import recover
from lifecycle_pipeline.model.base import Frozen
from lifecycle_pipeline.model.definitions import SINGULAR, Definitions, Kind
from lifecycle_pipeline.model.errors import suggest
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog import read_definitions, resolve, save_dataset, save_definition
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import inventory, stored_tables
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.log import log


@dataclass(frozen=True)
class Change:
    kind: Kind
    name: str
    action: str  # create, change or remove
    details: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n    ".join([f"{self.action} {SINGULAR[self.kind]} {self.name}", *self.details])


@dataclass(frozen=True)
class ChangePlan:
    definitions: Definitions
    changes: tuple[Change, ...]
    datasets: tuple[tuple[Dataset | None, Dataset], ...]  # those affected, before and after
    losses: tuple[str, ...]

    def __str__(self) -> str:
        lost = ["Stored detail that is lost for good:", *(f"    {loss}" for loss in self.losses)] if self.losses else []
        return "\n".join([*map(str, self.changes), *lost]) or "Nothing to change."

    @property
    def reshaping(self) -> set[str]:
        """The datasets on which no cycle or load may run meanwhile."""
        return {
            new.name for old, new in self.datasets if old and (needing_inactivity(old, new) or old.views != new.views)
        }


def apply(
    store: Store, definitions: str | Path | Mapping[str, Any], *, yes: bool = False, dry_run: bool = False
) -> ChangePlan:
    """Adds or changes what a YAML file, or a mapping of the same shape, defines. All else is left alone."""
    if isinstance(definitions, Mapping):
        written, origin = from_mapping(definitions, Path.cwd()), Origin()
    else:
        written, origin = read_file(Path(definitions))
    return change(store, lambda current: current.overlaid(written), origin=origin, yes=yes, dry_run=dry_run)


def export(store: Store) -> str:
    """The catalog, as YAML that `apply` reads."""
    return to_yaml(read_definitions(store))


def change(
    store: Store,
    edit: Callable[[Definitions], Definitions],
    *,
    origin: Origin | None = None,
    yes: bool = False,
    dry_run: bool = False,
) -> ChangePlan:
    """`edit` gives the whole new catalog from the current one, and may be called more than once."""
    origin = origin or Origin()
    with store.transaction(read_only=True):
        plan = _plan(store, edit, origin)
    if dry_run or not plan.changes:
        return plan
    while True:
        with ExitStack() as locks:
            locked = plan.reshaping
            for old, _ in sorted(plan.datasets, key=lambda pair: pair[1].name):
                if old and old.name in locked:
                    locks.enter_context(Lock(store, old.name, "work").exclusive("a change of its definition"))
                    recover(store, old)
            with store.transaction():
                plan = _plan(store, edit, origin)
                if not plan.reshaping <= locked:
                    continue
                if plan.losses:
                    confirm(store, str(plan), yes)
                _save(store, plan)
            for _, dataset in plan.datasets:
                if dataset.name in locked and stored_tables(store, dataset):
                    from lifecycle_pipeline.actions.tables import conform_now

                    conform_now(store, dataset.name)
            return plan


def _plan(store: Store, edit: Callable[[Definitions], Definitions], origin: Origin) -> ChangePlan:
    current = read_definitions(store)
    wanted = edit(current)
    if problems := list(wanted.problems()):
        raise origin.error(problems)
    pairs: list[tuple[Dataset | None, Dataset]] = []
    lost: list[str] = []
    for name in wanted.datasets:
        old = resolve(store, current, name) if name in current.datasets else None
        new = resolve(store, wanted, name, _renames(old, wanted, name, origin))
        if old != new:
            pairs.append((old, new))
            if old:
                held = inventory(store, old)
                check_change(old, new, held)
                lost += [f"{name}: {loss}" for loss in losses(old, new, held)]
    changes = [change for kind in SINGULAR for change in _changes(kind, current.section(kind), wanted.section(kind))]
    return ChangePlan(wanted, tuple(changes), tuple(pairs), tuple(lost))


def _renames(old: Dataset | None, wanted: Definitions, name: str, origin: Origin) -> dict[str, str]:
    """A `renamed_from` counts once, so it can stay in the file."""
    renames: dict[str, str] = {}
    stored = old.definition.fields if old else {}
    for new, field in wanted.datasets[name].fields.items():
        former = field.renamed_from
        if not stored or former is None or (new in stored and stored[new].renamed_from == former):
            continue
        if former in stored and former not in renames.values():
            renames[new] = former
        elif new not in stored:
            message = f"there is no field '{former}' to rename. {suggest(former, stored)}"
            raise origin.error([(("datasets", name, "fields", new, "renamed_from"), message)])
    return renames


def _changes(kind: Kind, current: Mapping[str, Frozen], wanted: Mapping[str, Frozen]) -> Iterator[Change]:
    for name, definition in wanted.items():
        if name not in current:
            yield Change(kind, name, "create")
        elif definition != current[name]:
            before, after = (
                each.model_dump(mode="json", exclude_defaults=True) for each in (current[name], definition)
            )
            yield Change(kind, name, "change", tuple(_differences(before, after)))
    yield from (Change(kind, name, "remove") for name in current if name not in wanted)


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
    return f"[{', '.join(map(_shown, value))}]" if isinstance(value, list) else str(value)


def _save(store: Store, plan: ChangePlan) -> None:
    for each in plan.changes:
        if each.action == "remove":
            store.execute("DELETE FROM definitions WHERE kind = ? AND name = ?", each.kind, each.name)
        elif each.kind != "datasets":
            save_definition(store, each.kind, each.name, plan.definitions.section(each.kind)[each.name])
        if each.kind != "datasets":
            log(store, None, f"Applied: {each}")
    details = {each.name: "; ".join(each.details) for each in plan.changes if each.kind == "datasets"}
    for old, new in plan.datasets:
        dataset_id = save_dataset(store, new)
        changed = details.get(new.name, "its rules or load views")
        log(store, dataset_id, f"Changed: {changed}" if old else f"Created with {len(new.columns)} fields.")
        if new.rules and not (old and old.rules and old.definition.strategy == new.definition.strategy):
            store.execute("UPDATE datasets SET assigned_at = ? WHERE id = ?", store.now(), dataset_id)
            store.execute("DELETE FROM rule_states WHERE dataset = ?", dataset_id)
            strategy = new.definition.strategy
            log(store, dataset_id, f"Assigned the strategy '{strategy}'." if strategy else "Assigned a retention.")
