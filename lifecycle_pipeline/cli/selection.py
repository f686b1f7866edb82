"""Choosing datasets by name, by tag or all at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from lifecycle_pipeline.cli.terminal import say
from lifecycle_pipeline.model.errors import InputError, LifecycleError

if TYPE_CHECKING:
    from lifecycle_pipeline.model.resolved import Dataset
    from lifecycle_pipeline.store.home import Store

SomeDataset = Annotated[str | None, typer.Argument(metavar="DATASET", help="The dataset's name.", show_default=False)]
Every = Annotated[bool, typer.Option("--all", help="Every dataset to which this applies.")]
Tagged = Annotated[str | None, typer.Option("--tag", metavar="TAG", help="The datasets with this tag.")]


def chosen(
    store: Store, dataset: str | None, every: bool, tag: str | None, applies: Callable[[Dataset], object]
) -> list[str]:
    """A dataset that is named is taken even where the command does not apply, so that its refusal says why."""
    from lifecycle_pipeline.actions.watching.status import selected

    if (dataset is not None) == (every or tag is not None):
        raise InputError("It is not clear which datasets are meant.", "Give one name, or --all, or --tag TAG.")
    if dataset is not None:
        return [dataset]
    names = [each.name for each in selected(store, tag=tag) if applies(each)]
    if not names:
        say("There is no dataset to which this applies.")
    return names


def for_each(names: list[str], action: Callable[[str], object]) -> None:
    """One dataset's failure does not stop the others, but it does set the exit code."""
    failed = []
    for name in names:
        try:
            action(name)
        except LifecycleError as error:
            if len(names) == 1:
                raise
            say(f"Error in '{name}': {error.told_in('command')}")
            failed.append(name)
    if failed:
        say(f"{len(failed)} of {len(names)} datasets failed: {', '.join(failed)}.")
        raise typer.Exit(1)
