"""status, notify, stats and logs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from lifecycle_pipeline.cli.printing import Format, FormatOption, print_records
from lifecycle_pipeline.cli.selection import Every, SomeDataset, Tagged
from lifecycle_pipeline.cli.terminal import open_store, printable, say

if TYPE_CHECKING:
    from datetime import datetime

    from lifecycle_pipeline.actions.watching.checks import Check
    from lifecycle_pipeline.actions.watching.status import DatasetStatus
    from lifecycle_pipeline.store.home import Store

app = typer.Typer()
_PANEL = "Watch"
_IN_TABLE = ("dataset", "state", "strategy", "accepted", "deleted", "rows", "bytes", "next_cycle", "tags")
_FACTS = ("id", "category", "rules", "author", "assigned_at", "api_path")


@app.command(rich_help_panel=_PANEL)
def status(
    dataset: SomeDataset = None,
    every: Every = False,
    tag: Tagged = None,
    check: Annotated[
        bool, typer.Option("--check", help="Run the health checks, and exit with 1 if one fails.")
    ] = False,
    output: FormatOption = Format.table,
) -> None:
    """Show each dataset's state and rows, worst first. For one dataset, its tiers and fields too.

    Example: lifecycle status weather --check
    """
    from lifecycle_pipeline.actions.watching.status import status
    from lifecycle_pipeline.store.catalog.definitions import unreadable_datasets

    store, columns = open_store(), [*_IN_TABLE, *_FACTS]
    found, unreadable = status(store, dataset, tag=tag), {} if dataset or tag else unreadable_datasets(store)
    records: list[dict[str, Any]] = [
        dict.fromkeys(columns) | {"dataset": name, "state": "error"} for name in unreadable
    ]
    records += map(_record, found)
    verdicts = _checks(store, found, unreadable) if check else {}
    if check and output == Format.json:
        columns.append("checks")
        for record in records:
            own = verdicts[record["dataset"]]
            record["checks"] = [{"name": each.name, "passed": each.passed, "message": each.message} for each in own]
    print_records(records, _IN_TABLE if output == Format.table else columns, output)
    if dataset and output == Format.table:
        _print_detail(store, found[0])
    errors = (f"{each.dataset.name}, {tier.name}: {tier.error}" for each in found for tier in each.tiers if tier.error)
    for problem in (*unreadable.values(), *errors):
        say(problem)
    if check:
        every_verdict = [verdict for own in verdicts.values() for verdict in own]
        for verdict in every_verdict:
            if (dataset or not verdict.passed) and verdict.dataset not in unreadable:
                say(verdict)
        failed = sum(not verdict.passed for verdict in every_verdict)
        say(f"{failed} of {len(every_verdict)} checks failed." if failed else "All checks passed.")
        raise typer.Exit(1 if failed else 0)


def _checks(store: Store, found: list[DatasetStatus], unreadable: dict[str, str]) -> dict[str, list[Check]]:
    from lifecycle_pipeline.actions.watching.checks import DEFINITION_CHECK, Check, checks_of

    broken = {name: [Check(name, DEFINITION_CHECK, False, reason)] for name, reason in unreadable.items()}
    return broken | {each.dataset.name: checks_of(store, each) for each in found}


@app.command(rich_help_panel=_PANEL)
def notify() -> None:
    """Tell datasets' webhooks of checks that have failed or recovered. 'up' and 'serve' do so by themselves.

    Example: lifecycle notify
    """
    from lifecycle_pipeline.actions.watching.notifying import notify

    say(outcome := notify(open_store()))
    raise typer.Exit(1 if outcome.problems else 0)


def _time(instant: int | None) -> datetime | None:
    from lifecycle_pipeline.model.instants import to_datetime

    return None if instant is None else to_datetime(instant).replace(microsecond=0)


def _record(found: DatasetStatus) -> dict[str, Any]:
    dataset = found.dataset
    return {
        "dataset": dataset.name,
        "state": found.state,
        "strategy": dataset.definition.strategy,
        "accepted": found.accepted,
        "deleted": found.deleted,
        "rows": found.rows,
        "bytes": found.bytes,
        "next_cycle": _time(found.next_cycle),
        "tags": found.tags,
        "id": dataset.id,
        "category": found.category,
        "rules": len(dataset.rules),
        "author": found.author,
        "assigned_at": _time(found.assigned_at),
        "api_path": found.api_path,
    }


def _print_detail(store: Store, found: DatasetStatus) -> None:
    from lifecycle_pipeline.actions.watching.tier_fields import tier_fields
    from lifecycle_pipeline.model.resolved import COLLECTED
    from lifecycle_pipeline.store.places import Place, stocks

    tiers = [
        {"tier": tier.name, "rule": tier.rule, "state": tier.state, "rows": tier.held.rows, "bytes": tier.held.bytes}
        | {"from": _time(tier.held.earliest), "to": _time(tier.held.latest)}
        for tier in found.tiers
    ]
    operations = {
        child.name: {field.name: field.operations for field in tier_fields(found.dataset, child.name)}
        for child in found.dataset.children
    }
    fields = [
        {"field": field.name, "type": field.type, "indexed": "yes" * field.indexed}
        | {tier: kept.get(field.name, "-") for tier, kept in operations.items()}
        | {"description": " ".join(filter(None, (field.description, field.unit and f"({field.unit})")))}
        for field in tier_fields(found.dataset, COLLECTED)
    ]
    facts = {name: _record(found)[name] for name in _FACTS} | {"collected": "; ".join(found.collected_by)}
    kept = [
        {"kept": each.name, "which": str(each.entry), "rows": each.held.rows, "bytes": each.held.bytes or None}
        | {"from": _time(each.held.earliest), "to": _time(each.held.latest)}
        for each in found.kept
    ]
    others = [
        each for each in stocks(store, found.dataset) if each.place not in (Place.COLLECTED, Place.CHILDREN, Place.KEPT)
    ]
    elsewhere = [{"also in": each.name, "rows": each.rows} for each in others]
    tables: list[list[Any]] = [[facts], tiers, kept, elsewhere, fields]
    for records in filter(None, tables):
        typer.echo()
        print_records(records, list(records[0]), Format.table)


@app.command(rich_help_panel=_PANEL)
def stats(
    dataset: SomeDataset = None,
    every: Every = False,
    tag: Tagged = None,
    period: Annotated[str, typer.Option(metavar="AGE", help="Shown beside the period before it.")] = "1 week",
    output: FormatOption = Format.table,
) -> None:
    """Show rows, space and run time with their trends, the space saved, and the size to expect.

    Example: lifecycle stats weather --period "30 days"
    """
    from lifecycle_pipeline.actions.watching.statistics import ALL, FIGURES, stats
    from lifecycle_pipeline.actions.watching.status import selected

    store = open_store()
    found = [stats(store, each.name, period=period) for each in selected(store, dataset, tag)]
    if output != Format.table:
        print_records([record for each in found for record in each.records()], FIGURES, output)
        return
    columns = ("dataset", "tier", "measure", "this period", "period before", "trend", "growth")
    rows = [
        (
            *(each.dataset, measure.tier, measure.name, measure.text(measure.value), measure.text(measure.previous)),
            *(measure.trend, None if measure.growth is None else f"{measure.growth:+.1%}"),
        )
        for each in found
        for measure in (each.measures if dataset else each.of(ALL))
    ]
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    print_records(records, columns, output, right=("this period", "period before", "growth"))
    typer.echo()
    for each in found:
        typer.echo(printable(f"{each.dataset}: {each.summary}"))


@app.command(rich_help_panel=_PANEL)
def logs(
    dataset: SomeDataset = None,
    every: Every = False,
    tag: Tagged = None,
    since: Annotated[str, typer.Option(metavar="AGE|TIME", help="How far back to go.")] = "24 hours",
    level: Annotated[str, typer.Option(metavar="info|warning|error", help="This level and worse.")] = "info",
    rule: Annotated[str | None, typer.Option(metavar="N", help="Only this rule's entries.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the newest N entries.")] = None,
    output: FormatOption = Format.table,
) -> None:
    """Show what was done, and by whom. --format exports it.

    Example: lifecycle logs weather --since "7 days" --level warning
    """
    from lifecycle_pipeline.actions.watching.logs import logs

    entries = logs(open_store(), dataset, tag=tag, since=since, level=level, rule=rule, limit=limit)
    records = [vars(entry) | {"time": _time(entry.at)} for entry in entries]
    print_records(records, ("time", "level", "dataset", "rule", "who", "message"), output)
