"""Removing rows for good, from every place where the store keeps them."""

from dataclasses import dataclass
from datetime import date, datetime

from lifecycle_pipeline.actions.confirmation import Answer, confirm
from lifecycle_pipeline.engine.clean_up import finish_erasure
from lifecycle_pipeline.engine.erasing.erasure import Erasure
from lifecycle_pipeline.engine.erasing.selection import Selection, erasable_fields
from lifecycle_pipeline.engine.keeping.exports import remove_withdrawn
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.calendar import Calendar
from lifecycle_pipeline.model.errors import InputError, NotFoundError, RefusedError
from lifecycle_pipeline.model.instants import parse_range
from lifecycle_pipeline.model.periods import Grain
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.maintenance.removal import remove_undefined_datasets
from lifecycle_pipeline.store.session import changing
from lifecycle_pipeline.store.tables.row_filter import RowFilter


@dataclass(frozen=True)
class Erased:
    rows: int  # accepted rows that now count as deleted
    places: dict[str, int]  # the stored rows that each place gives up
    unreached: tuple[str, ...]
    joined: tuple[str, ...] = ()  # the results that are made of steps

    @property
    def is_nothing(self) -> bool:
        return not self.rows and not self.places

    def plan(self, dataset: str) -> str:
        if self.is_nothing:
            return self._told(f"No row of '{dataset}' matches, so there is nothing to erase.")
        places = [f"    {place}: {counted(rows, 'row')}" for place, rows in self.places.items()]
        steps = f"Steps then join the rows that remain, so {', '.join(self.joined)} can change before and after these."
        erasing = f"Erase {counted(self.rows, 'accepted row')} from '{dataset}', for good."
        return self._told(erasing, *places, *[steps] * bool(self.joined))

    def __str__(self) -> str:
        if self.is_nothing:
            return self._told("No row matches, so nothing was erased.")
        return self._told(f"Erased {counted(self.rows, 'accepted row')}, for good.")

    def _told(self, *lines: str) -> str:
        beyond = ["Out of its reach:", *(f"    {each}" for each in self.unreached)] if self.unreached else []
        return "\n".join([*lines, *beyond])


def erase(
    store: Store,
    dataset: str,
    *,
    where: str | None = None,
    start: datetime | date | str | None = None,
    end: datetime | date | str | None = None,
    yes: Answer = False,
    must_match: bool = False,
) -> Erased:
    """Removes the rows that pass `where` from `start` up to `end`. They count as deleted.

    `where` is SQL over keys, and over fields that only raw rows have. With `must_match`, finding no row is an error.
    """
    if where is None and start is None and end is None:
        raise InputError(
            "Nothing says which rows to erase.", ("Give ", Action(where="CONDITION"), ", a range, or both.")
        )
    is_confirmed = False

    def attempt() -> Erased:
        nonlocal is_confirmed
        snapshot = session.snapshot(with_all_tables=True)
        resolved, span = snapshot.dataset, _range(snapshot.dataset, start, end)
        row_filter = None if where is None else RowFilter(resolved, where, erasable_fields(resolved))
        erasure = Erasure(Selection(snapshot, *span, row_filter), where or "")
        joined = tuple(result.name for result in resolved.layout("all").step_results)
        erased = Erased(erasure.rows, dict(sorted((+erasure.places).items())), tuple(erasure.unreached), joined)
        if must_match and erased.is_nothing and not catalog.erasures.is_unfinished(store, resolved):
            raise NotFoundError(erased.plan(dataset), "Check the condition and the range.")
        if not is_confirmed:
            confirm(store, yes, erased.plan(dataset), [resolved], "erase", where, span)
            is_confirmed = True
        erasure.carry_out(session)
        return erased

    # An archiving that was killed has left a hidden copy of the rows.
    remove_undefined_datasets(store)
    with changing(store, dataset, "an erasure") as session:
        erased = session.until_current(attempt)
        # The filter holds the very text that is to be forgotten, so it is not logged.
        catalog.log.add(store, session.dataset.id, f"Erased {counted(erased.rows, 'row')}.")
        if problems := remove_withdrawn(store, session.dataset) + finish_erasure(session):
            changed = "The rows are erased from the store, but not from that copy."
            raise RefusedError("\n".join(problems), "Remove the cause, then erase again.", changed=changed)
    return erased


def _range(dataset: Dataset, start: date | str | None, end: date | str | None) -> tuple[int, int]:
    first, last = parse_range(start, end, dataset.definition.timezone)
    if dataset.time.type != "date":
        return first, last
    days = Calendar(Grain(1, "day"), "UTC")
    return days.ceiling(first), days.ceiling(last)
