"""collect."""

from typing import Annotated, Literal

import typer

from lifecycle_pipeline.cli.terminal import DatasetName, open_store, printable, say

app = typer.Typer()
_FILES_HELP = "Files, folders or patterns; - is standard input. Without any, the dataset's sources are asked."
_OVERLAP_HELP = "What becomes of rows that may be stored already. Default: the dataset's input.overlap."


@app.command(rich_help_panel="Collect")
def collect(
    dataset: DatasetName,
    files: Annotated[list[str] | None, typer.Argument(metavar="FILE", help=_FILES_HELP)] = None,
    overlap: Annotated[Literal["refuse", "skip", "replace", "keep"] | None, typer.Option(help=_OVERLAP_HELP)] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be accepted.")] = False,
    rejected: Annotated[bool, typer.Option("--rejected", help="Read the rejected rows again.")] = False,
) -> None:
    """Add rows from files. What was collected before is not counted twice.

    It reads CSV, JSON, Parquet, xlsx, logs, and the reports of sar, vmstat, nmon and Prometheus, also compressed.

    Example: lifecycle collect weather exports/*.csv
    """
    from lifecycle_pipeline.actions.collecting.collect import collect_each
    from lifecycle_pipeline.actions.collecting.rejected import retrying
    from lifecycle_pipeline.actions.collecting.reports import BatchesRefusedError
    from lifecycle_pipeline.model.sizes import counted
    from lifecycle_pipeline.store.catalog.definitions import load_dataset
    from lifecycle_pipeline.store.catalog.positions import refusals

    store, reports = open_store(), []
    if rejected and files:
        raise typer.BadParameter("give files or --rejected, not both")
    if rejected:
        coming = retrying(store, dataset, overlap=overlap, dry_run=dry_run)
    else:
        coming = collect_each(store, dataset, files or None, overlap=overlap, dry_run=dry_run)
    for report in coming:
        reports.append(report)
        if not report.refusal:
            typer.echo(printable(str(report)))
    if len(taken := [report for report in reports if not report.refusal]) > 1:
        rows = counted(sum(report.rows for report in taken), "row")
        say(f"In all: {rows} from {counted(len(taken), 'file' if files else 'batch')}.")
    if any(report.rejected for report in reports) and not dry_run:
        say(f'See the rejected rows with: lifecycle sql {dataset} "FROM rejected"')
    if any(report.refusal for report in reports):
        raise BatchesRefusedError(reports)
    if not reports:
        say("There are no rejected rows." if rejected else "Nothing is new.")
    if not files and not rejected:
        for name, refusal in refusals(store, load_dataset(store, dataset)).items():
            say(f"{name} was refused earlier, and waits until it or the definition changes. {refusal}")
