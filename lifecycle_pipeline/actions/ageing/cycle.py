"""One pass of a dataset's rules, first to last."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from lifecycle_pipeline.actions.ageing.tidy import tidy_locked
from lifecycle_pipeline.actions.crash_recovery import recover
from lifecycle_pipeline.model.errors import InputError, LifecycleError, RefusedError, RuleError
from lifecycle_pipeline.model.instants import parse_instant, to_text
from lifecycle_pipeline.model.plan import Step, plan_cycle
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store.catalog import load_dataset, rule_errors, set_rule_error
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import inventory
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.log import log

if TYPE_CHECKING:
    from lifecycle_pipeline.actions.summarising import Summariser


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
            f"'lifecycle plan {name} --as-of TIME' shows what a later cycle would do.",
        )
    work = Lock(store, name, "work")
    with work.exclusive("a cycle"):
        dataset = _active_dataset(store, name)
        recover(store, dataset)
        if dataset.definition.keys:
            from lifecycle_pipeline.actions.collecting.upkeep import keep_up_locked

            # A waiting correction must land before its record ages.
            keep_up_locked(store, dataset)
        cycle = _Cycle(store, dataset, now, summariser)
        for number in range(1, len(dataset.rules) + 1):
            if only is None or number in only:
                work.describe(f"a cycle, at rule {number}")
                yield cycle.run_rule(number)
        _after_cycle(store, cycle.dataset)


def _after_cycle(store: Store, dataset: Dataset) -> None:
    try:
        tidy_locked(store, dataset)
        if dataset.definition.publish:
            from lifecycle_pipeline.actions.querying.publish import publish_after_cycle

            publish_after_cycle(store, dataset)
    except LifecycleError as error:
        log(store, dataset.id, f"After the cycle: {error.problem}", "ERROR")
        error.changed = "The cycle itself is complete."
        raise


def _active_dataset(store: Store, name: str) -> Dataset:
    dataset = load_dataset(store, name)
    if not dataset.rules:
        raise RefusedError(f"'{name}' has no strategy, so there is no rule to run.", "Give it one, and activate it.")
    if not dataset.active:
        raise RefusedError(f"'{name}' is inactive, so no rule moves rows.", f"Run 'lifecycle activate {name}' first.")
    return dataset


@dataclass
class _Cycle:
    store: Store
    dataset: Dataset
    now: int
    summariser: Summariser | None
    id: int = 0  # stays 0 until a rule has work

    def run_rule(self, number: int) -> RuleRun:
        store, dataset = self.store, self.dataset
        self._stop_at_error(number)
        held = inventory(store, dataset)
        outcome = RuleRun(step := plan_cycle(dataset, held, self.now)[number - 1])
        if step.source not in held or (earliest := held[step.source].earliest) is None or earliest >= step.cutoff:
            return outcome
        self.id = self.id or store.execute(
            "INSERT INTO cycles VALUES (NULL, ?, ?, ?, ?)", dataset.id, store.now(), self.now, store.who
        )
        started = time.perf_counter()
        try:
            self._move(outcome)
        except BaseException as error:
            # Polars reports a bug of its own as a BaseException. An interrupt is not the rule's failure.
            if isinstance(error, KeyboardInterrupt | SystemExit) or "Interrupted" in type(error).__name__:
                raise
            reason = error.problem if isinstance(error, LifecycleError) else f"{type(error).__name__}: {error}"
            with store.transaction():
                set_rule_error(store, dataset, number, reason)
                log(store, dataset.id, f"Rule {number} failed: {reason}", "ERROR", number)
            done = f"It had moved {counted(outcome.rows_in, 'row')}; the rest" if outcome.rows_in else "Its rows"
            raise self._error(number, f"failed: {reason}", f"{done} stay in {step.source}.") from error
        outcome.seconds = time.perf_counter() - started
        self._record(outcome)
        return outcome

    def _stop_at_error(self, number: int) -> None:
        for failed, reason in sorted(rule_errors(self.store, self.dataset).items()):
            if failed <= number:
                raise self._error(failed, f"is in error: {reason}", "It and the rules after it moved nothing.")

    def _error(self, number: int, what: str, changed: str) -> RuleError:
        name = self.dataset.name
        advice = f"Remove the cause, then run 'lifecycle restart {name} {number}'."
        return RuleError(f"Rule {number} of '{name}' {what}", advice, changed=changed)

    def _move(self, outcome: RuleRun) -> None:
        # Polars and DuckDB load only now, so that a cycle with nothing to do is quick.
        from lifecycle_pipeline.actions.ageing.moves import Move
        from lifecycle_pipeline.actions.tables import DefinitionChangedError

        while True:
            try:
                for index, moved in enumerate(
                    Move(self.store, self.dataset, outcome.step, self.id, self.summariser).slices()
                ):
                    outcome.rows_in += moved.rows_in
                    outcome.rows_out += moved.rows_out
                    outcome.raw_rows += moved.raw_rows
                    if index:
                        self.store.notify(f"Rule {outcome.step.number}: {counted(outcome.rows_in, 'row')} so far.")
                return
            except DefinitionChangedError:
                # Only a new field can arrive during a cycle. Its values must not be left out.
                self.dataset = load_dataset(self.store, self.dataset.name)

    def _record(self, outcome: RuleRun) -> None:
        store, dataset_id, step = self.store, self.dataset.id, outcome.step
        with store.transaction():
            store.execute(
                "INSERT INTO rule_runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                *(dataset_id, self.id, step.number, store.now(), outcome.seconds, step.cutoff),
                *(outcome.rows_in, outcome.rows_out, outcome.raw_rows),
            )
            store.execute(
                "INSERT INTO rule_states VALUES (?, ?, NULL, ?) ON CONFLICT DO UPDATE SET ran_at = excluded.ran_at",
                *(dataset_id, step.number, store.now()),
            )
            log(store, dataset_id, str(outcome), rule=step.number)
