"""The store's own figures in Prometheus' text format, from the catalog alone."""

from collections.abc import Iterator

from lifecycle_pipeline.actions.watching.checks import DEFINITION_CHECK, verdicts
from lifecycle_pipeline.actions.watching.status import DatasetStatus, status
from lifecycle_pipeline.engine.sources import sources_of
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.definitions import unreadable_datasets
from lifecycle_pipeline.store.home import Store

# All are gauges, as undo and retract lower even the counts.
METRICS = {
    "rows": "Rows that a tier holds.",
    "bytes": "Space that a tier or a table of kept rows uses.",
    "accepted_rows": "Rows that the dataset has accepted.",
    "deleted_rows": "Accepted rows that have been deleted.",
    "lag_seconds": "Time since rows last arrived.",
    "source_backlog": "What a source had left when it was last asked, in its unit.",
    "check_passed": "1 if the check passes, and 0 if it fails.",
    "waiting_notifications": "Messages that the dataset's webhooks have not taken yet.",
}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Sample = tuple[str, dict[str, str], float]


def metrics(store: Store) -> str:
    lines = {
        name: [f"# HELP lifecycle_{name} {text}", f"# TYPE lifecycle_{name} gauge"] for name, text in METRICS.items()
    }
    waiting = catalog.notifications.waiting(store)
    samples = {each.dataset.name: list(_samples(store, each, waiting)) for each in status(store)}
    samples |= {name: [("check_passed", {"check": DEFINITION_CHECK}, 0)] for name in unreadable_datasets(store)}
    for dataset, own in sorted(samples.items()):
        for name, labels, value in own:
            pairs = (f'{key}="{text.translate(_ESCAPES)}"' for key, text in ({"dataset": dataset} | labels).items())
            lines[name].append(f"lifecycle_{name}{{{','.join(pairs)}}} {value}")
    return "".join(f"{line}\n" for family in lines.values() for line in family)


def _samples(store: Store, found: DatasetStatus, waiting: dict[tuple[int, str], int]) -> Iterator[Sample]:
    dataset = found.dataset
    yield from (("rows", {"tier": tier.name}, tier.held.rows) for tier in found.tiers)
    yield from (("bytes", {"tier": tier.name}, tier.held.bytes) for tier in found.tiers)
    yield from (("bytes", {"tier": kept.name}, kept.held.bytes) for kept in found.kept)
    yield "accepted_rows", {}, found.accepted
    yield "deleted_rows", {}, found.deleted
    if (arrived := catalog.batches.last_arrival(store, dataset)) is not None:
        yield "lag_seconds", {}, max(0, found.at - arrived) / 1e6
    for source in sources_of(store, dataset):
        if (backlog := catalog.source_states.read(store, dataset, source.label).backlog) is not None:
            yield "source_backlog", {"source": source.label, "unit": source.unit}, backlog
    yield from (("check_passed", {"check": name}, int(passed)) for name, (passed, _) in verdicts(store, found).items())
    if dataset.definition.notify:
        yield "waiting_notifications", {}, sum(count for (owner, _), count in waiting.items() if owner == dataset.id)
