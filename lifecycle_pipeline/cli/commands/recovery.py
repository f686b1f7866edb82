"""The ways back: cycles, undo, batches, retract, erase, backup, restore, verify and free-space."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated

import typer

from lifecycle_pipeline.cli.printing import Format, FormatOption, print_records
from lifecycle_pipeline.cli.terminal import DatasetName, Yes, asking, open_store, printable, say

app = typer.Typer()
_PANEL = "Recover"

AnyDataset = Annotated[str | None, typer.Argument(metavar="DATASET", help="Without one, all datasets.")]


@app.command(rich_help_panel=_PANEL)
def cycles(dataset: DatasetName, output: FormatOption = Format.table) -> None:
    """List the cycles that moved rows, and until when each can be undone.

    Example: lifecycle cycles weather
    """
    from lifecycle_pipeline.actions.recovering.cycle_history import cycles

    records = [asdict(each) for each in cycles(open_store(), dataset)]
    print_records(records, ["cycle", "at", "who", "undone", "undo_until"], output)


@app.command(rich_help_panel=_PANEL)
def undo(
    dataset: DatasetName,
    to: Annotated[int | None, typer.Option(metavar="CYCLE", help="Undo this cycle and all later ones.")] = None,
    yes: Yes = False,
) -> None:
    """Bring back what the last cycle moved or deleted, in full detail, and deactivate.

    Example: lifecycle undo weather
    """
    from lifecycle_pipeline.actions.recovering.undo import undo

    store = open_store()
    typer.echo(asking(lambda yes: undo(store, dataset, to=to, yes=yes), yes))


@app.command(rich_help_panel=_PANEL)
def batches(
    dataset: AnyDataset = None,
    last: Annotated[int | None, typer.Option(min=1, max=10**9, metavar="N", help="Only the newest N.")] = None,
    output: FormatOption = Format.table,
) -> None:
    """List the deliveries that were accepted, oldest first.

    Example: lifecycle batches weather --last 10
    """
    from lifecycle_pipeline.actions.recovering.batches import batches
    from lifecycle_pipeline.store.catalog.batches import BatchRecord

    records = [vars(each) for each in batches(open_store(), dataset, last=last)]
    print_records(records, [field.name for field in fields(BatchRecord)], output)


@app.command(rich_help_panel=_PANEL)
def retract(
    dataset: DatasetName,
    batch: Annotated[int, typer.Argument(metavar="BATCH", help="Its number, from 'lifecycle batches'.")],
    yes: Yes = False,
) -> None:
    """Take back a batch whose rows are all still in collected, so that it can be collected again.

    Example: lifecycle retract weather 12
    """
    from lifecycle_pipeline.actions.recovering.retract import retract

    store = open_store()
    typer.echo(printable(str(asking(lambda yes: retract(store, dataset, batch, yes=yes), yes))))


@app.command(rich_help_panel=_PANEL)
def erase(
    dataset: DatasetName,
    where: Annotated[
        str | None, typer.Option(metavar="EXPR", help="A SQL condition over keys, or fields that only raw rows have.")
    ] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="Inclusive.")] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Exclusive.")] = None,
    yes: Yes = False,
) -> None:
    """Remove rows for good, from every tier, history, published copy, rejected and the undo files.

    Example: lifecycle erase weather --where "origin = 'JFK'" --from 2013-03-01 --to 2013-04-01
    """
    from lifecycle_pipeline.actions.recovering.erase import erase

    store = open_store()
    erased = asking(lambda yes: erase(store, dataset, where=where, start=start, end=end, yes=yes), yes)
    typer.echo(printable(str(erased)))


@app.command(rich_help_panel=_PANEL)
def backup(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")]) -> None:
    """Copy the whole store as it is at one moment, while everything runs, and verify the copy.

    Example: lifecycle backup backups/monday
    """
    from lifecycle_pipeline.actions.recovering.backup import backup

    typer.echo(printable(str(backup(open_store(), folder))))


@app.command(rich_help_panel=_PANEL)
def restore(folder: Annotated[Path, typer.Argument(metavar="DIR", help="What 'lifecycle backup' wrote.")]) -> None:
    """Make a store from a backup at $LIFECYCLE_HOME, which must be new or empty, and verify it.

    Example: LIFECYCLE_HOME=restored lifecycle restore backups/monday
    """
    from lifecycle_pipeline.actions.recovering.backup import restore

    typer.echo(printable(str(restore(folder))))


@app.command(rich_help_panel=_PANEL)
def verify(dataset: AnyDataset = None, output: FormatOption = Format.table) -> None:
    """Check that every accepted row is accounted for, and every file against the ledger and its checksum.

    Example: lifecycle verify weather
    """
    from lifecycle_pipeline.actions.recovering.verify import raise_damage, verdicts

    found = verdicts(open_store(), dataset)
    records = [vars(each) | {"problems": len(each.damage)} for each in found]
    print_records(records, ["dataset", "accepted", "held", "deleted", "segments", "problems"], output)
    raise_damage(found)
    say("No damage found.")


@app.command(rich_help_panel=_PANEL)
def free_space(dataset: AnyDataset = None, yes: Yes = False) -> None:
    """Give back the space that the undo window holds. It works on a full disk, and loses no accepted row.

    Example: lifecycle free-space weather
    """
    from lifecycle_pipeline.actions.recovering.free_space import free_space

    store = open_store()
    typer.echo(asking(lambda yes: free_space(store, dataset, yes=yes), yes))
