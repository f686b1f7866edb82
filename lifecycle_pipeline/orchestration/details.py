"""A dataset's page, from the catalog. It is an asset of its own, as a tier's page shows only its last run."""

import dagster as dg

from lifecycle_pipeline.actions.watching.logs import logs
from lifecycle_pipeline.actions.watching.statistics import ALL, stats
from lifecycle_pipeline.actions.watching.status import DatasetStatus, TierStatus
from lifecycle_pipeline.actions.watching.tier_fields import tier_fields
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.model.instants import to_datetime, to_text
from lifecycle_pipeline.model.sizes import counted, size_text
from lifecycle_pipeline.orchestration.charts import state_badge, statistics_table
from lifecycle_pipeline.orchestration.markdown import Markup, asset_link, escaped, prose, table, unbroken, wide
from lifecycle_pipeline.orchestration.tiers import Metadata
from lifecycle_pipeline.store.catalog.positions import refusals
from lifecycle_pipeline.store.home import Store

_LOG_LINES = 25
_LOG_CHARACTERS = 400


def minute_text(instant: int | None) -> str:
    return "" if instant is None else f"{to_datetime(instant):%Y-%m-%d %H:%M}"


def next_cycle_text(found: DatasetStatus) -> str:
    return "due" if found.next_cycle == found.at else minute_text(found.next_cycle)


def details_page(store: Store, found: DatasetStatus) -> Metadata:
    name, definition = found.dataset.name, found.dataset.definition
    refused = [f"Refused {source}: {why}" for source, why in refusals(store, found.dataset).items()][:_LOG_LINES]
    return {
        "state": dg.MetadataValue.md(state_badge(found.state)),
        "strategy": definition.strategy or (f"keep for {definition.retention}" if definition.retention else "none"),
        "next_cycle_utc": next_cycle_text(found) or "none",
        **{tier.name: _tier(store, name, tier) for tier in found.tiers},
        "collected_by": prose(*found.collected_by, *refused),
        "rows_accepted": found.accepted,
        "rows_deleted": found.deleted,
        **_statistics(store, found),
        "fields": wide(
            "\n\n".join(_fields(found, tier) for tier in found.tiers if tier_fields(found.dataset, tier.name))
        ),
        "log": _log(store, name, None),
        **{f"log_{tier.name}": _log(store, name, tier.name) for tier in found.tiers if tier.rule},
    }


def _tier(store: Store, dataset: str, tier: TierStatus) -> dg.MetadataValue[str]:
    held, link = tier.held, asset_link(tier.rule or tier.name, dataset, tier.name)
    lines = [f"{state_badge(tier.state)} · {link}" if tier.state else link]
    if held.earliest is not None and held.latest is not None:
        dates = " to ".join(unbroken(to_text(end)[:10]) for end in (held.earliest, held.latest))
        lines.append(f"{counted(held.rows, 'row')} · {size_text(held.bytes)} · {dates}")
    elif not (tier.rule and tier.rule.delete):
        lines.append("no rows")
    if tier.error:
        # A long path cannot wrap, and would push the whole table off the page.
        cause = tier.error.replace(f"{store.home}/", "")[:_LOG_CHARACTERS]
        lines += [f"**{escaped(cause)}**", "Remove the cause, then launch the job restart_rule."]
    return dg.MetadataValue.md("  \n".join(lines))


def _statistics(store: Store, found: DatasetStatus) -> Metadata:
    try:
        figures = stats(store, found.dataset.name)
    except LifecycleError as error:  # the rest of the page matters most when files are damaged
        return {"statistics": prose(error.problem)}
    return {
        "space_saved": prose(figures.saving),
        "outlook": prose(figures.outlook),
        "statistics": wide(statistics_table(figures.of(ALL))),
        **{f"statistics_{tier.name}": wide(statistics_table(figures.of(tier.name))) for tier in found.tiers},
    }


def _fields(found: DatasetStatus, tier: TierStatus) -> str:
    rows = [
        (each.name, each.type, ", ".join(each.operations) or "indexed" * each.indexed, each.unit, each.description)
        for each in tier_fields(found.dataset, tier.name)
    ]
    use = "Index" if tier is found.tiers[0] else "Operations"
    return Markup(f"### {tier.name}\n\n{table(['Field', 'Type', use, 'Unit', 'Description'], rows)}")


def _log(store: Store, dataset: str, rule: str | None) -> dg.MetadataValue[str]:
    entries = logs(store, dataset, since="100 years", rule=rule, limit=_LOG_LINES)
    rows = [(unbroken(minute_text(e.at)), e.level, e.who, e.message[:_LOG_CHARACTERS]) for e in entries]
    return wide(table(["Time (UTC)", "Level", "Who", "What"], rows)) if rows else prose("Nothing yet.")
