"""Changing definitions without a file: define, assign, unassign, fields, indexes, tags and rename."""

from typing import Annotated

import typer

from lifecycle_pipeline.cli.changing import carry_out
from lifecycle_pipeline.cli.terminal import DatasetName, Yes, asking, open_store
from lifecycle_pipeline.model.errors import InputError

app = typer.Typer()
define = typer.Typer(help="Create or change a rule, strategy or tag.", no_args_is_help=True)
_PANEL = "Define"
app.add_typer(define, name="define", rich_help_panel=_PANEL)

Name = Annotated[str, typer.Argument(metavar="NAME")]
Description = Annotated[str | None, typer.Option(metavar="TEXT")]
Names = Annotated[str | None, typer.Argument(metavar="a,b", help='"" for none.', show_default=False)]
Reset = Annotated[bool, typer.Option("--reset", help="Go back to the default.")]


def _listed(text: str | None) -> list[str] | None:
    """Read as CSV, so that a name with a comma can be quoted."""
    import csv

    if text is None:
        return None
    return [name for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row]


@define.command()
def rule(
    name: Name,
    older_than: Annotated[str | None, typer.Option(metavar="AGE")] = None,
    aggregate: Annotated[str | None, typer.Option(metavar="GRAIN")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete instead of aggregating.")] = False,
    every: Annotated[str | None, typer.Option(metavar="AGE", help="The least time between automatic runs.")] = None,
    description: Description = None,
    yes: Yes = False,
) -> None:
    """Create or change a rule that strategies can share.

    Example: lifecycle define rule purge --older-than "5 years" --delete
    """
    from lifecycle_pipeline.actions.defining.editing import define_rule

    store = open_store()
    texts = {"older_than": older_than, "aggregate": aggregate, "every": every, "description": description}
    carry_out(store, lambda yes: define_rule(store, name, delete=delete or None, yes=yes, **texts), yes)


@define.command()
def strategy(
    name: Name,
    rules: Annotated[
        list[str] | None, typer.Argument(metavar="RULE", help="A rule's name, 'AGE: GRAIN' or 'AGE: delete'.")
    ] = None,
    description: Description = None,
    yes: Yes = False,
) -> None:
    """Create or change a strategy.

    Example: lifecycle define strategy standard "7 days: 1 hour" "3 months: 1 day" "5 years: delete"
    """
    from lifecycle_pipeline.actions.defining.editing import define_strategy

    store = open_store()
    carry_out(store, lambda yes: define_strategy(store, name, rules or None, description=description, yes=yes), yes)


@define.command()
def tag(name: Name, description: Description = None) -> None:
    """Create or describe a tag.

    Example: lifecycle define tag climate --description "Weather stations"
    """
    from lifecycle_pipeline.actions.defining.editing import define_tag

    store = open_store()
    carry_out(store, lambda _: define_tag(store, name, description=description), yes=False)


@app.command(rich_help_panel=_PANEL)
def assign(
    dataset: DatasetName,
    strategy: Annotated[str, typer.Argument(metavar="STRATEGY")],
    time_field: Annotated[str | None, typer.Option(metavar="FIELD", help="The field that ages are counted by.")] = None,
    timezone: Annotated[str | None, typer.Option(metavar="ZONE", help="Where buckets start.")] = None,
    operations: Annotated[list[str] | None, typer.Option(metavar="FIELD=OP,OP", help="Once for each field.")] = None,
    fields: Annotated[str | None, typer.Option(metavar="a,b", help="Those that the first rule keeps.")] = None,
    indexes: Annotated[str | None, typer.Option(metavar="a,b", help="Default: all text fields.")] = None,
    tags: Annotated[str | None, typer.Option(metavar="a,b")] = None,
    yes: Yes = False,
) -> None:
    """Give a dataset a strategy. It stays inactive.

    Example: lifecycle assign weather standard --operations temp=AVG,MAX
    """
    from lifecycle_pipeline.actions.defining.editing import assign

    by_field = {}
    for written in operations or ():
        field, _, listed = written.rpartition("=")
        if not field:
            raise InputError(f"'{written}' does not name a field and its operations.", "Write it as temp=AVG,MAX.")
        by_field[field] = _listed(listed) or []
    store = open_store()
    carry_out(
        store,
        lambda yes: assign(
            *(store, dataset, strategy),
            time_field=time_field,
            timezone=timezone,
            operations=by_field,
            fields=_listed(fields),
            indexes=_listed(indexes),
            tags=_listed(tags),
            yes=yes,
        ),
        yes,
    )


@app.command(rich_help_panel=_PANEL)
def unassign(
    dataset: DatasetName,
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="The archive's. Default: DATASET_archive.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete all rows, and a custom dataset itself.")] = False,
    archive: Annotated[bool, typer.Option("--archive", help="Aggregate all rows into a new dataset.")] = False,
    yes: Yes = False,
) -> None:
    """Take an inactive dataset's strategy away, and delete or archive its rows.

    Example: lifecycle unassign weather --archive weather_2013
    """
    from lifecycle_pipeline.actions.defining.unassigning import unassign

    if name is not None and not archive:
        raise InputError(f"'{name}' can only be the name of an archive.", "Add --archive, or leave the name out.")
    store, into = open_store(), archive if name is None else name
    typer.echo(asking(lambda yes: unassign(store, dataset, delete=delete, archive=into, yes=yes), yes))


