"""Every asset's page, made from the store's state. Runs and the sensor that follows the store both report these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import dagster as dg
from xxhash import xxh64_hexdigest

from lifecycle_pipeline.actions.watching.statistics import ALL, Statistics, stats
from lifecycle_pipeline.actions.watching.status import TierStatus
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.model.periods import HOUR
from lifecycle_pipeline.orchestration.charts import bars, compared
from lifecycle_pipeline.orchestration.dataset_page import dataset_page
from lifecycle_pipeline.orchestration.facts import Facts
from lifecycle_pipeline.orchestration.history_page import history_page
from lifecycle_pipeline.orchestration.links import job_link
from lifecycle_pipeline.orchestration.markdown import Metadata, in_page, joined, prose
from lifecycle_pipeline.orchestration.overview_page import overview_page
from lifecycle_pipeline.orchestration.sources_page import sources_page
from lifecycle_pipeline.orchestration.tier_page import tier_page
from lifecycle_pipeline.orchestration.tiers import details_key, history_key, overview_key, sources_key, tier_key
from lifecycle_pipeline.store.home import Store

# On each record: a digest of what it shows, by which the sensor tells whether it is still true.
SHOWS_TAG = "lifecycle/shows"
# Statistics move with the clock.
_STATISTICS_LAST = 6 * HOUR
_PERIODS = "The last week, after the week before:"


def digest(*values: object) -> str:
    return xxh64_hexdigest(repr(values).encode())


def statistics_period(now: int) -> int:
    return now // _STATISTICS_LAST


def store_pages(datasets: Sequence[Facts], unreadable: Mapping[str, str]) -> dict[dg.AssetKey, Metadata]:
    """Those about all datasets."""
    sources = {sources_key(): sources_page(datasets)} if any(each.sources for each in datasets) else {}
    return {overview_key(): overview_page(datasets, unreadable)} | sources


@dataclass
class DatasetPages:
    store: Store
    facts: Facts

    @cached_property
    def keys(self) -> list[dg.AssetKey]:
        name = self.facts.name
        return [*self._tiers, *(history_key(name, view) for view in self.facts.histories), details_key(name)]

    def tags(self, key: dg.AssetKey) -> dict[str, str]:
        return {SHOWS_TAG: digest(self._figures(key), statistics_period(self.facts.status.at))}

    def page(self, key: dg.AssetKey) -> Metadata:
        """With statistics, which take longer than all the rest, and change only with it or with the clock."""
        if key in self._tiers:
            return self._figures(key) | self._statistics_of(key.path[-1])
        return self._figures(key) | (self._statistics_of(ALL) if key == details_key(self.facts.name) else {})

    def result(self, key: dg.AssetKey, work: Metadata | None = None) -> dg.MaterializeResult[None]:
        """For a run, with what it has done."""
        return dg.MaterializeResult(asset_key=key, metadata=(work or {}) | self.page(key), tags=self.tags(key))

    @cached_property
    def _tiers(self) -> dict[dg.AssetKey, Metadata]:
        found = self.facts.status
        shown = (*found.tiers, *(TierStatus(each.name, each.held) for each in found.kept))
        return {tier_key(found.dataset.name, tier.name): tier_page(found.dataset, tier) for tier in shown}

    @cached_property
    def _own(self) -> Metadata:
        return dataset_page(self.store, self.facts)

    def _figures(self, key: dg.AssetKey) -> Metadata:
        if key == details_key(self.facts.name):
            return self._own
        if key in self._tiers:
            return self._tiers[key]
        return history_page(self.facts.name, self.facts.histories[key.path[-1].removeprefix("history_")])

    @cached_property
    def _statistics(self) -> Statistics | LifecycleError:
        try:
            return stats(self.store, self.facts.name)
        except LifecycleError as error:  # the rest of a page matters most when files are damaged
            return error

    def _statistics_of(self, tier: str) -> Metadata:
        if isinstance(figures := self._statistics, LifecycleError):
            return {"statistics": prose(figures.problem)}
        if tier != ALL:
            lines = (joined([f"{each.name}:", compared(each)], " ") for each in figures.of(tier))
            return in_page("statistics", [_PERIODS, *lines])
        other = job_link("show_statistics", "show_statistics", dataset=self.facts.name, period="30 days")
        page = in_page("statistics", [f"{_PERIODS[:-1]} in grey.", joined(["For another period:", other], " ")])
        for each in figures.of(ALL):
            page |= in_page(each.name.replace(" ", "_"), [compared(each), bars(each)])
        return page | {"space_saved": prose(figures.saving), "outlook": prose(figures.outlook)}
