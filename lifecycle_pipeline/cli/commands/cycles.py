"""plan, activate, deactivate, restart and run."""

from typing import Annotated

import typer

from lifecycle_pipeline.cli.printing import Format, FormatOption, print_records
from lifecycle_pipeline.cli.terminal import DatasetName, Yes, asking, open_store, printable, say

app = typer.Typer()
_PANEL = "Age"

AsOf = Annotated[
    str | None, typer.Option(metavar="TIME", help="Take this as the present. Without an offset: the dataset's zone.")
]


@app.command(rich_help_panel=_PANEL)
def plan(dataset: DatasetName, as_of: AsOf = None, output: FormatOption = Format.table) -> None:
    """Show what a cycle would move and delete. Changes nothing.

    Example: lifecycle plan weather --as-of 2030-01-01
    """
    from lifecycle_pipeline.actions.preview import plan
    from lifecycle_pipeline.model.instants import to_datetime

    planned = plan(open_store(), dataset, as_of=as_of)
    if output == Format.table:
        typer.echo(printable(str(planned)))
        return
    records = [
        {
            "rule": each.step.number,
            "action": "delete" if each.step.rule.delete else f"aggregate to {each.step.rule.aggregate}",
            "cutoff": to_datetime(each.step.cutoff),
            "rows": each.rows,
        }
        for each in planned.rules
    ]
    print_records(records, list(records[0]), output)


@app.command(rich_help_panel=_PANEL)
def activate(dataset: DatasetName, yes: Yes = False) -> None:
    """Show what the first cycle will aggregate and delete, ask, and let cycles run.

    Example: lifecycle activate weather
    """
    from lifecycle_pipeline.actions.activation import activate

    store = open_store()
    if asking(lambda yes: activate(store, dataset, yes=yes), yes, f"Activate '{dataset}'?"):
        say(f"'{dataset}' is active. 'lifecycle up' runs its cycles when they are due, 'lifecycle run {dataset}' now.")
    else:
        say(f"'{dataset}' is active already.")


@app.command(rich_help_panel=_PANEL)
def deactivate(dataset: DatasetName) -> None:
    """Start no more cycles. A running one finishes, and collecting goes on.

    Example: lifecycle deactivate weather
    """
    from lifecycle_pipeline.actions.activation import deactivate

    say(f"'{dataset}' is inactive{'' if deactivate(open_store(), dataset) else ' already'}.")


@app.command(rich_help_panel=_PANEL)
def restart(dataset: DatasetName, rule: Annotated[str, typer.Argument(help="1 or rule_1.")]) -> None:
    """Take a rule from error to ready.

    Example: lifecycle restart weather 1
    """
    from lifecycle_pipeline.actions.activation import restart

    say("The rule is ready again." if restart(open_store(), dataset, rule) else "The rule was not in error.")


@app.command(rich_help_panel=_PANEL)
def run(dataset: DatasetName, as_of: AsOf = None) -> None:
    """Run one cycle of an active dataset.

    Example: lifecycle run weather
    """
    from lifecycle_pipeline.actions.cycle import run_rules

    for outcome in run_rules(open_store(), dataset, as_of=as_of):
        typer.echo(outcome)
