"""Changing when a load view runs."""

from collections.abc import Callable
from pathlib import Path

from lifecycle_pipeline.actions.defining.apply import change
from lifecycle_pipeline.engine.definition_file import from_mapping
from lifecycle_pipeline.model.definitions import Definitions
from lifecycle_pipeline.model.errors import InputError, NotFoundError, suggest
from lifecycle_pipeline.model.schedules import checked_schedule
from lifecycle_pipeline.store.catalog.definitions import view_named
from lifecycle_pipeline.store.home import Store


def add_schedule(store: Store, view: str, schedule: str) -> None:
    _edit(store, view, lambda schedules: [*schedules, _checked(schedule)])


def edit_schedule(store: Store, view: str, schedule: str, to: str) -> None:
    _edit(store, view, lambda schedules: _replaced(schedules, schedule, [_checked(to)]))


def remove_schedule(store: Store, view: str, schedule: str) -> None:
    _edit(store, view, lambda schedules: _replaced(schedules, schedule, []))


def _checked(schedule: str) -> str:
    try:
        return checked_schedule(schedule)
    except ValueError as error:
        raise InputError(f"{error}.") from None


def _replaced(schedules: list[str], old: str, new: list[str]) -> list[str]:
    if (old := _checked(old)) not in schedules:
        raise NotFoundError(f"The view has no schedule '{old}'.", suggest(old, schedules))
    index = schedules.index(old)
    return [*schedules[:index], *new, *schedules[index + 1 :]]


def _edit(store: Store, view: str, edit: Callable[[list[str]], list[str]]) -> None:
    def edited(current: Definitions) -> Definitions:
        written = view_named(store, view).model_dump(mode="json")
        written["schedules"] = list(dict.fromkeys(edit(written["schedules"])))
        return current.overlaid(from_mapping({"load_views": {view: written}}, Path.cwd()))

    change(store, edited, yes=True)  # whoever names a schedule needs no question about it
