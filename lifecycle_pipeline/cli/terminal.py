"""Talking to the person at the terminal. Results go to standard output, all else to standard error."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from lifecycle_pipeline.model.errors import RefusedError, UnconfirmedError

if TYPE_CHECKING:
    from lifecycle_pipeline.store.home import Store

Outcome = TypeVar("Outcome")

DatasetName = Annotated[str, typer.Argument(metavar="DATASET", help="The dataset's name.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before going ahead.")]


def printable(text: str) -> str:
    """Users' data must not reach the terminal as control codes."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def say(message: object) -> None:
    typer.echo(printable(str(message)), err=True)


def open_store(*, create: bool = False) -> Store:
    from lifecycle_pipeline.store.home import Store

    return Store(create=create, notify=say, interface="command")


def asking(action: Callable[[bool | str], Outcome], yes: bool, question: str = "Go ahead?") -> Outcome:
    """Runs a use case with `yes`. If it wants its plan confirmed, shows that, asks, and runs it again with its code."""
    answer: bool | str = yes
    while True:
        try:
            return action(answer)
        except UnconfirmedError as unconfirmed:
            say("The plan has changed meanwhile, and is now:\n" * bool(answer) + unconfirmed.plan)
            answer = unconfirmed.code
        typer.echo(f"{question} [y/N] ", err=True, nl=False)
        typed = sys.stdin.readline()
        if not sys.stdin.isatty():
            say("")
        if typed.strip().lower() not in ("y", "yes"):
            raise RefusedError("This was not confirmed.", "Answer y, or add --yes.")
