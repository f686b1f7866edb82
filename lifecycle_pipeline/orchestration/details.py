"""What a tier's page shows from the catalog. The page of collected is also the dataset's."""

from collections.abc import Sequence

import dagster as dg

from lifecycle_pipeline.actions.logs import logs
from lifecycle_pipeline.actions.statistics import Measure, Statistics, stats
from lifecycle_pipeline.actions.status import DatasetStatus, State, TierStatus
from lifecycle_pipeline.model.instants import to_datetime, to_text
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.resolved import COLLECTED
from lifecycle_pipeline.model.sizes import size_text
from lifecycle_pipeline.orchestration.charts import bars
from lifecycle_pipeline.orchestration.markdown import Markup, asset_link, escaped, table, unbroken
from lifecycle_pipeline.orchestration.tiers import Metadata
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.positions import refusals

_COLOURS: dict[State, str] = {
    "error": "🔴",
    "archiving": "🟣",
    "running": "🔵",
    "ready": "🟢",
    "inactive": "🟡",
    "orphan": "⚪",
}
_TRENDS = {"rising": "↗ rising", "falling": "↘ falling", "steady": "→ steady"}
_LOG_LINES = 25
_LOG_CHARACTERS = 400


def state_text(state: State | None) -> str:
    return f"{_COLOURS[state]} {state}" if state else ""


def minute_text(instant: int | None) -> str:
    return "" if instant is None else f"{to_datetime(instant):%Y-%m-%d %H:%M}"


def next_cycle_text(found: DatasetStatus, now: int) -> str:
    return "due" if found.next_cycle is not None and found.next_cycle <= now else minute_text(found.next_cycle)


def tier_pages(store: Store, found: DatasetStatus) -> dict[str, Metadata]:
    """By tier."""
    name, figures = found.dataset.name, stats(store, found.dataset.name)
    pages = {}
    for number, tier in enumerate(found.tiers):
        page = _dataset_page(store, found, figures) if tier.name == COLLECTED else _rule_page(found, tier)
        page |= _holdings(tier.held)
        page["statistics"] = _statistics(f"{name}/{tier.name}", figures.of(tier.name))
        page["log"] = _log(store, name, number if tier.rule else None)
        pages[tier.name] = page
    return pages


def _dataset_page(store: Store, found: DatasetStatus, figures: Statistics) -> Metadata:
    name, definition = found.dataset.name, found.dataset.definition
    tiers = [
        (
            asset_link(tier.name, name, tier.name),
            tier.rule,
            unbroken(state_text(tier.state)),
            tier.held.rows,
            unbroken(size_text(tier.held.bytes)),
            _dates(tier.held),
        )
        for tier in found.tiers
    ]
    refused = [f"Refused {source}: {why}" for source, why in list(refusals(store, found.dataset).items())[:_LOG_LINES]]
    return {
        "state": state_text(found.state),
        "strategy": definition.strategy or (f"keep for {definition.retention}" if definition.retention else "none"),
        "tiers": dg.MetadataValue.md(table(["Tier", "Rule", "State", "Rows", "Size", "Dates (UTC)"], tiers)),
        "collected_by": prose(*found.collected_by, *refused),
        "rows_accepted": found.accepted,
        "rows_deleted": found.deleted,
        "space_saved": size_text(figures.saved_bytes),
        "outlook": prose(figures.outlook),
        "dataset_statistics": _statistics(f"{name}, all tiers", figures.of("all")),
    }


def _rule_page(found: DatasetStatus, tier: TierStatus) -> Metadata:
    page: Metadata = {"state": state_text(tier.state or found.state)}
    if tier.error:
        page["error"] = prose(tier.error, "Remove the cause, then launch the job 'restart_rule'.")
    return page


def _holdings(held: Holding) -> Metadata:
    ends = [to_text(instant) for instant in (held.earliest, held.latest) if instant is not None]
    return {
        "dagster/row_count": held.rows,
        "rows_held": held.rows,
        "bytes_held": held.bytes,
        "time_range": " to ".join(ends) or "no rows",
    }


def _dates(held: Holding) -> str:
    return " to ".join(unbroken(to_text(each)[:10]) for each in (held.earliest, held.latest) if each is not None)


def _statistics(title: str, measures: Sequence[Measure]) -> dg.MetadataValue[str]:
    rows = [
        (
            Markup(f"**{unbroken(each.name.capitalize())}**"),
            unbroken(each.text(each.value)),
            unbroken(each.text(each.previous)),
            unbroken(_TRENDS[each.trend]),
            None if each.growth is None else f"{each.growth:+,.0%}",
            bars(each.name, each.previous_series, each.series),
        )
        for each in measures
    ]
    columns = ["", "Last week", "Week before", "Trend", "Growth", "Week before (grey), last week"]
    return dg.MetadataValue.md(f"### {escaped(title)}\n\n{table(columns, rows)}")


def _log(store: Store, dataset: str, rule: int | None) -> dg.MetadataValue[str]:
    entries = logs(store, dataset, since="100 years", rule=rule, limit=_LOG_LINES)
    rows = [(unbroken(minute_text(e.at)), e.level, e.who, e.message[:_LOG_CHARACTERS]) for e in reversed(entries)]
    return dg.MetadataValue.md(table(["Time (UTC)", "Level", "Who", "What"], rows) if rows else "Nothing yet.")


def prose(*paragraphs: str) -> dg.MetadataValue[str]:
    return dg.MetadataValue.md("\n\n".join(map(escaped, paragraphs)))
