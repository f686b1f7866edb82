"""The sensor that keeps every page and check true to the store, whoever changed it."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime

import dagster as dg

from lifecycle_pipeline.actions.load_views.in_dagster import job_name
from lifecycle_pipeline.actions.watching.status import status
from lifecycle_pipeline.model.periods import MINUTE
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.checks import evaluations, overview_evaluation
from lifecycle_pipeline.orchestration.dataset_page import next_cycle_text
from lifecycle_pipeline.orchestration.erasing import forget_filters
from lifecycle_pipeline.orchestration.facts import FactReader, Facts
from lifecycle_pipeline.orchestration.launching import AGEING_JOB
from lifecycle_pipeline.orchestration.markdown import Metadata
from lifecycle_pipeline.orchestration.old_samples import remove_old_samples
from lifecycle_pipeline.orchestration.outside import aged_outside, collected_outside
from lifecycle_pipeline.orchestration.pages import SHOWS_TAG, DatasetPages, digest, statistics_period, store_pages
from lifecycle_pipeline.orchestration.sensing import FINISHED, running_sensor, sparing_others
from lifecycle_pipeline.orchestration.site import here
from lifecycle_pipeline.orchestration.tiers import PUBLISHED, details_key, sources_key, tier_key
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.definitions import unreadable_datasets
from lifecycle_pipeline.store.home import Store

_MARKS = "lifecycle/shown"
_ALL = ""
_NO_WORK: Metadata = {"outcome": "Brought up to date with the store.", "rows_in": 0, "rows_out": 0}
_TICK_SECONDS = 5
# Rows may stream in all the time. While they do, figures are shown this often, and a commit or a new state at once.
_LEAST_BETWEEN = MINUTE // 6


@dataclass
class Mark:
    """How things stood when a dataset's pages, or those about all, were last compared with the store."""

    at: int = 0
    states: str = ""
    facts: str = ""
    dataset_id: int = 0
    batch: int = 0
    rule_run: int = 0
    erasures: int = 0
    # By asset or by check: a digest of what was reported.
    reported: dict[str, str] = field(default_factory=dict)

    def can_wait(self, now: int, states: str, batch: int) -> bool:
        return states == self.states and batch > self.batch and 0 <= now - self.at < _LEAST_BETWEEN

    def is_news(self, name: str, *shown: object) -> bool:
        """Notes it as reported."""
        earlier, self.reported[name] = self.reported.get(name), digest(*shown)
        return earlier != self.reported[name]


