"""The state of datasets and what they hold, from the catalog alone."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from lifecycle_pipeline.actions.recovery import recover
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.plan import plan_cycle
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset, child_name
from lifecycle_pipeline.model.strategy import Rule
from lifecycle_pipeline.store.catalog import dataset_names, load_dataset, rule_errors
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import accepted_rows, deleted_rows, inventory
from lifecycle_pipeline.store.locks import Lock

State = Literal["error", "archiving", "running", "ready", "inactive", "orphan"]
WORST_FIRST: tuple[State, ...] = get_args(State)


@dataclass(frozen=True)
class TierStatus:
    name: str
    held: Holding
    rule: Rule | None = None
    state: State | None = None
    error: str | None = None


@dataclass(frozen=True)
class DatasetStatus:
    dataset: Dataset
    state: State
    accepted: int
    deleted: int
    tiers: tuple[TierStatus, ...]

    @property
    def rows(self) -> int:
        return sum(tier.held.rows for tier in self.tiers)

    @property
    def bytes(self) -> int:
        return sum(tier.held.bytes for tier in self.tiers)


def status(store: Store, dataset: str | None = None) -> list[DatasetStatus]:
    """One dataset or all, worst state first."""
    found = [status_of(store, name) for name in (dataset_names(store) if dataset is None else [dataset])]
    return sorted(found, key=lambda each: WORST_FIRST.index(each.state))


def status_of(store: Store, name: str) -> DatasetStatus:
    dataset = load_dataset(store, name)
    recover(store, dataset, wait=False)
    with store.transaction(read_only=True):
        held, errors = inventory(store, dataset), rule_errors(store, dataset)
        accepted, deleted = accepted_rows(store, dataset), deleted_rows(store, dataset)
    running = re.match(r"a cycle, at rule (\d)", Lock(store, name, "work").activity() or "")
    tiers = [TierStatus(COLLECTED, held[COLLECTED])]
    for number, rule in enumerate(dataset.rules, start=1):
        state: State = "ready" if dataset.active else "inactive"
        state = "error" if number in errors else "running" if running and int(running[1]) == number else state
        tiers.append(
            TierStatus(child_name(number), held.get(child_name(number), Holding()), rule, state, errors.get(number))
        )
    if not dataset.rules:
        tiers += [TierStatus(child.name, held.get(child.name, Holding())) for child in dataset.children]
    states: list[State] = [tier.state for tier in tiers if tier.state]
    return DatasetStatus(dataset, min(states, key=WORST_FIRST.index, default="orphan"), accepted, deleted, tuple(tiers))


def due_rules(store: Store, dataset: Dataset) -> list[int]:
    """The rules that an automatic cycle should run now: rows have passed their cutoff, and `every` allows it."""
    if not dataset.active:
        return []
    now, held, errors = store.now(), inventory(store, dataset), rule_errors(store, dataset)
    ran_at = dict(map(tuple, store.rows("SELECT rule, ran_at FROM rule_states WHERE dataset = ?", dataset.id)))
    due: list[int] = []
    for step in plan_cycle(dataset, held, now):
        if step.number in errors:
            break
        has_rows = held.get(step.source, Holding()).overlaps(EARLIEST, step.cutoff)
        since = now - (ran_at.get(step.number) or EARLIEST)
        # A negative wait means that the clock was set back, which must not stop the rule.
        rested = not 0 <= since < step.rule.every.length
        if rested and (has_rows or (step.due and step.number - 1 in due)):
            due.append(step.number)
    return due
