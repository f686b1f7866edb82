"""structures."""

from typing import Annotated

import typer

from lifecycle_pipeline.cli.printing import Format, FormatOption, print_records
from lifecycle_pipeline.cli.terminal import say
from lifecycle_pipeline.model.errors import NotFoundError

app = typer.Typer()


@app.command(rich_help_panel="Define")
def structures(name: Annotated[str | None, typer.Argument()] = None, output: FormatOption = Format.table) -> None:
    """List the built-in structures' metrics, with their units.

    Example: lifecycle structures SYSDSK
    """
    from lifecycle_pipeline.model.base import InvalidAt
    from lifecycle_pipeline.model.structures import STRUCTURES, structure_named

    try:
        listed = STRUCTURES if name is None else (structure_named(name),)
    except InvalidAt as problem:
        raise NotFoundError(f"T{str(problem)[1:]}") from None
    columns = ["structure", "id", "layout", "metric", "unit", "operation", "description"]
    rows = [
        (each.name, each.id, each.layout, metric.name, metric.unit or "text", metric.operation, metric.description)
        for each in listed
        for metric in each.metrics
    ]
    print_records([dict(zip(columns, row, strict=True)) for row in rows], columns, output)
    if output == Format.table:
        say("A dataset takes one with 'structure: NAME', and may add metrics of its own under 'fields'.")