def build(blueprint: Blueprint) -> dg.Definitions:
    @running_sensor(seconds=5)
    def report_changes(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Brings every page and check up to date with the store, and records work done outside Dagster."""
        if not blueprint.fingerprint:
            return dg.SkipReason("There is no store yet.")
        # Not in the sensor's cursor, of which Dagster keeps a copy for every tick.
        storage = context.instance.daemon_cursor_storage
        place = here().named(_MARKS)
        saved = storage.get_cursor_values({place}).get(place)
        if not saved and not remove_old_samples(context.instance):
            return dg.SkipReason("Removing the sample rows of release 0.1.0.")
        looked_at, written = json.loads(saved) if saved else (time.time(), {})
        marks = {name: Mark(**mark) for name, mark in written.items()}
        looked_at = _distrust_what_runs_reported(context.instance, marks, looked_at)
        outcome = _report_all(context, Store(home=here().home, interface="dagster"), marks)
        if (text := json.dumps([looked_at, {name: asdict(mark) for name, mark in marks.items()}])) != saved:
            storage.set_cursor_values({place: text})
        return dg.SkipReason(outcome)

    return dg.Definitions(sensors=[report_changes])


def _distrust_what_runs_reported(instance: dg.DagsterInstance, marks: Mapping[str, Mark], since: float) -> float:
    """A run's record may arrive after a newer one of ours, or not at all. Returns up to when runs were seen."""
    now, ended = time.time(), dg.RunsFilter(statuses=FINISHED, updated_after=datetime.fromtimestamp(since, UTC))
    runs = instance.get_runs(ended)
    for run in runs:
        # A page's dataset is the last part of its key, and a tier's the first.
        paths = map(here().plain_path, run.asset_selection or ())
        names = {name for path in paths for name in (path if len(path) != 1 else [_ALL])}
        is_of_all = not names and here().plain_name(run.job_name).startswith((AGEING_JOB, job_name("")))
        for name in marks.keys() if is_of_all else names & marks.keys():
            marks[name].facts, marks[name].reported = "", {}
    # Dagster times a check to the second, and hides one that seems older than a run's record. So it is told again.
    return max(since, now - 2) if runs else since


def _report_all(context: dg.SensorEvaluationContext, store: Store, marks: dict[str, Mark]) -> str:
    instance, updated, problems = context.instance, 0, list[str]()
    reader, found, unreadable = FactReader(store, instance), status(store), unreadable_datasets(store)
    for name in marks.keys() - {_ALL, *unreadable, *(each.dataset.name for each in found)}:
        _remove_assets(instance, name)
        forget_filters(instance, name)
        del marks[name]
    datasets = []
    for each in found:
        unreadable[each.dataset.name] = "Its state cannot be read. The sensor report_changes says why."
        with sparing_others(context, each.dataset.name, problems):
            datasets.append(reader.of(each))
            del unreadable[each.dataset.name]
    _report_store(instance, store, datasets, unreadable, marks.setdefault(_ALL, Mark()))
    deadline = time.monotonic() + _TICK_SECONDS
    # Longest unreported first, so that none starves when a tick runs out of time.
    for facts in sorted(datasets, key=lambda each: marks.setdefault(each.name, Mark()).at):
        if time.monotonic() < deadline:
            with sparing_others(context, facts.name, problems):
                updated += _report_dataset(instance, store, facts, marks[facts.name])
    return " ".join([f"Updated {counted(updated, 'dataset')}." if updated else "Nothing has changed.", *problems])


def _states(facts: Facts) -> object:
    paused = [each.status.state == "paused" for each in facts.sources]
    loads = [each.status.state for each in facts.histories.values()]
    return facts.name, facts.status.state, facts.failing, facts.last_commit, paused, loads


def _report_store(
    instance: dg.DagsterInstance, store: Store, datasets: list[Facts], unreadable: Mapping[str, str], mark: Mark
) -> None:
    now, states, batch = store.now(), digest(*map(_states, datasets), unreadable), catalog.batches.last_id(store)
    if mark.can_wait(now, states, batch):
        return
    pages = store_pages(datasets, unreadable)
    if sources_key() not in pages and mark.reported.pop(sources_key().to_user_string(), ""):
        instance.wipe_assets([sources_key()])
    for key, page in pages.items():
        if mark.is_news(key.to_user_string(), page):
            instance.report_runless_asset_event(dg.AssetMaterialization(key, metadata=page))
            mark.at = now
    mark.states, mark.batch = states, batch
    _report_checks(instance, [overview_evaluation(datasets, unreadable)], mark)


def _report_dataset(instance: dg.DagsterInstance, store: Store, facts: Facts, mark: Mark) -> bool:
    dataset, now, states = facts.status.dataset, facts.status.at, digest(_states(facts))
    all_facts = digest(facts.timeless(), next_cycle_text(facts.status), statistics_period(now))
    if all_facts == mark.facts or mark.can_wait(now, states, facts.last_batch):
        return False
    pages = DatasetPages(store, facts)
    present = [*pages.keys, *[tier_key(facts.name, PUBLISHED)] * bool(dataset.definition.publish)]
    _remove_assets(instance, facts.name, but=present if mark.dataset_id in (0, dataset.id) else ())
    if mark.dataset_id != dataset.id:
        mark.reported = {}
    if (dataset.id, facts.erasures) != (mark.dataset_id or dataset.id, mark.erasures):
        forget_filters(instance, facts.name)
    if facts.status.state == "running":  # its tiers follow when the cycle is over
        updated = _report_pages(instance, pages, [details_key(facts.name)], {})
    else:
        with store.transaction(read_only=True):
            outside = collected_outside(store, dataset, mark.batch) | aged_outside(store, dataset, mark.rule_run)
            newest = catalog.batches.last_id(store), catalog.cycles.newest_rule_run(store)
        updated = _report_pages(instance, pages, pages.keys, outside)
        mark.batch, mark.rule_run = newest
    _report_checks(instance, evaluations(facts), mark)
    mark.at, mark.states, mark.facts, mark.dataset_id, mark.erasures = (
        now,
        states,
        all_facts,
        dataset.id,
        facts.erasures,
    )
    return updated


def _report_pages(
    instance: dg.DagsterInstance, pages: DatasetPages, keys: Sequence[dg.AssetKey], work: Mapping[str, Metadata]
) -> bool:
    """Those whose latest record shows anything else than the store does, and the tiers that had work done."""
    tiers = {tier_key(pages.facts.name, tier.name): tier for tier in pages.facts.status.tiers}
    latest, updated = instance.get_latest_materialization_events(keys), False
    for key in keys:
        record = (event := latest.get(key)) and event.asset_materialization
        tier, tags = tiers.get(key), pages.tags(key)
        done = work.get(tier.name) if tier else None
        is_true = (record.tags or {}).get(SHOWS_TAG) == tags[SHOWS_TAG] if record else tier and not tier.held.rows
        if done or not is_true:
            metadata = (done or (_NO_WORK if tier else {})) | pages.page(key)
            instance.report_runless_asset_event(dg.AssetMaterialization(key, metadata=metadata, tags=tags))
            updated = True
    return updated


def _report_checks(instance: dg.DagsterInstance, checks: Sequence[dg.AssetCheckEvaluation], mark: Mark) -> None:
    """After the pages, as Dagster hides a result that is older than a run's record of the asset."""
    for check in checks:
        if mark.is_news(check.asset_check_key.to_user_string(), check.passed, check.metadata):
            instance.report_runless_asset_event(check)


def _remove_assets(instance: dg.DagsterInstance, dataset: str, but: Sequence[dg.AssetKey] = ()) -> None:
    """Its page, tiers, histories and copy. A Dagster that is shared may have other assets that start with its name."""
    ours = re.compile(r"collected|archive|published|rule_\d|(history|kept)_\w+")
    start = here().key(dataset).path
    stored = [key for key in instance.get_asset_keys(prefix=start) if ours.fullmatch("/".join(key.path[len(start) :]))]
    if gone := [key for key in (details_key(dataset), *stored) if key not in but]:
        instance.wipe_assets(gone)
