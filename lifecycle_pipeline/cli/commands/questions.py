"""query, sql and publish."""

from pathlib import Path
from typing import Annotated

import typer

from lifecycle_pipeline.cli.printing import Format, FormatOption, print_frames, zone_to_print
from lifecycle_pipeline.cli.terminal import DatasetName, open_store, say

app = typer.Typer()
_PANEL = "Ask"


@app.command(rich_help_panel=_PANEL)
def query(
    dataset: DatasetName,
    by: Annotated[
        str,
        typer.Option(
            metavar="GRAIN", help="Such as '1 day'; auto to fit --points; all for one total; raw for the finest left."
        ),
    ],
    keys: Annotated[
        str | None, typer.Option(metavar="a,b", help='Default: those that the whole range has. "" for none.')
    ] = None,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="TIME", help="Inclusive: a time in the dataset's zone, now-7d, or epoch ms."),
    ] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Exclusive.")] = None,
    where: Annotated[str | None, typer.Option(metavar="EXPR", help="A SQL condition over keys.")] = None,
    columns: Annotated[str | None, typer.Option(metavar="a,b", help="Results or fields. Default: all.")] = None,
    points: Annotated[
        int | None, typer.Option(metavar="N", help="The most buckets of --by auto. Default: 1000.")
    ] = None,
    order_by: Annotated[
        str | None, typer.Option(metavar="a,-b", help="Columns; -b is descending. Default: time and keys.")
    ] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Only the first N rows.")] = None,
    local_times: Annotated[
        bool, typer.Option("--local-times", help="Times in the dataset's zone in every format, as a table has them.")
    ] = False,
    output: FormatOption = Format.table,
    chart: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw it instead, as .svg, .png or .html.")] = None,
) -> None:
    """Ask one question of all tiers, and get what the raw rows would have given.

    Example: lifecycle query weather --by month --where "origin = 'JFK'" --columns temp
    """
    from lifecycle_pipeline.actions.querying.query import query_batches

    store = open_store()
    pieces = query_batches(
        store,
        dataset,
        by,
        keys=keys,
        start=start,
        end=end,
        where=where,
        columns=columns,
        points=points,
        order_by=order_by,
        limit=limit,
    )
    if chart is None:
        print_frames(pieces, output, zone_to_print(store, dataset, output, local_times))
        return
    from lifecycle_pipeline.actions.querying.chart import draw_chart

    left_out = draw_chart(store, dataset, pieces, chart)
    say(
        f"Drew {chart}." + (f" There was no room for {', '.join(left_out)}: choose with --columns." if left_out else "")
    )


@app.command(rich_help_panel=_PANEL)
def publish(
    dataset: DatasetName,
    folder: Annotated[str | None, typer.Argument(metavar="DIR", help="Default: the definition's publish.")] = None,
) -> None:
    """Write the whole history as plain Parquet for other tools. Only periods that changed are rewritten.

    Example: lifecycle publish weather ./published
    """
    from lifecycle_pipeline.actions.querying.publish import publish

    typer.echo(publish(open_store(), dataset, folder))


@app.command(rich_help_panel=_PANEL)
def sql(
    dataset: DatasetName,
    text: Annotated[str, typer.Argument(metavar='"SELECT ..."')],
    output: FormatOption = Format.table,
    memory: Annotated[str, typer.Option(help="The most memory that the query may use.")] = "1GB",
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="The longest that it may run.")] = 60,
) -> None:
    """Run one read-only SELECT over collected, rule_1 ..., all_tiers, rejected, kept_NAME and history_VIEW.

    Example: lifecycle sql weather "SELECT * FROM rule_1 LIMIT 5"
    """
    from lifecycle_pipeline.actions.querying.sql import sql_batches

    store = open_store()
    pieces = sql_batches(store, dataset, text, memory=memory, timeout=timeout)
    print_frames(pieces, output, zone_to_print(store, dataset, output))
