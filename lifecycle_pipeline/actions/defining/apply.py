"""Changing the catalog's definitions. Every interface and every use case that does so comes through `change`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lifecycle_pipeline.actions.confirmation import confirm
from lifecycle_pipeline.actions.crash_recovery import recover
from lifecycle_pipeline.actions.defining.change_rules import (
    check_change,
    destination,
    keeps_groups,
    losses,
    reinterpreted,
    reshapes,
    retyped,
)
from lifecycle_pipeline.actions.defining.change_text import Change, changes_between
from lifecycle_pipeline.actions.defining.definition_file import Origin, from_mapping, read_file, to_yaml
from lifecycle_pipeline.actions.defining.expiring import expiring_sooner
from lifecycle_pipeline.actions.defining.leftovers import discard, sweep
from lifecycle_pipeline.actions.recovering.cycle_history import undoable_moves
from lifecycle_pipeline.model.definitions import Definitions
from lifecycle_pipeline.model.errors import DamageError, RefusedError, suggest
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store.catalog import (
    archives_of,
    read_definitions,
    resolve,
    save_dataset,
    save_definition,
    undefined_names,
)
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import inventory, stored_tables
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.log import log
from lifecycle_pipeline.store.sparing import remove_unlisted_files

if TYPE_CHECKING:
    from lifecycle_pipeline.actions.defining.retyping import Retyping

Edit = Callable[[Definitions], Definitions]


@dataclass(frozen=True)
class ChangePlan:
    definitions: Definitions
    changes: tuple[Change, ...]
    datasets: tuple[tuple[Dataset | None, Dataset], ...]  # those affected, before and after
    removed: tuple[Dataset, ...]
    losses: tuple[str, ...]

    def __str__(self) -> str:
        lost = ["Stored detail that is lost for good:", *(f"    {loss}" for loss in self.losses)] if self.losses else []
        return "\n".join([*map(str, self.changes), *lost]) or "Nothing to change."

    @property
    def reshaping(self) -> dict[str, Dataset]:
        """The datasets on which no cycle or load may run meanwhile, as they were."""
        changed = [old for old, new in self.datasets if old and reshapes(old, new)]
        return {old.name: old for old in (*changed, *self.removed)}

    @property
    def retyping(self) -> list[tuple[Dataset, Dataset]]:
        return [(old, new) for old, new in self.datasets if old and (retyped(old, new) or reinterpreted(old, new))]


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
    store: Store, edit: Edit, *, origin: Origin | None = None, yes: bool = False, dry_run: bool = False
) -> ChangePlan:
    """`edit` gives the whole new catalog from the current one, and may be called more than once."""
    origin = origin or Origin()
    sweep(store)
    while True:
        plan = _plan(store, edit, origin)
        if dry_run:
            with ExitStack() as locks:
                _retypings(store, plan, locks, dry_run=True)
        if dry_run or not plan.changes:
            return plan
        if done := _carry_out(store, plan, lambda: _plan(store, edit, origin), yes):
            return done


def _carry_out(store: Store, first: ChangePlan, plan_again: Callable[[], ChangePlan], yes: bool) -> ChangePlan | None:
    """None if the catalog changed meanwhile in a way that needs other locks or conversions."""

    def is_outdated(plan: ChangePlan) -> bool:
        return not plan.reshaping.keys() <= first.reshaping.keys() or plan.retyping != first.retyping

    with ExitStack() as locks:
        for name, old in sorted(first.reshaping.items()):
            locks.enter_context(Lock(store, name, "work").exclusive("a change of its definition"))
            _recover(store, old, is_removed=old in first.removed)
        with ExitStack() as converting:
            retypings = []
            if first.retyping:
                if is_outdated(plan := plan_again()):
                    return None
                if plan.losses and not yes:
                    confirm(store, str(plan), yes)
                retypings = _retypings(store, plan, converting)
            for each in retypings:
                each.drop_empty_tables()
            with store.transaction():
                if is_outdated(plan := plan_again()):
                    return None
                if plan.losses:
                    confirm(store, str(plan), yes)
                for each in retypings:
                    each.save()
                _save(store, plan)
        for _, dataset in plan.datasets:
            if dataset.name in first.reshaping and stored_tables(store, dataset):
                from lifecycle_pipeline.actions.tables import conform_now

                conform_now(store, dataset.name)
        for dataset in plan.removed:
            discard(store, dataset.name)
    return plan


def _recover(store: Store, dataset: Dataset, is_removed: bool) -> None:
    try:
        recover(store, dataset)
    except DamageError:
        # Damage is no reason to keep a dataset, unless an archive's fate hangs on its last commit.
        if not is_removed or set(archives_of(store, dataset.name)) & set(undefined_names(store)):
            raise


def _retypings(store: Store, plan: ChangePlan, stack: ExitStack, *, dry_run: bool = False) -> list[Retyping]:
    prepared = []
    for old, new in plan.retyping:
        from lifecycle_pipeline.actions.defining.retyping import Retyping

        if not dry_run:
            stack.callback(remove_unlisted_files, store, old)
        stack.enter_context(Lock(store, old.name, "reading" if dry_run else "writing").shared())
        prepared.append(retyping := Retyping(store, old, new, dry_run=dry_run))
        retyping.prepare()
    return prepared


def _plan(store: Store, edit: Edit, origin: Origin) -> ChangePlan:
    with store.transaction(read_only=True):
        current = read_definitions(store)
        wanted = edit(current)
        renames = {name: _renames(current, wanted, name, origin) for name in wanted.datasets}
        wanted = _with_views_following(current, wanted, renames)
        if problems := list(wanted.problems()):
            raise origin.error(problems)
        if taken := wanted.datasets.keys() & undefined_names(store):
            raise RefusedError(f"A dataset '{min(taken)}' is being archived into or removed.", "Wait, or rename yours.")
        olds = {name: resolve(store, current, name) for name in current.datasets}
        pairs = [(olds.get(name), resolve(store, wanted, name, renames[name])) for name in wanted.datasets]
        pairs = [(old, new) for old, new in pairs if old != new]
        for _, new in pairs:
            if any(view.where for view in new.views.values()):
                from lifecycle_pipeline.actions.load_views.row_filter import check_view_filters

                check_view_filters(new)
        removed = [old for name, old in olds.items() if name not in wanted.datasets]
        lost = [f"{new.name}: {loss}" for old, new in pairs if old for loss in _checked_losses(store, old, new)]
        lost += [f"{old.name}: {loss}" for old in removed for loss in _checked_losses(store, old, None)]
    return ChangePlan(wanted, tuple(changes_between(current, wanted, pairs)), tuple(pairs), tuple(removed), tuple(lost))


def _checked_losses(store: Store, old: Dataset, new: Dataset | None) -> Iterator[str]:
    held = inventory(store, old)
    if new is None:
        if old.active:
            raise RefusedError(f"'{old.name}' is active.", f"Run 'lifecycle deactivate {old.name}' first.")
        yield from (
            f"{name} is deleted, with its {counted(holds.rows, 'row')}" for name, holds in held.items() if holds.rows
        )
        yield "its definition, receipts, rejected rows and statistics are deleted"
        return
    check_change(old, new, held)
    yield from losses(old, new, held)
    yield from expiring_sooner(store, old, new, held)
    regrouped = any(not keeps_groups(child, destination(child, new)) for child in old.children)
    if (regrouped or reinterpreted(old, new)) and undoable_moves(store, old):
        yield f"its last cycles can no longer be undone (to keep their rows, first: lifecycle undo {old.name})"


def _renames(current: Definitions, wanted: Definitions, name: str, origin: Origin) -> dict[str, str]:
    """Former names by new ones. A `renamed_from` counts once, so it can stay in the file."""
    renames: dict[str, str] = {}
    stored = current.datasets[name].fields if name in current.datasets else {}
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


def _with_views_following(
    current: Definitions, wanted: Definitions, renames: Mapping[str, Mapping[str, str]]
) -> Definitions:
    """A view's choice of fields follows those that are renamed or removed, unless the change itself sets it."""
    views = {}
    for name, view in wanted.load_views.items():
        chosen = dict(view.fields)
        stored = current.load_views[name].fields if name in current.load_views else {}
        for dataset, fields in view.fields.items():
            if dataset in renames and stored.get(dataset) == fields:
                now_called = {former: new for new, former in renames[dataset].items()}
                followed = (now_called.get(field, field) for field in fields)
                chosen[dataset] = tuple(field for field in followed if field in wanted.datasets[dataset].fields)
        views[name] = view.model_copy(update={"fields": chosen})
    return wanted.model_copy(update={"load_views": views})


