"""status."""

from typing import Annotated

import typer

from lifecycle_pipeline.cli.printing import Format, FormatOption, print_records
from lifecycle_pipeline.cli.terminal import open_store, say

app = typer.Typer()


@app.command(rich_help_panel="Watch")
def status(dataset: Annotated[str | None, typer.Argument()] = None, output: FormatOption = Format.table) -> None:
    """Show each dataset's state and rows, worst first. For one dataset, its tiers too.

    Example: lifecycle status weather
    """
    from lifecycle_pipeline.actions.status import status
    from lifecycle_pipeline.model.instants import to_datetime

    found = status(open_store(), dataset)
    columns = ["dataset", "state", "strategy", "accepted", "deleted", "rows", "bytes"]
    values = [
        (
            each.dataset.name,
            each.state,
            each.dataset.definition.strategy,
            each.accepted,
            each.deleted,
            each.rows,
            each.bytes,
        )
        for each in found
    ]
    print_records([dict(zip(columns, row, strict=True)) for row in values], columns, output)
    if dataset and output == Format.table:
        tiers = [
            {
                "tier": tier.name,
                "rule": tier.rule,
                "state": tier.state,
                "rows": tier.held.rows,
                "bytes": tier.held.bytes,
                "from": None if tier.held.earliest is None else to_datetime(tier.held.earliest),
                "to": None if tier.held.latest is None else to_datetime(tier.held.latest),
            }
            for tier in found[0].tiers
        ]
        typer.echo()
        print_records(tiers, list(tiers[0]), output)
    for each in found:
        for tier in each.tiers:
            if tier.error:
                say(f"{each.dataset.name}, {tier.name}: {tier.error}")
