"""sql."""

from typing import Annotated

import typer

from lifecycle_pipeline.cli.printing import Format, FormatOption, print_frames
from lifecycle_pipeline.cli.terminal import DatasetName, open_store

app = typer.Typer()
_PANEL = "Ask"


@app.command(rich_help_panel=_PANEL)
def sql(
    dataset: DatasetName,
    text: Annotated[str, typer.Argument(metavar='"SELECT ..."')],
    output: FormatOption = Format.table,
    memory: Annotated[str, typer.Option(help="The most memory that the query may use.")] = "1GB",
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="The longest that it may run.")] = 60,
) -> None:
    """Run one read-only SELECT over collected, rule_1 ..., rejected and history_VIEW.

    Example: lifecycle sql weather "SELECT * FROM rule_1 LIMIT 5"
    """
    from lifecycle_pipeline.actions.sql import sql_batches

    print_frames(sql_batches(open_store(), dataset, text, memory=memory, timeout=timeout), output)