def _chosen_or_reset(names: str | None, reset: bool) -> list[str] | None:
    if reset == (names is not None):
        raise InputError("It is not clear which fields are meant.", "Give either their names or --reset.")
    return _listed(names)


@app.command(rich_help_panel=_PANEL)
def fields(
    dataset: DatasetName,
    rule: Annotated[str | None, typer.Argument(metavar="RULE", help="1 or rule_1. Default for --reset: all.")] = None,
    names: Names = None,
    reset: Reset = False,
    yes: Yes = False,
) -> None:
    """Choose the fields that a rule keeps. The others are dropped from all later rules too.

    Example: lifecycle fields weather 2 origin,temp
    """
    from lifecycle_pipeline.actions.defining.editing import reset_rule_fields, set_rule_fields

    store, kept = open_store(), _chosen_or_reset(names, reset)
    if kept is None or rule is None:
        carry_out(store, lambda yes: reset_rule_fields(store, dataset, rule, yes=yes), yes)
    else:
        carry_out(store, lambda yes: set_rule_fields(store, dataset, rule, kept, yes=yes), yes)


@app.command(rich_help_panel=_PANEL)
def indexes(dataset: DatasetName, names: Names = None, reset: Reset = False) -> None:
    """Choose the indexed fields of an inactive dataset. Activation builds them.

    Example: lifecycle indexes weather origin
    """
    from lifecycle_pipeline.actions.defining.editing import set_indexes

    store = open_store()
    carry_out(store, lambda _: set_indexes(store, dataset, _chosen_or_reset(names, reset)), yes=False)


@app.command(rich_help_panel=_PANEL)
def tags(dataset: DatasetName, names: Annotated[str, typer.Argument(metavar="a,b", help='"" for none.')]) -> None:
    """Set a dataset's tags.

    Example: lifecycle tags weather climate,public
    """
    from lifecycle_pipeline.actions.defining.editing import set_tags

    store = open_store()
    carry_out(store, lambda _: set_tags(store, dataset, _listed(names) or ()), yes=False)


@app.command(rich_help_panel=_PANEL)
def rename(
    dataset: DatasetName,
    field: Annotated[str, typer.Argument(metavar="FIELD")],
    to: Annotated[str, typer.Argument(metavar="NEW_NAME")],
    yes: Yes = False,
) -> None:
    """Rename a field of an inactive dataset, in every tier.

    Example: lifecycle rename weather temp temperature
    """
    from lifecycle_pipeline.actions.defining.editing import rename_field

    store = open_store()
    carry_out(store, lambda yes: rename_field(store, dataset, field, to, yes=yes), yes)
