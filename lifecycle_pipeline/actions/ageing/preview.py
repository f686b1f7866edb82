"""What a cycle would move and delete. Nothing changes."""

from dataclasses import dataclass
from datetime import datetime

from lifecycle_pipeline.actions.ageing.forecast import TierForecast, forecast, varied_keys
from lifecycle_pipeline.actions.snapshot import Snapshot, snapshot
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.instants import EARLIEST, parse_instant, to_text
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import ROWS
from lifecycle_pipeline.model.plan import Step, plan_cycle
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store.catalog import rule_errors
from lifecycle_pipeline.store.database import table_sql
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.segments import remainder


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

    def __str__(self) -> str:
        rules = "\n  ".join([f"A cycle of '{self.dataset}' at {to_text(self.as_of)}:", *map(str, self.rules)])
        return "\n".join([rules, "\n  ".join(["Now → afterwards:", *map(str, self.tiers)]), *self.warnings])


def plan(store: Store, dataset: str, *, as_of: datetime | str | None = None) -> CyclePlan:
    """What a cycle would do now, or at `as_of`, whether or not the dataset is active."""
    with snapshot(store, dataset) as moment:
        resolved = moment.dataset
        if not resolved.rules:
            advice = f"Give it one: lifecycle assign {dataset} STRATEGY"
            raise RefusedError(f"'{dataset}' has no strategy, so none of its rows can age.", advice)
        now = store.now() if as_of is None else parse_instant(as_of, resolved.definition.timezone)
        steps, errors = plan_cycle(resolved, moment.held, now), rule_errors(store, resolved)
        planned = []
        for step in steps:
            earlier = steps[: step.number]
            # A row reaches this rule only if it passes the cutoff of every rule on the way.
            cutoffs = [min(each.cutoff for each in earlier[tier:]) for tier in range(step.number)]
            rows = sum(_rows_before(moment, tier, cutoff) for tier, cutoff in enumerate(cutoffs))
            kept = {column.name for column in resolved.layout("all", resolved.fields_at(step.number)).inputs}
            had = (
                resolved.columns
                if step.number == 1
                else [c.name for c in resolved.children[step.number - 2].layout.inputs]
            )
            dropped = () if step.rule.delete else tuple(name for name in had if name not in kept)
            planned.append(PlannedRule(step, rows, dropped, any(rule <= step.number for rule in errors)))
        running = [each.step for each in planned if not each.blocked]
        tiers = forecast(moment, running, leaving=planned[0].rows if running else 0)
        return CyclePlan(dataset, now, tuple(planned), tuple(tiers), tuple(varied_keys(moment)))


def _rows_before(moment: Snapshot, tier: int, cutoff: int) -> int:
    if tier == 0:
        due = [segment for segment in moment.segments if segment.live_from < cutoff]
        staying = in_parallel(lambda segment: remainder(moment.folder, segment, moment.dataset.time, cutoff)[1], due)
        return sum(segment.live_rows for segment in due) - sum(staying)
    child = moment.dataset.children[tier - 1]
    if not moment.held.get(child.name, Holding()).overlaps(EARLIEST, cutoff):
        return 0
    with moment.database() as database:
        return int(
            database.row(f"SELECT sum({ROWS}) FROM {table_sql(child)} WHERE {moment.rows_between(end=cutoff)}")[0]
        )
