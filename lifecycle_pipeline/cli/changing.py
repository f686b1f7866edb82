"""What the commands that change definitions share."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import typer

from lifecycle_pipeline.cli.terminal import asking, printable, say

if TYPE_CHECKING:
    from lifecycle_pipeline.actions.defining.apply import ChangePlan
    from lifecycle_pipeline.store.home import Store


def carry_out(store: Store, change: Callable[[bool | str], ChangePlan], yes: bool) -> None:
    plan = asking(change, yes)
    # A plan with losses has been shown by now, on standard error.
    if not (plan.losses and sys.stdout.isatty()):
        typer.echo(printable(str(replace(plan, losses=()))))
    if plan.changes:
        say(f"Applied to {store.home}.")
    for old, new in plan.datasets:
        if new.rules and not (old and old.rules):
            say(f"'{new.name}' is inactive: nothing ages until you run 'lifecycle activate {new.name}'.")
