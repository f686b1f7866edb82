"""Changing the catalog's definitions. Every interface and every use case that does so comes through `change`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lifecycle_pipeline.actions.confirmation import Answer, check_confirmed, confirm
from lifecycle_pipeline.actions.defining.change_rules import (
    check_change,
    check_inactive,
    losses,
    paired_columns,
    reinterpreted,
    reshapes,
    retyped,
    series_question,
)
from lifecycle_pipeline.actions.defining.change_text import Change, changes_between, shared_changes
from lifecycle_pipeline.actions.defining.expiring import expiring_sooner
from lifecycle_pipeline.actions.defining.expressions import (
    check_identity_stays,
    rows_left_as_they_are,
    save_redefinitions,
    sql_problems,
)
from lifecycle_pipeline.actions.defining.keep_raw_changes import (
    check_kept_rows_stay,
    check_no_hold,
    export_problems,
    kept_losses,
    kept_notes,
    save_keep_raw,
)
from lifecycle_pipeline.engine.clean_up import clean_up
from lifecycle_pipeline.engine.definition_file import Origin, from_mapping, read_file, to_yaml
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.definitions import Definitions
from lifecycle_pipeline.model.errors import LifecycleError, RefusedError, suggest
from lifecycle_pipeline.model.load_view import LoadView
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.schedules import cron_rule
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.model.table_changes import destination, keeps_groups
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.definitions import resolve
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.maintenance.file_gc import remove_unlisted_files
from lifecycle_pipeline.store.maintenance.removal import remove_files, remove_undefined_datasets
from lifecycle_pipeline.store.places import Place, stocks
from lifecycle_pipeline.store.session import Changing, changing, reading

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
    notes: tuple[str, ...] = ()  # what the change leaves as it is

    def __str__(self) -> str:
        lost = ["Stored detail that is lost for good:", *(f"    {loss}" for loss in self.losses)] if self.losses else []
        return "\n".join([*map(str, self.changes), *self.notes, *lost, *self.questions]) or "Nothing to change."

    @property
    def questions(self) -> list[str]:
        asked = [series_question(old, new) for old, new in self.datasets]
        views = {name: view for old, _ in self.datasets if old for name, view in old.views.items()}
        asked += _schedule_questions(views, self.definitions.load_views)
        return list(dict.fromkeys(filter(None, asked)))

    @property
    def reshaping(self) -> dict[str, Dataset]:
        """The datasets on which no cycle or load may run meanwhile, as they were."""
        changed = [old for old, new in self.datasets if old and reshapes(old, new)]
        return {old.name: old for old in (*changed, *self.removed)}

    def confirm(self, how: Callable[..., None], store: Store, yes: Answer) -> None:
        if self.losses or self.questions:
            datasets = [*(old for old, _ in self.datasets if old), *self.removed]
            how(store, yes, str(self), datasets, "apply", self.changes, [new for _, new in self.datasets])

    @property
    def retyping(self) -> list[tuple[Dataset, Dataset]]:
        return [(old, new) for old, new in self.datasets if old and (retyped(old, new) or reinterpreted(old, new))]


def apply(
    store: Store, definitions: str | Path | Mapping[str, Any], *, yes: Answer = False, dry_run: bool = False
) -> ChangePlan:
    """Adds or changes what a YAML file, or a mapping of the same shape, defines. All else is left alone."""
    if isinstance(definitions, Mapping):
        written, origin = from_mapping(definitions, Path.cwd()), Origin()
    else:
        written, origin = read_file(Path(definitions))
    return change(store, lambda current: current.overlaid(written), origin=origin, yes=yes, dry_run=dry_run)


def export(store: Store) -> str:
    """The catalog, as YAML that `apply` reads."""
    return to_yaml(catalog.definitions.read(store))


def change(
    store: Store, edit: Edit, *, origin: Origin | None = None, yes: Answer = False, dry_run: bool = False
) -> ChangePlan:
    """`edit` gives the whole new catalog from the current one, and may be called more than once."""
    origin = origin or Origin()
    remove_undefined_datasets(store)
    while True:
        plan = _plan(store, edit, origin)
        for old, new in plan.retyping if dry_run else ():
            with reading(store, old.name):
                _retyping(store, old, new, dry_run=True)
        if dry_run or not plan.changes:
            return plan
        if done := _carry_out(store, plan, lambda: _plan(store, edit, origin), yes):
            return done


def _carry_out(store: Store, first: ChangePlan, plan_again: Callable[[], ChangePlan], yes: Answer) -> ChangePlan | None:
    """None if the catalog changed meanwhile in a way that needs other sessions or conversions."""

    def is_outdated(plan: ChangePlan) -> bool:
        return not plan.reshaping.keys() <= first.reshaping.keys() or plan.retyping != first.retyping

    with ExitStack() as stack:
        sessions = {
            name: stack.enter_context(
                changing(store, name, "a change of its definition", to_remove=old in first.removed)
            )
            for name, old in sorted(first.reshaping.items())
        }
        retypings = []
        if first.retyping:
            if is_outdated(plan := plan_again()):
                return None
            plan.confirm(check_confirmed, store, yes)
            for old, new in plan.retyping:
                stack.callback(remove_unlisted_files, store, old)
                retypings.append(_retyping(store, old, new))
        for each in retypings:
            each.drop_empty_tables(sessions[each.name])
        with store.transaction():
            if is_outdated(plan := plan_again()):
                return None
            plan.confirm(confirm, store, yes)
            for each in retypings:
                each.save()
            _save(store, plan)
        for name in sessions.keys() & {new.name for _, new in plan.datasets}:
            _follow_definition(sessions[name])
        for dataset in plan.removed:
            remove_files(sessions[dataset.name])
    return plan


def _retyping(store: Store, old: Dataset, new: Dataset, *, dry_run: bool = False) -> Retyping:
    from lifecycle_pipeline.actions.defining.retyping import Retyping

    return Retyping(store, old, new, dry_run=dry_run)


def _follow_definition(session: Changing) -> None:
    if session.dataset.definition.keep_raw:
        remove_unlisted_files(session.store, session.dataset)
    if catalog.tables.stored(session.store, session.dataset):
        session.snapshot(with_all_tables=True)
    if catalog.erasures.is_unfinished(session.store, session.dataset):
        from lifecycle_pipeline.engine.publishing import republish

        try:
            session.refresh()
            clean_up(session)
            republish(session.store, session.dataset, only_automatic=True)
        except LifecycleError as error:
            error.changed = "The definition is changed, and the next clean-up removes the field's stored values."
            raise


def _plan(store: Store, edit: Edit, origin: Origin) -> ChangePlan:
    with store.transaction(read_only=True):
        current = catalog.definitions.read(store)
        wanted = edit(current)
        renames = {name: _renames(current, wanted, name, origin) for name in wanted.datasets}
        wanted = _with_views_following(current, wanted, renames)
        if problems := list(wanted.problems()):
            raise origin.error(problems)
        if taken := wanted.datasets.keys() & catalog.datasets.undefined_names(store):
            raise RefusedError(f"A dataset '{min(taken)}' is being archived into or removed.", "Wait, or rename yours.")
        olds = {name: resolve(store, current, name) for name in current.datasets}
        pairs = [(olds.get(name), resolve(store, wanted, name, renames[name])) for name in wanted.datasets]
        pairs = [(old, new) for old, new in pairs if old != new]
        for _, new in pairs:
            if problems := [*sql_problems(new), *export_problems(store, new)]:
                raise origin.error(problems)
            if any(view.where for view in new.views.values()):
                from lifecycle_pipeline.engine.histories.view_filter import check_view_filters

                check_view_filters(new)
        removed = [old for name, old in olds.items() if name not in wanted.datasets]
        lost = [f"{new.name}: {loss}" for old, new in pairs if old for loss in _checked_losses(store, old, new)]
        lost += [f"{old.name}: {loss}" for old in removed for loss in _checked_losses(store, old, None)]
        notes = tuple(
            f"Note: in '{new.name}', {note}."
            for old, new in pairs
            if old
            for note in (*rows_left_as_they_are(store, old, new), *kept_notes(store, old, new))
        )
    changes = tuple(changes_between(current, wanted, pairs))
    return ChangePlan(wanted, changes, tuple(pairs), tuple(removed), tuple(lost), notes)


def _checked_losses(store: Store, old: Dataset, new: Dataset | None) -> Iterator[str]:
    if new is None:
        check_no_hold(old, "cannot be removed")
        check_inactive(old)
        for place, name, rows in stocks(store, old):
            yield (
                f"{name} stays"
                if place in (Place.PUBLISHED, Place.EXPORTED)
                else f"{name} is deleted, with its {counted(rows or 0, 'row')}"
            )
        yield "its definition, receipts and statistics are deleted"
        return
    check_change(old, new, held := catalog.tables.inventory(store, old))
    check_identity_stays(store, old, new)
    check_kept_rows_stay(store, old, new)
    yield from losses(old, new, held)
    yield from kept_losses(store, old, new)
    yield from expiring_sooner(store, old, new, held)
    regrouped = any(not keeps_groups(child, destination(child, new)) for child in old.children)
    if (regrouped or reinterpreted(old, new)) and catalog.commits.undoable_moves(store, old):
        first = ("to keep their rows, first run ", Action("undo", dataset=old.name))
        yield f"its last cycles can no longer be undone ({store.spelled(first)})"


def _schedule_questions(old: Mapping[str, LoadView], new: Mapping[str, LoadView]) -> Iterator[str]:
    """A file that was written before a schedule was added or edited would take it away unnoticed."""
    for name in sorted(old.keys() & new.keys()):
        kept = set(map(cron_rule, new[name].schedules))
        if gone := ", ".join(f"'{each}'" for each in old[name].schedules if cron_rule(each) not in kept):
            yield f"The load view '{name}' will no longer run at {gone}. To keep that, list it under 'schedules'."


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
            catalog.definitions.remove(store, each.kind, each.name)
        elif each.kind != "datasets":
            catalog.definitions.save(store, each.kind, each.name, plan.definitions.section(each.kind)[each.name])
        if each.kind != "datasets" or each.action == "remove":
            catalog.log.add(store, None, f"Applied: {'; '.join(line.strip() for line in str(each).splitlines())}")
    details = {each.name: "; ".join(each.details) for each in plan.changes if each.kind == "datasets"}
    for old, new in plan.datasets:
        dataset_id = catalog.definitions.save_dataset(store, new)
        if old:
            save_redefinitions(store, old, new)
            save_keep_raw(store, old, new)
        changed = "; ".join(filter(None, [details.get(new.name), *(shared_changes(old, new) if old else ())]))
        catalog.log.add(
            store, dataset_id, f"Changed: {changed}" if old else f"Created with {counted(len(new.columns), 'field')}."
        )
        if old and any(not now for _, now in paired_columns(old, new)):
            catalog.erasures.add(store, new, republish=False)
        if new.rules and not (old and old.rules and old.definition.strategy == new.definition.strategy):
            catalog.datasets.update(store, dataset_id, assigned_at=store.now())
            catalog.rule_states.clear(store, dataset_id)
            strategy = new.definition.strategy
            catalog.log.add(
                store, dataset_id, f"Assigned the strategy '{strategy}'." if strategy else "Assigned a retention."
            )
