"""What a dataset's own page shows: its state and any trouble, each tier and source, and a link for each action."""

from collections.abc import Iterator

from lifecycle_pipeline.actions.watching.status import DatasetStatus, TierStatus
from lifecycle_pipeline.model.instants import to_datetime, zone_named
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted, size_text
from lifecycle_pipeline.orchestration.charts import TROUBLE, badge
from lifecycle_pipeline.orchestration.dataset_actions import action_links
from lifecycle_pipeline.orchestration.facts import Facts
from lifecycle_pipeline.orchestration.history_page import view_actions
from lifecycle_pipeline.orchestration.links import asset_link, job_link, linked, live_link
from lifecycle_pipeline.orchestration.markdown import (
    Markup,
    Metadata,
    in_page,
    joined,
    key_label,
    shortened,
    strong,
    unbroken,
)
from lifecycle_pipeline.orchestration.sources_page import source_lines
from lifecycle_pipeline.orchestration.tiers import history_key, tier_key
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.places import Place

# These have entries of their own.
_ASSETS = (Place.COLLECTED, Place.CHILDREN, Place.HISTORIES, Place.KEPT)


def minute_text(instant: int | None) -> str:
    return "" if instant is None else f"{to_datetime(instant):%Y-%m-%d %H:%M}"


def next_cycle_text(found: DatasetStatus) -> str:
    return "due" if found.next_cycle == found.at else minute_text(found.next_cycle)


def strategy_text(found: DatasetStatus) -> str:
    definition = found.dataset.definition
    return definition.strategy or (f"keep for {definition.retention}" if definition.retention else "none")


def state_text(facts: Facts) -> Markup:
    """Never green while anything fails."""
    state = facts.status.state
    return Markup(f"{badge(TROUBLE)} ({state})") if facts.failing and state != "error" else badge(state)


def dataset_page(store: Store, facts: Facts) -> Metadata:
    found, name = facts.status, facts.name
    page = {
        **in_page("state", [joined([state_text(facts), counted(found.rows, "row"), size_text(found.bytes)])]),
        **in_page("trouble", _trouble(facts), "\n\n"),
        **in_page(
            "look_at", (live_link(each, name, each) for each in ("data", "statistics", "log", "rejected")), " · "
        ),
    }
    for tier in found.tiers:
        page |= in_page(tier.name, _tier(store, found.dataset, tier))
    for kept in found.kept:
        held = asset_link(counted(kept.held.rows, "row"), tier_key(name, kept.name))
        page |= in_page(key_label(kept.name), [joined([held, unbroken(size_text(kept.held.bytes))])])
    for label, links in action_links(store, facts).items():
        page |= in_page(label, links, " · ")
    for number, source in enumerate(facts.sources, start=1):
        page |= in_page(f"source_{number}", source_lines(source))
    for view, history in facts.histories.items():
        key, rows = history_key(name, view), sum(held.rows for held in history.scopes.values())
        first = joined([badge(history.status.state), asset_link(counted(rows, "row"), key)])
        page |= in_page(key.path[-1], [first, *history.schedules, joined(view_actions(history)[:2])])
    elsewhere = (each for each in facts.stocks if each.place not in _ASSETS)
    log = (
        joined([unbroken(f"{minute_text(e.at)} UTC"), e.who, shortened(e.message.splitlines()[0], 150)])
        for e in facts.log
    )
    return page | {
        **in_page("also_held", (joined([name, rows and counted(rows, "row")], ": ") for _, name, rows in elsewhere)),
        **in_page("undo_until_utc", [minute_text(facts.undo_until)]),
        "next_cycle_utc": next_cycle_text(found) or "none",
        "last_rows_utc": minute_text(facts.last_arrival) or "none",
        "rows_accepted": found.accepted,
        "rows_deleted": found.deleted,
        **in_page("strategy", [strategy_text(found)]),
        **in_page("about", _about(found)),
        **in_page("log", [*log, live_link("the whole log", name, "log")], "\n\n"),
    }


def _trouble(facts: Facts) -> Iterator[Markup]:
    for check, (passed, finding) in facts.checks.items():
        if not passed:
            yield joined([strong(f"{check} fails."), linked(finding, dataset=facts.name)], " ")
    for view, history in facts.histories.items():
        if history.status.state == "ERROR":
            again = view_actions(history)[0]
            yield joined([strong(f"The load view {view} failed."), shortened(history.status.task), again], " ")


def _tier(store: Store, owner: Dataset, tier: TierStatus) -> Iterator[object]:
    dataset, zone = owner.name, zone_named(owner.definition.timezone)
    held, link = tier.held, asset_link(tier.rule or tier.name, tier_key(dataset, tier.name))
    number = tier.name.removeprefix("rule_")
    yield joined([tier.state and badge(tier.state), link, tier.rule and live_link("log", dataset, "log", rule=number)])
    if held.earliest is not None and held.latest is not None:
        yield joined([unbroken(counted(held.rows, "row")), unbroken(size_text(held.bytes))])
        yield joined(
            (unbroken(to_datetime(end).astimezone(zone).date()) for end in (held.earliest, held.latest)), " to "
        )
    elif not (tier.rule and tier.rule.delete):
        yield "0 rows"
    if tier.error:
        yield strong(tier.error.replace(f"{store.home}/", ""))
        restart = job_link("restart_rule", "restart_rule", dataset=dataset, rule=int(number))
        yield Markup(f"Remove the cause, then launch {restart}.")


def _about(found: DatasetStatus) -> Iterator[object]:
    yield f"id {found.dataset.id}, {found.category}, by {found.author}"
    yield found.assigned_at and f"strategy assigned on {minute_text(found.assigned_at)[:10]}"
    yield found.tags and shortened(f"tags: {', '.join(found.tags)}")
    yield f"API: {found.api_path}"
