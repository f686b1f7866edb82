"""apply, export and usages."""

from pathlib import Path
from typing import Annotated

import typer

from lifecycle_pipeline.cli.printing import Format, FormatOption, print_records
from lifecycle_pipeline.cli.terminal import Yes, asking, open_store, printable, say

app = typer.Typer()
_PANEL = "Define"


@app.command(rich_help_panel=_PANEL)
def apply(
    file: Annotated[Path, typer.Argument(metavar="FILE.yaml")],
    yes: Yes = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")] = False,
) -> None:
    """Add or change what a file defines. Activates nothing.

    Example: lifecycle apply weather.yaml
    """
    from lifecycle_pipeline.actions.apply import change
    from lifecycle_pipeline.actions.definition_file import read_file
    from lifecycle_pipeline.store.home import CATALOG, default_home

    written, origin = read_file(file)
    # A faulty file must not leave an empty store behind.
    if not (default_home().expanduser() / CATALOG).exists() and (problems := list(written.problems())):
        raise origin.error(problems)
    store = open_store(create=True)
    plan = asking(
        lambda yes: change(store, lambda current: current.overlaid(written), origin=origin, yes=yes, dry_run=dry_run),
        yes,
    )
    if dry_run or not plan.losses:
        typer.echo(printable(str(plan)))
    if plan.changes:
        say("Nothing was changed." if dry_run else f"Applied to {store.home}.")
    for old, new in () if dry_run else plan.datasets:
        if new.rules and not (old and old.rules):
            say(f"'{new.name}' is inactive: nothing ages until you run 'lifecycle activate {new.name}'.")


@app.command(rich_help_panel=_PANEL)
def export() -> None:
    """Print all definitions as YAML that apply reads.

    Example: lifecycle export > all.yaml
    """
    from lifecycle_pipeline.actions.apply import export

    typer.echo(export(open_store()), nl=False)


@app.command(rich_help_panel=_PANEL)
def usages(
    first: Annotated[
        str | None, typer.Argument(metavar="[KIND]", help="tag, rule, strategy, dataset or field.")
    ] = None,
    second: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A field is DATASET.FIELD.")] = None,
    field: Annotated[str | None, typer.Option(help="One field of the named dataset.")] = None,
    output: FormatOption = Format.table,
) -> None:
    """Show what uses a tag, rule, strategy, dataset or field. The name alone will do.

    Example: lifecycle usages strategy standard
    """
    from lifecycle_pipeline.actions.usages import usages

    kind, name = (None, first) if second is None else (first, second)
    found = usages(open_store(), name, kind=kind, field=field)
    print_records([vars(usage) for usage in found], ("kind", "name", "used_by_kind", "used_by", "how"), output)
