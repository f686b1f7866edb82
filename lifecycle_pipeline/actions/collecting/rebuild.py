"""Reading Kafka topics again from chosen offsets."""

from collections import defaultdict
from collections.abc import Mapping

from lifecycle_pipeline.actions.collecting.polling import collect_source
from lifecycle_pipeline.actions.collecting.reports import BatchesRefusedError, Report
from lifecycle_pipeline.actions.collecting.source_control import chosen_sources
from lifecycle_pipeline.actions.confirmation import Answer, confirm
from lifecycle_pipeline.engine.sources import explained
from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.sources.kafka import KafkaSource, Partition, StartingOffsets, entry, parse_offsets
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import collecting, current_dataset

Starts = dict[Partition, int]


def rebuild(
    store: Store,
    dataset: str,
    starting_offsets: str | Mapping[str, Mapping[str, int]] | None = None,
    *,
    source: str | None = None,
    yes: Answer = False,
) -> list[Report]:
    """Clears the checkpoint, and reads from these offsets (default: the definition's) whatever has no receipt yet."""
    resolved = current_dataset(store, dataset)
    sources = [each for each in chosen_sources(store, resolved, source) if isinstance(each, KafkaSource)]
    if not sources:
        raise RefusedError(f"'{dataset}' has no such Kafka source.", "Only those have offsets to start from.")
    try:
        offsets = None if starting_offsets is None else parse_offsets(starting_offsets)
    except ValueError as error:
        raise InputError(f"The starting offsets cannot be read: {error}.") from None
    starts = [(each, _starts(each, offsets or each.starting_offsets)) for each in sources]
    _check_known(offsets, [partition for _, each in starts for partition in each])
    lines = (line for each, start in starts for line in _plan(start, _taken(store, resolved, each)))
    heading = f"This clears the checkpoint of '{dataset}'. Collected rows stay, and no offset is counted twice."
    confirm(store, yes, "\n".join([heading, *lines]), [resolved], "rebuild", offsets, source or None)
    reports: list[Report] = []
    for each, start in starts:
        with collecting(store, dataset, source=each.key) as session:
            with store.transaction():
                taken = _taken(store, resolved, each)
                catalog.positions.advance(
                    store, resolved, each.key, {p.key: entry(offset, taken[p.key]) for p, offset in start.items()}
                )
                places = ", ".join(f"{partition.key} at {offset}" for partition, offset in start.items())
                catalog.log.add(store, resolved.id, f"Rebuilt the checkpoint of '{each.label}': {places}.")
            if catalog.source_states.read(store, resolved, each.label).paused:
                store.notify(f"The source '{each.label}' is paused, and is read when it is resumed.")
            else:
                reports += collect_source(session, each)
    if any(report.refusal for report in reports):
        refused = BatchesRefusedError(reports)
        refused.changed = "The new checkpoint is stored, and collecting goes on from it."
        raise refused
    return reports


def _starts(source: KafkaSource, offsets: StartingOffsets) -> Starts:
    try:
        return {partition: partition.start(offsets) for partition in source.partitions()}
    except Exception as error:
        raise explained(source, error) from None


def _check_known(offsets: StartingOffsets | None, partitions: list[Partition]) -> None:
    known = [partition.key for partition in partitions]
    for topic, numbers in offsets.items() if isinstance(offsets, dict) else ():
        for key in (f"{topic}/{number}" for number in numbers):
            if key not in known:
                raise InputError(f"The dataset reads no partition {key}.", f"It reads {', '.join(known[:20])}.")


def _taken(store: Store, dataset: Dataset, source: KafkaSource) -> defaultdict[str, list[list[int]]]:
    """By partition, the ranges of offsets that have receipts, in order."""
    prefix = source.receipt_prefix
    receipts = (text.removeprefix(prefix).split() for text in catalog.batches.content_hashes(store, dataset, prefix))
    taken: defaultdict[str, list[list[int]]] = defaultdict(list)
    for key, start, end in sorted((key, int(start), int(end)) for key, start, end in receipts):
        if taken[key] and taken[key][-1][1] >= start:
            taken[key][-1][1] = max(end, taken[key][-1][1])
        else:
            taken[key].append([start, end])
    return taken


def _plan(starts: Starts, taken: Mapping[str, list[list[int]]]) -> list[str]:
    def unread(partition: Partition, start: int) -> int:
        return sum(end - first for first, end in partition.unread(max(start, partition.low), taken[partition.key]))

    lines = []
    for partition, start in starts.items():
        coming = unread(partition, start)
        passed = unread(partition, partition.low) - coming
        line = f"    {partition.key}: from offset {start}, {counted(coming, 'message')} to read"
        lines.append(line + f"; {passed:,} earlier ones stay unread" * bool(passed))
    return lines
