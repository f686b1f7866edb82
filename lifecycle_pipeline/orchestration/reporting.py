"""Keeps Dagster's pages and checks true to the store, whoever changed it."""

import json
import re
import time
from dataclasses import asdict, dataclass, field

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import AssetCheckEvaluationTargetMaterializationData
from xxhash import xxh64_hexdigest

from lifecycle_pipeline.actions.watching.status import DatasetStatus, status
from lifecycle_pipeline.model.periods import HOUR, MINUTE
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.checks import evaluations
from lifecycle_pipeline.orchestration.details import details_page, next_cycle_text
from lifecycle_pipeline.orchestration.outside import aged_outside, collected_outside
from lifecycle_pipeline.orchestration.overview import overview_page
from lifecycle_pipeline.orchestration.pruning import forget, oldest_kept
from lifecycle_pipeline.orchestration.sensing import running_sensor, sparing_others
from lifecycle_pipeline.orchestration.tiers import OVERVIEW, details_key, tier_key, tier_metadata
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.definitions import unreadable_datasets
from lifecycle_pipeline.store.home import Store

_MARKS = "lifecycle/reported"
_RENEWED = {"outcome": "No work was done. This takes the place of records whose sample rows may be gone."}
_TICK_SECONDS = 5
# Rows may stream in all the time. A change of state is shown at once, and a change of figures this often.
_LEAST_BETWEEN = MINUTE // 3
# Statistics move with the clock.
_MOST_BETWEEN = 6 * HOUR


@dataclass
class Mark:
    """What Dagster was last told of a dataset, or of all in the overview."""

    at: int = 0
    states: str = ""
    figures: str = ""
    dataset_id: int = 0
    batch: int = 0
    rule_run: int = 0
    erasures: int = 0
    tiers: list[str] = field(default_factory=list)
    checks: dict[str, str] = field(default_factory=dict)

    def is_stale(self, now: int, states: str, figures: str) -> bool:
        limit = _MOST_BETWEEN if figures == self.figures else _LEAST_BETWEEN
        return states != self.states or not 0 <= now - self.at < limit


