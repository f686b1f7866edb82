"""One pass of a dataset's rules, first to last."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from lifecycle_pipeline.engine.clean_up import clean_up
from lifecycle_pipeline.model.activity import Activity
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.errors import InputError, LifecycleError, RefusedError, RuleError, reason_of
from lifecycle_pipeline.model.instants import EARLIEST, parse_instant, to_text
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.plan import Step, has_expired_values, plan_cycle
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.disk import if_writable
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import Changing, changing, pausing_lock_order

if TYPE_CHECKING:
    from lifecycle_pipeline.engine.summarising import Summariser


@dataclass
class RuleRun:
    step: Step
    rows_in: int = 0  # left the source
    rows_out: int = 0  # were added to the child, or merged with rows of it
    raw_rows: int = 0  # the accepted rows that they stand for
    seconds: float = field(default=0.0, compare=False)

    def __str__(self) -> str:
        step, rows = self.step, counted(self.rows_in, "row")
        older = f"older than {step.rule.older_than} (before {to_text(step.cutoff)})"
        if not self.rows_in:
            return f"Rule {step.number} found nothing in {step.source} {older}."
        if step.rule.delete:
            raw = f", which stood for {self.raw_rows:,} collected rows" if self.raw_rows != self.rows_in else ""
            return f"Rule {step.number} deleted {rows} of {step.source} {older}{raw}."
        return (
            f"Rule {step.number} aggregated {rows} of {step.source} {older} "
            f"into {self.rows_out:,} by {step.rule.aggregate}."
        )


def run(store: Store, dataset: str, *, as_of: datetime | str | None = None) -> list[RuleRun]:
    """One cycle of an active dataset. `as_of` may lie in the past, never in the future."""
    return list(run_rules(store, dataset, as_of=as_of))


@pausing_lock_order
def run_rules(
    store: Store,
    name: str,
    *,
    as_of: datetime | str | None = None,
    only: Collection[int] | None = None,
    summariser: Summariser | None = None,
) -> Iterator[RuleRun]:
    """A cycle that reports after each rule. It ends with a RuleError at a rule that fails or is in error."""
    dataset = load_dataset(store, name)
    now = store.now() if as_of is None else parse_instant(as_of, dataset.definition.timezone)
    if now > store.now():
        raise InputError(
            f"{to_text(now)} is in the future, and rows would age early.",
            (Action("plan", dataset=name, as_of=to_text(now)), " shows what that cycle would do."),
        )
    with changing(store, name, "a cycle") as session:
        _check_active(session.dataset)
        cycle = _Cycle(session, now, summariser)
        for number in range(1, len(session.dataset.rules) + 1):
            if only is None or number in only:
                session.describe(Activity(f"a cycle, at rule {number}", rule=number))
                yield cycle.run_rule(number)
        _after_cycle(session, is_idle=not cycle.id)


def _after_cycle(session: Changing, *, is_idle: bool) -> None:
    try:
        clean_up(session, is_idle=is_idle)
        if place := session.dataset.definition.publish:
            from lifecycle_pipeline.engine.publishing import publish_unless_copied

            publish_unless_copied(session.store, session.dataset, place)
    except LifecycleError as error:
        catalog.log.add(session.store, session.dataset.id, f"After the cycle: {error.problem}", "ERROR")
        error.changed = "The cycle itself is complete."
        raise


def _check_active(dataset: Dataset) -> None:
    if not dataset.rules:
        raise RefusedError(
            f"'{dataset.name}' has no strategy, so there is no rule to run.", "Give it one, and activate it."
        )
    if not dataset.active:
        advice = ("Run ", Action("activate", dataset=dataset.name), " first.")
        raise RefusedError(f"'{dataset.name}' is inactive, so no rule moves rows.", advice)


@dataclass
class _Cycle:
    session: Changing
    now: int
    summariser: Summariser | None
    id: int = 0  # stays 0 until a rule has work

    def run_rule(self, number: int) -> RuleRun:
        store, dataset = self.session.store, self.session.dataset
        for failed, error_text in sorted(catalog.rule_states.errors(store, dataset).items()):
            if failed <= number:
                raise self._error(failed, f"is in error: {error_text}", "It and the rules after it moved nothing.")
        held = catalog.tables.inventory(store, dataset)
        outcome = RuleRun(step := plan_cycle(dataset, held, self.now)[number - 1])
        has_rows = held.get(step.source, Holding()).overlaps(EARLIEST, step.cutoff)
        if not (has_rows or (step.rule.delete and has_expired_values(dataset, held, step.cutoff))):
            return outcome
        self.id, started = self.id or catalog.cycles.begin(store, dataset, self.now), time.perf_counter()
        try:
            self.session.until_current(lambda: self._move(outcome))
        except BaseException as error:
            if outcome.rows_in:
                with if_writable():
                    self._count(outcome, started)
            if not (reason := reason_of(error)):
                raise
            with store.transaction():
                catalog.rule_states.update(store, dataset, number, error=reason)
                catalog.log.add(store, dataset.id, f"Rule {number} failed: {reason}", "ERROR", number)
            done = f"It had moved {counted(outcome.rows_in, 'row')}; the rest" if outcome.rows_in else "Its rows"
            raise self._error(number, f"failed: {reason}", f"{done} stay in {step.source}.") from error
        with store.transaction():
            self._count(outcome, started)
            catalog.rule_states.update(store, dataset, number, ran_at=store.now())
            catalog.log.add(store, dataset.id, str(outcome), rule=number, is_routine=True)
        return outcome

    def _count(self, outcome: RuleRun, started: float) -> None:
        outcome.seconds, session, step = time.perf_counter() - started, self.session, outcome.step
        figures = {name: getattr(outcome, name) for name in ("rows_in", "rows_out", "raw_rows", "seconds")}
        catalog.cycles.add_rule_run(
            session.store, session.dataset, self.id, rule=step.number, cutoff=step.cutoff, **figures
        )

    def _error(self, number: int, what: str, changed: str) -> RuleError:
        name = self.session.dataset.name
        advice = ("Remove the cause, then run ", Action("restart", dataset=name, rule=number), ".")
        return RuleError(f"Rule {number} of '{name}' {what}", advice, changed=changed)

    def _move(self, outcome: RuleRun) -> None:
        # Polars and DuckDB load only now, so that a cycle with nothing to do is quick.
        from lifecycle_pipeline.actions.ageing.moves import Move

        for index, moved in enumerate(Move(self.session, outcome.step, self.id, self.summariser).slices()):
            outcome.rows_in += moved.rows_in
            outcome.rows_out += moved.rows_out
            outcome.raw_rows += moved.raw_rows
            if index:
                self.session.store.notify(f"Rule {outcome.step.number}: {counted(outcome.rows_in, 'row')} so far.")