def _save(store: Store, plan: ChangePlan) -> None:
    for each in plan.changes:
        if each.action == "remove":
            store.execute("DELETE FROM definitions WHERE kind = ? AND name = ?", each.kind, each.name)
        elif each.kind != "datasets":
            save_definition(store, each.kind, each.name, plan.definitions.section(each.kind)[each.name])
        if each.kind != "datasets" or each.action == "remove":
            log(store, None, f"Applied: {'; '.join(line.strip() for line in str(each).splitlines())}")
    details = {each.name: "; ".join(each.details) for each in plan.changes if each.kind == "datasets"}
    for old, new in plan.datasets:
        dataset_id = save_dataset(store, new)
        changed = details.get(new.name) or "its rules or load views"
        log(store, dataset_id, f"Changed: {changed}" if old else f"Created with {counted(len(new.columns), 'field')}.")
        if new.rules and not (old and old.rules and old.definition.strategy == new.definition.strategy):
            store.execute("UPDATE datasets SET assigned_at = ? WHERE id = ?", store.now(), dataset_id)
            store.execute("DELETE FROM rule_states WHERE dataset = ?", dataset_id)
            strategy = new.definition.strategy
            log(store, dataset_id, f"Assigned the strategy '{strategy}'." if strategy else "Assigned a retention.")
