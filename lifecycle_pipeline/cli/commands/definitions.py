"""apply, export, remove and usages."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from lifecycle_pipeline.cli.changing import carry_out
from lifecycle_pipeline.cli.printing import Format, FormatOption, print_records
from lifecycle_pipeline.cli.terminal import Yes, open_store, printable, say

app = typer.Typer()
_PANEL = "Define"


@app.command(rich_help_panel=_PANEL)
def apply(
    file: Annotated[Path, typer.Argument(metavar="FILE.yaml", help="- is standard input.")],
    yes: Yes = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")] = False,
) -> None:
    """Add or change what a file defines. Activates nothing.

    Example: lifecycle apply weather.yaml
    """
    from tempfile import TemporaryDirectory

    from lifecycle_pipeline.actions.defining.apply import change
    from lifecycle_pipeline.engine.definition_file import MAX_FILE_BYTES, read_file, read_text
    from lifecycle_pipeline.model.definitions import Definitions
    from lifecycle_pipeline.store.home import CATALOG, Store, default_home

    if file == Path("-"):
        written, origin = read_text(sys.stdin.buffer.read(MAX_FILE_BYTES + 1), "standard input", Path.cwd())
    else:
        written, origin = read_file(file)
    edit, is_first = partial(Definitions.overlaid, newer=written), not (default_home() / CATALOG).exists()
    if dry_run or is_first:
        # Neither a trial nor a faulty file leaves an empty store behind.
        with TemporaryDirectory() as scratch:
            plan = change(Store(scratch, create=True) if is_first else open_store(), edit, origin=origin, dry_run=True)
    if dry_run:
        typer.echo(printable(str(plan)))
        if plan.changes:
            say("Nothing was changed.")
    else:
        store = open_store(create=True)
        carry_out(store, lambda yes: change(store, edit, origin=origin, yes=yes), yes)


@app.command(rich_help_panel=_PANEL)
def export() -> None:
    """Print all definitions as YAML that apply reads.

    Example: lifecycle export > all.yaml
    """
    from lifecycle_pipeline.actions.defining.apply import export

    typer.echo(export(open_store()), nl=False)


@app.command(rich_help_panel=_PANEL)
def remove(
    kind: Annotated[str, typer.Argument(metavar="KIND", help="tag, rule, strategy, dataset, load-view or field.")],
    name: Annotated[str, typer.Argument(metavar="NAME", help="A field is DATASET.FIELD.")],
    yes: Yes = False,
) -> None:
    """Remove a definition that nothing uses. A dataset's rows go with it.

    Example: lifecycle remove strategy standard
    """
    from lifecycle_pipeline.actions.defining.editing import remove_field
    from lifecycle_pipeline.actions.defining.removal import remove

    store, (dataset, _, field) = open_store(), name.partition(".")
    if kind == "field":
        carry_out(store, lambda yes: remove_field(store, dataset, field, yes=yes), yes)
    else:
        carry_out(store, lambda yes: remove(store, kind, name, yes=yes), yes)


@app.command(rich_help_panel=_PANEL)
def usages(
    first: Annotated[str | None, typer.Argument(metavar="KIND", help="tag, rule, strategy, dataset or field.")] = None,
    second: Annotated[str | None, typer.Argument(metavar="NAME", help="A field is DATASET.FIELD.")] = None,
    field: Annotated[str | None, typer.Option(help="One field of the named dataset.")] = None,
    output: FormatOption = Format.table,
) -> None:
    """Show what uses a tag, rule, strategy, dataset or field. The name alone will do.

    Example: lifecycle usages strategy standard
    """
    from lifecycle_pipeline.actions.defining.usages import usages

    kind, name = (None, first) if second is None else (first, second)
    found = usages(open_store(), name, kind=kind, field=field)
    print_records([vars(usage) for usage in found], ("kind", "name", "used_by_kind", "used_by", "how"), output)