def build(blueprint: Blueprint) -> dg.Definitions:
    @running_sensor(seconds=5)
    def report_changes(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Updates the overview, the datasets' pages and their checks, and records work done outside Dagster."""
        if not blueprint.fingerprint:
            return dg.SkipReason("There is no store yet.")
        # Not in the sensor's cursor, of which Dagster keeps a copy for every tick.
        storage = context.instance.daemon_cursor_storage
        saved = storage.get_cursor_values({_MARKS}).get(_MARKS, "{}")
        marks = {name: Mark(**mark) for name, mark in json.loads(saved).items()}
        outcome = _report_all(context, Store(interface="dagster"), marks)
        if (text := json.dumps({name: asdict(mark) for name, mark in marks.items()})) != saved:
            storage.set_cursor_values({_MARKS: text})
        return dg.SkipReason(outcome)

    return dg.Definitions(sensors=[report_changes])


def _report_all(context: dg.SensorEvaluationContext, store: Store, marks: dict[str, Mark]) -> str:
    deadline, datasets, unreadable = time.monotonic() + _TICK_SECONDS, status(store), unreadable_datasets(store)
    _report_overview(context.instance, store, datasets, unreadable, marks.setdefault("", Mark()))
    for name in marks.keys() - {"", *unreadable, *(each.dataset.name for each in datasets)}:
        forget(context.instance, _keys_of(context.instance, name))
        del marks[name]
    updated, problems = 0, list[str]()
    # Longest unreported first, so that none starves when a tick runs out of time.
    for found in sorted(datasets, key=lambda each: marks.setdefault(each.dataset.name, Mark()).at):
        if time.monotonic() < deadline and found.state != "running":
            with sparing_others(context, found.dataset.name, problems):
                updated += _report_dataset(context.instance, store, found, marks[found.dataset.name])
    return " ".join([f"Updated {counted(updated, 'dataset')}." if updated else "Nothing has changed.", *problems])


def _report_overview(
    instance: dg.DagsterInstance, store: Store, datasets: list[DatasetStatus], unreadable: dict[str, str], mark: Mark
) -> None:
    now = store.now()
    states = _digest(
        [(each.dataset.name, each.state, each.dataset.definition.strategy) for each in datasets], unreadable
    )
    figures = _digest([(d.rows, d.bytes, d.tags, len(d.tiers), next_cycle_text(d)) for d in datasets])
    if mark.is_stale(now, states, figures):
        page = overview_page(datasets, unreadable)
        instance.report_runless_asset_event(dg.AssetMaterialization(OVERVIEW, metadata=page))
        mark.at, mark.states, mark.figures = now, states, figures


def _report_dataset(instance: dg.DagsterInstance, store: Store, found: DatasetStatus, mark: Mark) -> bool:
    dataset, now, checks = found.dataset, store.now(), evaluations(store, found)
    last_entry = catalog.log.last_entry_at(store, dataset)
    states = _digest(dataset.id, [(tier.state, tier.error) for tier in found.tiers], [each.passed for each in checks])
    figures = _digest([tier.held for tier in found.tiers], found.accepted, last_entry, next_cycle_text(found))
    if not mark.is_stale(now, states, figures):
        return False
    renewed = _forget_what_is_gone(instance, store, found, mark) + _with_old_samples(instance, store, found)
    with store.transaction(read_only=True):
        outside = collected_outside(store, dataset, mark.batch) | aged_outside(store, dataset, mark.rule_run)
        newest = catalog.batches.last_id(store), catalog.cycles.newest_rule_run(store)
    for tier in found.tiers:
        key = tier_key(dataset.name, tier.name)
        if work := outside.get(tier.name, _RENEWED if key in renewed else None):
            metadata = work | tier_metadata(store, dataset, tier)
            instance.report_runless_asset_event(dg.AssetMaterialization(key, metadata=metadata))
    page = details_page(store, found)
    instance.report_runless_asset_event(dg.AssetMaterialization(details_key(dataset.name), metadata=page))
    mark.at, mark.states, mark.figures, (mark.batch, mark.rule_run) = now, states, figures, newest
    _report_checks(instance, checks, mark)
    return True


def _report_checks(instance: dg.DagsterInstance, checks: list[dg.AssetCheckEvaluation], mark: Mark) -> None:
    """Dagster shows a result only if it names the asset's latest materialization."""
    targets = {
        record.asset_entry.asset_key: AssetCheckEvaluationTargetMaterializationData(
            storage_id=last.storage_id, run_id=last.run_id, timestamp=last.timestamp
        )
        for record in instance.get_asset_records(list({check.asset_key for check in checks}))
        if (last := record.asset_entry.last_materialization_record)
    }
    for check in checks:
        name, target = f"{check.asset_key.path[-1]}/{check.check_name}", targets.get(check.asset_key)
        if mark.checks.get(name) != (finding := _digest(check.passed, check.metadata, target)):
            instance.report_runless_asset_event(
                dg.AssetCheckEvaluation(check.asset_key, check.check_name, check.passed, check.metadata, target)
            )
            mark.checks[name] = finding


def _with_old_samples(instance: dg.DagsterInstance, store: Store, found: DatasetStatus) -> list[dg.AssetKey]:
    """Pruning spares a tier's latest record, whose sample would outlive the rows for good."""
    keys = [tier_key(found.dataset.name, tier.name) for tier in found.tiers]
    oldest = oldest_kept(store.clock()).timestamp()
    latest = instance.get_latest_materialization_events(keys)
    return [key for key, event in latest.items() if event and event.timestamp < oldest]


def _forget_what_is_gone(
    instance: dg.DagsterInstance, store: Store, found: DatasetStatus, mark: Mark
) -> list[dg.AssetKey]:
    """Sample rows must not outlive their tier, their dataset or an erasure. Returns the assets that are now blank."""
    dataset, tiers = found.dataset, [tier.name for tier in found.tiers]
    erasures = catalog.commits.erasures(store, dataset)
    if mark.dataset_id and (dataset.id, erasures) != (mark.dataset_id, mark.erasures):
        gone = _keys_of(instance, dataset.name)
    else:
        gone = [tier_key(dataset.name, tier) for tier in mark.tiers if tier not in tiers]
    if gone:
        forget(instance, gone)
        mark.checks.clear()
    mark.dataset_id, mark.erasures, mark.tiers = dataset.id, erasures, tiers
    return gone


def _keys_of(instance: dg.DagsterInstance, dataset: str) -> list[dg.AssetKey]:
    """Its page, tiers and history tables. A Dagster that is shared may have other assets that start with its name."""
    ours = re.compile(r"collected|archive|rule_\d|history_\w+")
    stored = instance.get_asset_keys(prefix=[dataset])
    return [details_key(dataset), *(key for key in stored if ours.fullmatch("/".join(key.path[1:])))]


def _digest(*values: object) -> str:
    return xxh64_hexdigest(repr(values).encode())
