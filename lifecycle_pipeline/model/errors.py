"""Failures that users can act on. Each says what failed, whether data changed and what to do next."""

from collections.abc import Iterable
from difflib import get_close_matches


class LifecycleError(Exception):
    def __init__(self, problem: str, advice: str = "", *, changed: str = "Nothing was changed.") -> None:
        super().__init__(problem)
        self.problem = problem
        self.advice = advice
        self.changed = changed

    def __str__(self) -> str:
        return f"{self.problem}\n{self.changed} {self.advice}".rstrip()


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


class UnconfirmedError(LifecycleError):
    """What was asked could destroy detail, and `yes` was not given. `plan` says what would happen."""

    def __init__(self, plan: str) -> None:
        super().__init__(plan, "Confirm it to go ahead.")
        self.plan = plan


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence naming the nearest valid choice, or else the choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(wrong.casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    names = list(by_folded.values())
    if not names:
        return "There are none yet."
    return f"Choose from: {', '.join(names[:20])}{', …' if len(names) > 20 else ''}."
