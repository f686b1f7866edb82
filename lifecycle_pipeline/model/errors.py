"""Failures that users can act on. Each says what failed, whether data changed and what to do next."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from lifecycle_pipeline.model.advice import Action, Advice, Interface, spelled


class LifecycleError(Exception):
    def __init__(self, problem: str, next_steps: Advice = "", *, changed: str = "Nothing was changed.") -> None:
        super().__init__(problem)
        self.problem = problem
        self.next_steps = next_steps
        self.changed = changed

    @property
    def advice(self) -> str:
        return spelled(self.next_steps, "python").rstrip()

    def told_in(self, interface: Interface) -> str:
        return f"{self.problem}\n{self.changed} {spelled(self.next_steps, interface)}".rstrip()

    def __str__(self) -> str:
        return self.told_in("python")


class DefinitionError(LifecycleError):
    """A definition is invalid, or a change to it is not allowed."""


class InputError(LifecycleError):
    """Rows or arguments cannot be read."""


class NotFoundError(LifecycleError):
    """No store, dataset or other named thing of that name exists."""


class RefusedError(LifecycleError):
    """The request is well formed, but the dataset's state forbids it."""


class RuleError(LifecycleError):
    """A rule failed, or is in error from an earlier failure."""


class DamageError(LifecycleError):
    """Stored files do not match the ledger."""


class OutdatedError(RefusedError):
    """What the work was prepared from has changed, so it must be prepared again."""


@dataclass(frozen=True)
class Plan:
    """What an action that could destroy detail would do. Its code confirms this plan and no other, once."""

    text: str
    code: str


class UnconfirmedError(LifecycleError):
    """`plan` says what would happen. Its `code`, given as `yes`, confirms it."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.text, ("To go ahead, confirm it with ", Action(yes=plan.code), "."))
        self.plan, self.code = plan.text, plan.code


def reason_of(error: BaseException) -> str | None:
    """None for an interruption. Like those, a panic of Polars is no Exception, but it is a failure."""
    polars = sys.modules.get("polars")
    if not isinstance(error, (Exception, polars.exceptions.PanicException) if polars else Exception):
        return None
    return error.problem if isinstance(error, LifecycleError) else f"{type(error).__name__}: {error}"


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence naming the nearest valid choice, or else the choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(wrong.casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    names = list(by_folded.values())
    if not names:
        return "There are none yet."
    return f"Choose from: {', '.join(names[:20])}{', …' if len(names) > 20 else ''}."
