"""init."""

from typing import Annotated

import typer

app = typer.Typer()
_SET_HELP = "A key of the dataset, such as timezone=Europe/Brussels, input.decimal=, or fields.NAME.type=text."


@app.command(rich_help_panel="Start")
def init(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A table, log or monitor's report; - is standard input.")],
    name: Annotated[str | None, typer.Option("--name", help="The dataset's name. By default, the file's.")] = None,
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help=_SET_HELP)] = None,
) -> None:
    """Print a definition inferred from a file, ready for apply.

    Example: lifecycle init weather.csv --name weather > weather.yaml
    """
    from lifecycle_pipeline.actions.defining.init import init, parse_settings

    typer.echo(init(file, name, parse_settings(settings or [])).encode(), nl=False)
