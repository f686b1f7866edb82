"""What a cycle would move and delete. Nothing changes."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from lifecycle_pipeline.actions.ageing.forecast import TierForecast, forecast
from lifecycle_pipeline.actions.ageing.kept_preview import PlannedKeep, planned_keeps
from lifecycle_pipeline.actions.ageing.key_warnings import key_warnings
from lifecycle_pipeline.engine.sources import backlogs, sources_of
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.instants import EARLIEST, parse_instant, to_text
from lifecycle_pipeline.model.plan import Step, delete_cutoff, plan_cycle
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.segments.files import remainder
from lifecycle_pipeline.store.session import reading
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.rows import Rows


@dataclass(frozen=True)
class PlannedRule:
    step: Step
    rows: int  # counted as they were collected, whichever tier holds them now
    dropped_fields: tuple[str, ...]
    blocked: bool  # this rule, or one before it, is in error

    def __str__(self) -> str:
        step = self.step
        action = "DELETE" if step.rule.delete else "aggregate"
        into = "" if step.rule.delete else f" to {step.rule.aggregate}"
        without = f", without {', '.join(self.dropped_fields)}" if self.dropped_fields else ""
        what = f"{action} {counted(self.rows, 'row')}{into}{without}" if self.rows else "nothing is due"
        blocked = " (held up by a rule in error)" if self.blocked else ""
        return f"rule {step.number}, older than {step.rule.older_than} (before {to_text(step.cutoff)}): {what}{blocked}"


@dataclass(frozen=True)
class CyclePlan:
    dataset: str
    as_of: int
    rules: tuple[PlannedRule, ...]
    tiers: tuple[TierForecast, ...]
    warnings: tuple[str, ...]
    kept: tuple[PlannedKeep, ...] = ()

    def __str__(self) -> str:
        rules = "\n  ".join(
            [f"A cycle of '{self.dataset}' at {to_text(self.as_of)}:", *map(str, (*self.rules, *self.kept))]
        )
        return "\n".join([rules, "\n  ".join(["Now → afterwards:", *map(str, self.tiers)]), *self.warnings])


def plan(store: Store, dataset: str, *, as_of: datetime | str | None = None) -> CyclePlan:
    """What a cycle would do now, or at `as_of`, whether or not the dataset is active."""
    with reading(store, dataset) as snapshot:
        resolved = snapshot.dataset
        if not resolved.rules:
            advice = ("Give it one with ", Action("assign", dataset=dataset, strategy="STRATEGY"), ".")
            raise RefusedError(f"'{dataset}' has no strategy, so none of its rows can age.", advice)
        now = store.now() if as_of is None else parse_instant(as_of, resolved.definition.timezone)
        steps, errors = plan_cycle(resolved, snapshot.held, now), catalog.rule_states.errors(store, resolved)
        planned = []
        for step in steps:
            earlier = steps[: step.number]
            # A row reaches this rule only if it passes the cutoff of every rule on the way.
            cutoffs = [min(each.cutoff for each in earlier[tier:]) for tier in range(step.number)]
            rows = sum(_rows_before(snapshot, tier, cutoff) for tier, cutoff in enumerate(cutoffs))
            kept = {column.name for column in resolved.layout("all", resolved.definition.fields_at(step.number)).inputs}
            had = (
                resolved.columns
                if step.number == 1
                else [c.name for c in resolved.children[step.number - 2].layout.inputs]
            )
            dropped = () if step.rule.delete else tuple(name for name in had if name not in kept)
            planned.append(PlannedRule(step, rows, dropped, any(rule <= step.number for rule in errors)))
        running = [each.step for each in planned if not each.blocked]
        tiers = tuple(forecast(snapshot, running, leaving=planned[0].rows if running else 0))
        return CyclePlan(
            dataset,
            now,
            tuple(planned),
            tiers,
            (
                *(tier.warning for tier in tiers if tier.warning),
                *key_warnings(snapshot),
                *_yet_to_come(store, resolved, steps[0], now),
            ),
            tuple(planned_keeps(snapshot, steps[0].cutoff if running else EARLIEST, now)),
        )


def _rows_before(snapshot: Snapshot, tier: int, cutoff: int) -> int:
    if tier == 0:
        due = [segment for segment in snapshot.segments if segment.live_from < cutoff]
        staying = in_parallel(lambda segment: remainder(segment, snapshot.dataset.time, cutoff).live_rows, due)
        return sum(segment.live_rows for segment in due) - sum(staying)
    return snapshot.count(snapshot.dataset.children[tier - 1], Rows(end=cutoff)).raw_rows


def _yet_to_come(store: Store, dataset: Dataset, first: Step, now: int) -> Iterator[str]:
    """Once it is active, rows age as soon as they are collected, and nobody is asked again."""
    fates = [] if first.rule.delete else [f"aggregate those before {to_text(first.cutoff)}"]
    fates += [f"DELETE those before {to_text(cutoff)}"] if (cutoff := delete_cutoff(dataset, now)) > EARLIEST else []
    for source, answer in backlogs(store, dataset, sources_of(store, dataset)):
        backlog = answer.result() if answer.done() and not answer.exception() else None
        if backlog != 0:
            has = "may have rows" if backlog is None else f"has {counted(backlog, source.unit)}"
            yield (
                f"Warning: the source '{source.label}' {has} not collected yet, which these figures leave out. "
                f"Of their rows, a cycle will {', and '.join(fates)}."
            )
