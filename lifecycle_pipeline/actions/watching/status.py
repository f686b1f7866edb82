"""The state of datasets and what they hold, from the catalog alone."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal, get_args

from lifecycle_pipeline.model.activity import Activity
from lifecycle_pipeline.model.errors import LifecycleError, NotFoundError, suggest
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.keep_raw import KeepRaw, kept_name
from lifecycle_pipeline.model.periods import DAY, MINUTE
from lifecycle_pipeline.model.plan import plan_cycle
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset, child_name
from lifecycle_pipeline.model.strategy import Rule
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.definitions import load_dataset, load_datasets
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import activity_of, replay_pending_commit

State = Literal["error", "archiving", "running", "ready", "inactive", "orphan"]
WORST_FIRST: tuple[State, ...] = get_args(State)


@dataclass(frozen=True)
class TierStatus:
    name: str
    held: Holding
    rule: Rule | None = None
    state: State | None = None
    error: str | None = None
    ran_at: int | None = None  # when the rule last moved rows


@dataclass(frozen=True)
class KeptStatus:
    name: str  # kept_NAME
    entry: KeepRaw
    held: Holding  # in the store, or where they were exported to


@dataclass(frozen=True)
class DatasetStatus:
    dataset: Dataset
    state: State
    accepted: int
    deleted: int
    tiers: tuple[TierStatus, ...]
    author: str
    assigned_at: int | None
    at: int
    kept: tuple[KeptStatus, ...] = ()

    @property
    def rows(self) -> int:
        return sum(tier.held.rows for tier in self.tiers)

    @property
    def bytes(self) -> int:
        return sum(tier.held.bytes for tier in self.tiers) + sum(each.held.bytes for each in self.kept)

    @property
    def held(self) -> dict[str, Holding]:
        return {tier.name: tier.held for tier in self.tiers}

    @property
    def category(self) -> str:
        definition = self.dataset.definition
        if definition.structure:
            return f"built-in: {definition.structure}"
        return "archive" if definition.archived_at_grain else "custom"

    @property
    def tags(self) -> tuple[str, ...]:
        return self.dataset.definition.tags

    @property
    def api_path(self) -> str:
        return f"/datasets/{self.dataset.name}/query"

    @property
    def collected_by(self) -> tuple[str, ...]:
        sources = (
            f"{source['kind']} source" + "".join(f", {key} {value}" for key, value in source.items() if key != "kind")
            for source in self.dataset.definition.sources
        )
        return tuple(sources) or ("files that are named, and posts",)

    @cached_property
    def next_cycle(self) -> int | None:
        """When an automatic cycle will next find work in the rows held now. `at` itself if it is due."""
        soonest = LATEST
        for number, (source, tier) in enumerate(pairwise(self.tiers), start=1):
            if not self.dataset.active or tier.error or not tier.rule:
                break
            if source.held.earliest is not None:
                rested = max(self.at, rested_at(tier.rule, tier.ran_at, self.at))
                up_to_it = replace(self.dataset, rules=self.dataset.rules[:number])
                soonest = _passes_cutoff(up_to_it, source.held.earliest, rested, soonest)
        return None if soonest == LATEST else soonest


def status(store: Store, dataset: str | None = None, *, tag: str | None = None) -> list[DatasetStatus]:
    """One dataset, those with a tag, or all; worst state first."""
    for name in catalog.datasets.with_pending_commit(store, dataset):
        try:
            replay_pending_commit(store, name)
        except LifecycleError as error:
            store.notify(f"'{name}' is shown as of its last finished change. {error.problem}")
    with store.transaction(read_only=True):
        found = [_status(store, each) for each in selected(store, dataset, tag)]
    return sorted(found, key=lambda each: WORST_FIRST.index(each.state))


def status_of(store: Store, name: str) -> DatasetStatus:
    return status(store, name)[0]


def selected(store: Store, dataset: str | None = None, tag: str | None = None) -> list[Dataset]:
    """The named dataset or all, narrowed to those with the tag."""
    found = load_datasets(store) if dataset is None else [load_dataset(store, dataset)]
    if tag is None:
        return found
    if tagged := [each for each in found if tag in each.definition.tags]:
        return tagged
    tags = sorted({name for each in found for name in each.definition.tags})
    problem = f"'{dataset}' has no tag '{tag}'." if dataset else f"No dataset has the tag '{tag}'."
    raise NotFoundError(problem, suggest(tag, tags))


def _status(store: Store, dataset: Dataset) -> DatasetStatus:
    held, errors, ran_at = (
        catalog.tables.inventory(store, dataset),
        catalog.rule_states.errors(store, dataset),
        catalog.rule_states.last_runs(store, dataset),
    )
    activity = activity_of(store, dataset.name) or Activity("nothing")
    tiers = [TierStatus(COLLECTED, held[COLLECTED])]
    for number, rule in enumerate(dataset.rules, start=1):
        state: State = "archiving" if activity.is_archiving else "ready" if dataset.active else "inactive"
        state = "error" if number in errors else "running" if activity.rule == number else state
        name = child_name(number)
        tiers.append(TierStatus(name, held.get(name, Holding()), rule, state, errors.get(number), ran_at.get(number)))
    if not dataset.rules:
        tiers += [TierStatus(child.name, held.get(child.name, Holding())) for child in dataset.children]
    states: list[State] = [tier.state for tier in tiers if tier.state]
    counters = catalog.datasets.state(store, dataset)
    return DatasetStatus(
        dataset=dataset,
        state=min(states, key=WORST_FIRST.index, default="orphan"),
        accepted=counters.accepted,
        deleted=catalog.deletions.total(store, dataset),
        tiers=tuple(tiers),
        author=counters.author,
        assigned_at=counters.assigned_at if dataset.rules else None,
        at=store.now(),
        kept=tuple(
            KeptStatus(kept_name(name), dataset.definition.keep_raw[name], own)
            for name, own in catalog.kept_files.by_entry(store, dataset).items()
        ),
    )


def due_rules(store: Store, dataset: Dataset) -> list[int]:
    """The rules that an automatic cycle should run now: rows have passed their cutoff, and `every` allows it."""
    if not dataset.active:
        return []
    now, held, errors = (
        store.now(),
        catalog.tables.inventory(store, dataset),
        catalog.rule_states.errors(store, dataset),
    )
    ran_at = catalog.rule_states.last_runs(store, dataset)
    due: list[int] = []
    for step in plan_cycle(dataset, held, now):
        if step.number in errors:
            break
        has_rows = held.get(step.source, Holding()).overlaps(EARLIEST, step.cutoff)
        rested = rested_at(step.rule, ran_at.get(step.number), now) <= now
        if rested and (has_rows or (step.due and step.number - 1 in due)):
            due.append(step.number)
    return due


def rested_at(rule: Rule, ran_at: int | None, now: int) -> int:
    """From when `every` lets the rule run again. A clock that was set back must not stop it."""
    return EARLIEST if ran_at is None or ran_at > now else ran_at + rule.every.length


def _passes_cutoff(dataset: Dataset, row: int, not_before: int, at_latest: int) -> int:
    """When the last rule's cutoff passes the row. It searches the plan by the minute, as calendars have no inverse."""

    def has_passed(now: int) -> bool:
        return plan_cycle(dataset, {}, now)[-1].cutoff > row

    if has_passed(not_before):
        return min(not_before, at_latest)
    aged = row + dataset.rules[-1].older_than.length
    bucket = max((rule.aggregate.length for rule in dataset.rules if rule.aggregate), default=0)
    # Months and local days differ from their mean length by less than this.
    slack = 7 * DAY
    first = max(not_before, aged - slack) // MINUTE * MINUTE
    if first >= at_latest or (at_latest < LATEST and not has_passed(at_latest)):
        return at_latest
    minutes = range(first, min(aged + bucket + slack, at_latest), MINUTE)
    return min(first + MINUTE * bisect_left(minutes, True, key=has_passed), at_latest)
