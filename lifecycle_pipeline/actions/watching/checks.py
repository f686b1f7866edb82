"""Whether datasets are healthy, from the catalog alone."""

from collections.abc import Callable
from dataclasses import dataclass

from lifecycle_pipeline.actions.watching.disk_forecast import DAYS, growth_by_dataset
from lifecycle_pipeline.actions.watching.status import DatasetStatus, rested_at, status
from lifecycle_pipeline.engine.publish_due import defined_target
from lifecycle_pipeline.engine.sources import sources_of
from lifecycle_pipeline.model.advice import Action, Advice
from lifecycle_pipeline.model.calendar import before
from lifecycle_pipeline.model.instants import EARLIEST, to_text
from lifecycle_pipeline.model.periods import DAY, HOUR, MINUTE
from lifecycle_pipeline.model.plan import plan_cycle
from lifecycle_pipeline.model.sizes import counted, size_text
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.statistics import Figure
from lifecycle_pipeline.store.disk import free_bytes
from lifecycle_pipeline.store.home import Store

# What a sensor may need to notice due rows and move them.
_GRACE = 30 * MINUTE

# The one check, failed, of a dataset whose definition cannot be read.
DEFINITION_CHECK = "definition_reads"

Verdict = tuple[bool, Advice]


@dataclass(frozen=True)
class Check:
    dataset: str
    name: str
    passed: bool
    message: str

    def __str__(self) -> str:
        return f"{self.dataset}, {self.name} {'passed' if self.passed else 'FAILED'}: {self.message}"


def checks(store: Store, dataset: str | None = None, *, tag: str | None = None) -> list[Check]:
    """Every check of one dataset, of those with a tag, or of all."""
    return [check for each in status(store, dataset, tag=tag) for check in checks_of(store, each)]


def checks_of(store: Store, found: DatasetStatus) -> list[Check]:
    judged = verdicts(store, found).items()
    return [Check(found.dataset.name, name, passed, store.spelled(finding)) for name, (passed, finding) in judged]


def verdicts(store: Store, found: DatasetStatus) -> dict[str, Verdict]:
    """By each check's name, with the actions in its finding as values."""
    return {name: judge(store, found) for name, (judge, _) in _CHECKS.items()}


def _law_holds(store: Store, found: DatasetStatus) -> Verdict:
    held = sum(tier.held.raw_rows for tier in found.tiers)
    counts = f"Of {found.accepted:,} accepted rows, {held:,} are held and {found.deleted:,} were deleted."
    if found.accepted == held + found.deleted:
        return True, counts
    return False, (f"{counts} That does not add up: run ", Action("verify", dataset=found.dataset.name), ".")


def _nothing_overdue(store: Store, found: DatasetStatus) -> Verdict:
    dataset, waited = found.dataset, found.at - _GRACE
    if not dataset.active:
        return True, f"It {'is inactive' if dataset.rules else 'has no strategy'}, so no rows are due."
    for step, source, tier in zip(plan_cycle(dataset, {}, waited), found.tiers, found.tiers[1:], strict=False):
        if tier.error:
            restart = Action("restart", dataset=dataset.name, rule=step.number)
            problem = f"Rule {step.number} is in error, and holds up its rows: {tier.error}"
            return False, (problem, " Remove the cause, then run ", restart, ".")
        idle = tier.state != "running" and rested_at(step.rule, tier.ran_at, found.at) <= waited
        if idle and source.held.overlaps(EARLIEST, step.cutoff):
            return False, (
                f"{source.name} holds rows from {to_text(source.held.earliest or 0)}, which rule {step.number} should "
                "have moved. See that Dagster runs with its sensor age_due_rows on, or run ",
                Action("run", dataset=dataset.name),
                ".",
            )
    return True, "No rule is behind."


