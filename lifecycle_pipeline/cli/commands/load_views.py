"""load-view."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from lifecycle_pipeline.cli.printing import Format, FormatOption, print_records
from lifecycle_pipeline.cli.terminal import Yes, asking, open_store, printable, say
from lifecycle_pipeline.model.errors import InputError

if TYPE_CHECKING:
    from lifecycle_pipeline.store.catalog.load_runs import LoadRun

app = typer.Typer()
views = typer.Typer(help="Load collected rows into history tables, at several scopes.", no_args_is_help=True)
app.add_typer(views, name="load-view", rich_help_panel="Load views")

ViewName = Annotated[str, typer.Argument(metavar="NAME", help="The load view's name.")]
Parameters = Annotated[
    list[str] | None,
    typer.Option("--param", "-p", metavar="NAME=VALUE", help="Recorded with the run, and $NAME in the view's where."),
]
_COUNTS = ("read", "loaded", "written")


def _parameters(given: list[str] | None) -> dict[str, str]:
    for each in given or ():
        if "=" not in each:
            raise InputError(f"The parameter '{each}' has no value.", "Write it as --param NAME=VALUE.")
    return {name: value for name, _, value in (each.partition("=") for each in given or ())}


def _end_with(done: LoadRun) -> None:
    typer.echo(printable(str(done)))
    raise typer.Exit(0 if done.is_complete else 1)


@views.command()
def run(
    name: ViewName,
    all_rows: Annotated[bool, typer.Option("--all", help="Every row that the view lacks.")] = False,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="Only rows from this time on.")] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Only rows before this time.")] = None,
    batch: Annotated[int | None, typer.Option(metavar="N", help="Only the rows of this batch.")] = None,
    parameters: Parameters = None,
) -> None:
    """Load the new rows. No row is ever loaded twice. It waits while another view runs.

    Example: lifecycle load-view run nightly
    """
    from lifecycle_pipeline.actions.load_views.running import run_view

    given = _parameters(parameters)
    _end_with(run_view(open_store(), name, all_rows=all_rows, start=start, end=end, batch=batch, parameters=given))


@views.command()
def stop(name: ViewName) -> None:
    """End its run. Each dataset is then loaded wholly or not at all, and the next run does the rest.

    Example: lifecycle load-view stop nightly
    """
    from lifecycle_pipeline.actions.load_views.control import stop_view

    typer.echo(printable("\n".join(map(str, stop_view(open_store(), name))) or f"'{name}' is not running."))


@views.command()
def rebuild(name: ViewName, parameters: Parameters = None, yes: Yes = False) -> None:
    """Recompute the history from all tiers. What they can no longer supply is kept.

    Example: lifecycle load-view rebuild nightly
    """
    from lifecycle_pipeline.actions.load_views.running import rebuild_view

    store, given = open_store(), _parameters(parameters)
    _end_with(asking(lambda yes: rebuild_view(store, name, parameters=given, yes=yes), yes))


@views.command()
def rollback(name: ViewName, yes: Yes = False) -> None:
    """Take back the latest run. The next run loads its rows again.

    Example: lifecycle load-view rollback nightly
    """
    from lifecycle_pipeline.actions.load_views.rollback import rollback_view

    store = open_store()
    _end_with(asking(lambda yes: rollback_view(store, name, yes=yes), yes))


@views.command()
def status(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Default: all load views.")] = None,
    output: FormatOption = Format.table,
) -> None:
    """Show each view's state and task, and the counts of its latest run. For one view, its schedules and runs too.

    Example: lifecycle load-view status nightly
    """
    from lifecycle_pipeline.actions.load_views.control import describe_schedules, view_status
    from lifecycle_pipeline.store.catalog.definitions import views as view_definitions

    store = open_store()
    found = [view_status(store, view) for view in ([name] if name else view_definitions(store))]
    records = [
        {"view": each.view, "state": each.state, "task": each.task, "next_run": next(iter(each.next_runs), None)}
        | {"datasets": each.definition.datasets, "scopes": each.definition.scopes}
        | {count: getattr(each.runs[0], count) if each.runs else None for count in _COUNTS}
        for each in found
    ]
    print_records(records, ("view", "state", "datasets", "scopes", "next_run", *_COUNTS, "task"), output)
    if name and output == Format.table:
        typer.echo("\n".join(["", *describe_schedules(store, name), ""]))
        runs(name, 10, output)


@views.command()
def runs(
    name: ViewName,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="The newest so many.")] = 20,
    output: FormatOption = Format.table,
) -> None:
    """List its runs, newest first, with their parameters and counts.

    Example: lifecycle load-view runs nightly
    """
    from lifecycle_pipeline.actions.load_views.control import view_status

    found = view_status(open_store(), name, limit).runs
    if not found:
        say(f"'{name}' has not run yet.")
    records = [
        vars(each) | {"outcome": each.task, "parameters": " ".join(map("=".join, each.parameters.items()))}
        for each in found
    ]
    if found or output != Format.table:
        print_records(records, ("run", "at", "kind", "range", "parameters", "who", *_COUNTS, "outcome"), output)


@views.command()
def log(
    name: ViewName,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="The newest so many lines.")] = 100,
    output: FormatOption = Format.table,
) -> None:
    """Show its log.

    Example: lifecycle load-view log nightly
    """
    from lifecycle_pipeline.actions.load_views.control import view_log

    print_records(list(map(vars, view_log(open_store(), name, limit))), ("at", "run", "level", "message"), output)


@views.command()
def schedule(
    name: ViewName,
    add: Annotated[str | None, typer.Option(metavar="WHEN", help="A daily time, or a cron rule.")] = None,
    remove: Annotated[str | None, typer.Option(metavar="WHEN", help="With --add, it is replaced.")] = None,
) -> None:
    """Show or change its schedules, which Dagster runs.

    Example: lifecycle load-view schedule nightly --add 05:00
    """
    from lifecycle_pipeline.actions.defining import schedules as view_schedules
    from lifecycle_pipeline.actions.load_views.control import describe_schedules

    store = open_store()
    if add is not None and remove is not None:
        view_schedules.edit_schedule(store, name, remove, add)
    elif add is not None:
        view_schedules.add_schedule(store, name, add)
    elif remove is not None:
        view_schedules.remove_schedule(store, name, remove)
    typer.echo("\n".join(describe_schedules(store, name)))
