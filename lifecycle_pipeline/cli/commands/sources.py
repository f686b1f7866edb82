"""sources, pause, resume, follow, rebuild and browse."""

from typing import Annotated

import typer

from lifecycle_pipeline.cli.printing import Format, FormatOption, print_frames, print_records, zone_to_print
from lifecycle_pipeline.cli.terminal import DatasetName, Yes, asking, open_store, printable, say
from lifecycle_pipeline.model.stops import TreatAs

app = typer.Typer()
_PANEL = "Collect"
_SOURCE_HELP = "A source's name or kind. Default: all."
SourceName = Annotated[str | None, typer.Argument(metavar="SOURCE", help=_SOURCE_HELP)]


@app.command(rich_help_panel="Watch")
def sources(
    dataset: Annotated[str | None, typer.Argument(metavar="DATASET", help="Default: all.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Ask the sources now; exit with 1 if one fails.")] = False,
    output: FormatOption = Format.table,
) -> None:
    """Show each source's state, lag and last error.

    Example: lifecycle sources readings --check
    """
    from dataclasses import asdict, fields

    from lifecycle_pipeline.actions.collecting.source_control import SourceStatus, source_status

    found = source_status(open_store(), dataset, check=check)
    print_records([asdict(each) for each in found], [field.name for field in fields(SourceStatus)], output)
    if check and any(each.state == "failing" for each in found):
        raise typer.Exit(1)


@app.command(rich_help_panel=_PANEL)
def pause(dataset: DatasetName, source: SourceName = None) -> None:
    """Stop collecting from a source. It keeps its position, and the rules go on.

    Example: lifecycle pause readings kafka
    """
    from lifecycle_pipeline.actions.collecting.source_control import pause

    for label in pause(open_store(), dataset, source):
        say(f"Paused '{label}'.")


@app.command(rich_help_panel=_PANEL)
def resume(dataset: DatasetName, source: SourceName = None) -> None:
    """Collect from a paused or failing source again.

    Example: lifecycle resume readings
    """
    from lifecycle_pipeline.actions.collecting.source_control import resume

    for label in resume(open_store(), dataset, source):
        say(f"Resumed '{label}'.")


@app.command(rich_help_panel=_PANEL)
def follow(
    dataset: DatasetName,
    every: Annotated[float, typer.Option(min=0.05, max=86_400, metavar="SECONDS", help="The rest between polls.")] = 1,
) -> None:
    """Collect from the sources until stopped, without Dagster.

    Example: lifecycle follow readings
    """
    from lifecycle_pipeline.actions.collecting.source_control import follow

    reports = follow(open_store(), dataset, every=every)
    say(f"Following the sources of '{dataset}'. Ctrl-C stops it, and loses nothing.")
    for report in reports:
        typer.echo(printable(str(report)), err=bool(report.refusal))


@app.command(rich_help_panel=_PANEL)
def rebuild(
    dataset: DatasetName,
    starting_offsets: Annotated[
        str | None, typer.Option(metavar="OFFSETS", help="earliest, latest or JSON. Default: the definition's.")
    ] = None,
    source: Annotated[str | None, typer.Option(help=_SOURCE_HELP)] = None,
    treat_as: Annotated[
        TreatAs | None, typer.Option(help="For a stopped source: whether the rows in doubt are new, or were collected.")
    ] = None,
    after: Annotated[
        str | None, typer.Option(metavar="CURSOR", help="For a stopped database source: the last collected row's.")
    ] = None,
    yes: Yes = False,
) -> None:
    """Tell a stopped source how to go on, or read Kafka again. No offset is counted twice.

    Example: lifecycle rebuild readings --treat-as new

    Example: lifecycle rebuild readings --starting-offsets '{"cpu": {"0": 40, "1": -1}}'
    """
    from lifecycle_pipeline.actions.collecting.rebuild import rebuild

    store = open_store()
    reports = asking(
        lambda sure: rebuild(store, dataset, starting_offsets, source=source, treat_as=treat_as, after=after, yes=sure),
        yes,
    )
    for report in reports:
        typer.echo(printable(str(report)))
    say(f"The checkpoint is rebuilt, and {sum(report.rows for report in reports):,} rows were added.")


@app.command(rich_help_panel="Ask")
def browse(
    dataset: DatasetName,
    key: Annotated[list[str] | None, typer.Option(metavar="FIELD=VALUE", help="Give it once for each field.")] = None,
    limit: Annotated[int, typer.Option(help="The most records.")] = 100,
    output: FormatOption = Format.table,
) -> None:
    """Show a key's latest records, newest first.

    Example: lifecycle browse servers --key host=web-01 --limit 10
    """
    from lifecycle_pipeline.actions.querying.browse import browse

    store = open_store()
    print_frames([browse(store, dataset, key or (), limit=limit)], output, zone_to_print(store, dataset, output))
