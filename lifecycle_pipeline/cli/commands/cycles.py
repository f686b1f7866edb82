"""plan, activate, deactivate, restart and run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lifecycle_pipeline.cli.printing import Format, FormatOption, print_records
from lifecycle_pipeline.cli.selection import Every, SomeDataset, Tagged, chosen, for_each
from lifecycle_pipeline.cli.terminal import DatasetName, Yes, asking, open_store, printable, say

if TYPE_CHECKING:
    from lifecycle_pipeline.actions.ageing.preview import CyclePlan

app = typer.Typer()
_PANEL = "Age"
_PLANNED = (
    *("dataset", "rule", "action", "cutoff", "rows"),
    *("rows_after", "bytes_after", "source_rows_after", "source_bytes_after"),
)

AsOf = Annotated[
    str | None, typer.Option(metavar="TIME", help="Take this as the present. Without an offset: the dataset's zone.")
]


@app.command(rich_help_panel=_PANEL)
def plan(
    dataset: SomeDataset = None,
    every: Every = False,
    tag: Tagged = None,
    as_of: AsOf = None,
    output: FormatOption = Format.table,
) -> None:
    """Show what a cycle would move and delete, and what each tier would then hold. Changes nothing.

    Example: lifecycle plan weather --as-of 2030-01-01
    """
    from lifecycle_pipeline.actions.ageing.preview import plan

    store, records = open_store(), list[dict[str, Any]]()

    def show(name: str) -> None:
        planned = plan(store, name, as_of=as_of)
        if output == Format.table:
            typer.echo(printable(str(planned)))
            return
        records.extend(_records(planned))
        for warning in planned.warnings:
            say(warning)

    for_each(chosen(store, dataset, every, tag, lambda each: each.rules), show)
    if output != Format.table:
        print_records(records, _PLANNED, output)


def _records(planned: CyclePlan) -> Iterator[dict[str, Any]]:
    """One for each rule. The forecast is of its child, and of the tier that it takes from."""
    from lifecycle_pipeline.model.instants import to_datetime

    after = {tier.name: (tier.rows_after, tier.bytes_after) for tier in planned.tiers}
    for each in planned.rules:
        step = each.step
        action = "delete" if step.rule.delete else f"aggregate to {step.rule.aggregate}"
        values = (planned.dataset, step.number, action, to_datetime(step.cutoff), each.rows)
        yield dict(zip(_PLANNED, (*values, *after.get(step.child, (0, 0)), *after[step.source]), strict=True))


@app.command(rich_help_panel=_PANEL)
def activate(dataset: SomeDataset = None, every: Every = False, tag: Tagged = None, yes: Yes = False) -> None:
    """Show what the first cycle will aggregate and delete, ask, and let cycles run.

    Example: lifecycle activate weather
    """
    from lifecycle_pipeline.actions.ageing.activation import activate

    store = open_store()

    def switch_on(name: str) -> None:
        if asking(lambda yes: activate(store, name, yes=yes), yes, f"Activate '{name}'?"):
            say(f"'{name}' is active. 'lifecycle up' runs its cycles when they are due, 'lifecycle run {name}' now.")
        else:
            say(f"'{name}' is active already.")

    for_each(chosen(store, dataset, every, tag, lambda each: each.rules and not each.active), switch_on)


@app.command(rich_help_panel=_PANEL)
def deactivate(dataset: SomeDataset = None, every: Every = False, tag: Tagged = None) -> None:
    """Start no more cycles. A running one finishes, and collecting goes on.

    Example: lifecycle deactivate --tag climate
    """
    from lifecycle_pipeline.actions.ageing.activation import deactivate

    store = open_store()
    names = chosen(store, dataset, every, tag, lambda each: each.active)
    for_each(names, lambda name: say(f"'{name}' is inactive{'' if deactivate(store, name) else ' already'}."))


@app.command(rich_help_panel=_PANEL)
def restart(dataset: DatasetName, rule: Annotated[str, typer.Argument(metavar="RULE", help="1 or rule_1.")]) -> None:
    """Take a rule from error to ready.

    Example: lifecycle restart weather 1
    """
    from lifecycle_pipeline.actions.ageing.activation import restart

    say("The rule is ready again." if restart(open_store(), dataset, rule) else "The rule was not in error.")


@app.command(rich_help_panel=_PANEL)
def run(dataset: SomeDataset = None, every: Every = False, tag: Tagged = None, as_of: AsOf = None) -> None:
    """Run one cycle of an active dataset, or of several.

    Example: lifecycle run weather
    """
    from lifecycle_pipeline.actions.ageing.cycle import run_rules

    store = open_store()

    def cycle(name: str) -> None:
        for outcome in run_rules(store, name, as_of=as_of):
            typer.echo(outcome if dataset else f"{name}: {outcome}")

    for_each(chosen(store, dataset, every, tag, lambda each: each.active), cycle)