def _few_rejected(store: Store, found: DatasetStatus) -> Verdict:
    figures: tuple[Figure, ...] = ("accepted", "rejected")
    day = found.at - DAY, DAY + HOUR, 1
    rows, rejected = (
        int(catalog.statistics.sums(store, found.dataset, each, *day)[found.dataset.id][0]) for each in figures
    )
    share = found.dataset.definition.input.max_rejected
    counts = f"{rejected:,} of {rows + rejected:,} rows were rejected in the last 24 hours"
    if rejected <= max(1, share * (rows + rejected)):
        return True, f"{counts}."
    return False, f"{counts}, which is over {share * 100:g}%. The table 'rejected' gives the reasons."


def _data_arrives(store: Store, found: DatasetStatus) -> Verdict:
    if not (every := found.dataset.definition.expect_every):
        return True, "It has no 'expect_every'."
    last = catalog.batches.last_arrival(store, found.dataset)
    if last is None:
        return False, f"No rows have arrived yet, and they are expected every {every}."
    in_time = last >= before(found.at, every)
    return in_time, f"Rows last arrived at {to_text(last)}, {'and' if in_time else 'but'} are expected every {every}."


def _sources_work(store: Store, found: DatasetStatus) -> Verdict:
    dataset, problems = found.dataset, []
    for source in sources_of(store, dataset):
        state = catalog.source_states.read(store, dataset, source.label)
        if refused := catalog.positions.refusals(store, dataset, source.key):
            file, reason = next(iter(refused.items()))
            others = f" So {'was' if len(refused) == 2 else 'were'} {counted(len(refused) - 1, 'other file')}."
            problems += [f"{file} was refused. ", reason, others * (len(refused) > 1), " "]
        if stop := catalog.positions.stop_of(store, dataset, source.key):
            problems += [f"The source '{source.label}' has stopped. ", stop.problem, " "]
        elif state.failures and not state.paused:
            problems += [f"The source '{source.label}' fails. ", state.error or "", " "]
    if problems:
        return False, (*problems, "See ", Action("source_status"), ".")
    return True, "No source fails, and none has a refused file." if dataset.definition.sources else "It has no source."


def _publishing_works(store: Store, found: DatasetStatus) -> Verdict:
    dataset = found.dataset
    if not (target := defined_target(dataset)):
        return True, "It has no 'publish'."
    publish = Action("publish", dataset=dataset.name)
    if home := catalog.published.targets(store, dataset).get(target):
        problem = f"{target} is left alone, as it was written by the store at {home}, of which this one may be a copy. "
        return False, (problem, publish, " takes it over.")
    if problem := catalog.published.failure(store, dataset, target) or "":
        return False, (problem, " Remove the cause, then run ", publish, ".")
    return True, "Its latest publishing did not fail."


def _space_lasts(store: Store, found: DatasetStatus) -> Verdict:
    growth, free = growth_by_dataset(store), free_bytes(store.home)
    if (total := sum(growth.values())) < free:
        # Free space moves all the time, and Dagster records each new finding.
        return True, f"The disk has room for the store's growth in the next {DAYS} days."
    own = growth.get(found.dataset.name, 0)
    share = f", {size_text(own)} of it by this dataset" * (own != total)
    return False, (
        f"The store will grow by about {size_text(total)} in {DAYS} days{share}, and its disk has {size_text(free)} "
        "free. Make room, or let rules age and delete rows sooner."
    )


_CHECKS: dict[str, tuple[Callable[[Store, DatasetStatus], Verdict], str]] = {
    "law_holds": (_law_holds, "Every accepted row is in exactly one tier, or was counted as deleted."),
    "nothing_overdue": (_nothing_overdue, "No rule is in error, or has left rows past its cutoff."),
    "few_rejected": (_few_rejected, "The rows rejected in the last 24 hours are within input.max_rejected."),
    "data_arrives": (_data_arrives, "Rows have arrived within expect_every."),
    "space_lasts": (_space_lasts, f"The store's forecast growth does not fill its disk within {DAYS} days."),
    "sources_work": (_sources_work, "No source fails, has stopped or has a file that was refused."),
    "publishing_works": (_publishing_works, "The copy that 'publish' names is this store's, and can be written."),
}
CHECKS = {name: description for name, (_, description) in _CHECKS.items()}
