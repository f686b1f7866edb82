"""A new position for a Kafka source: from other offsets, or in topics that are no longer those that were read."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from lifecycle_pipeline.model.offsets import OffsetReceipt, Ranges, joined, outlasting_key
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.model.stops import Stop, TreatAs
from lifecycle_pipeline.sources.base import SourceStoppedError
from lifecycle_pipeline.sources.kafka import KafkaSource, Place, StartingOffsets, resting_on, start_of, stopped
from lifecycle_pipeline.sources.kafka_cluster import Cluster, Partition


@dataclass(frozen=True)
class Checkpoint:
    step: Position
    lines: Sequence[str]
    partitions: Sequence[str] = ()
    # Those whose messages are taken as new, whatever was read at their offsets.
    restarts: Sequence[str] = ()


def rebuilt(
    source: KafkaSource,
    position: Position,
    receipts: Iterable[str],
    stop: Stop | None,
    offsets: StartingOffsets | None,
    treat_as: TreatAs | None,
) -> Checkpoint:
    stored: Any = position
    received: defaultdict[str, Ranges] = defaultdict(list)
    for receipt in filter(None, map(OffsetReceipt.parse, receipts)):
        received[receipt.log].append([receipt.start, receipt.end])
    step: dict[str, Any] = {}
    lines, restarts = [], []
    with closing(Cluster(source)) as cluster:
        changes = source.changes(cluster, position)
        # Offsets say where to start in a new topic. The definition's were meant for the old one.
        if (stop or changes) and not (treat_as or offsets):
            raise SourceStoppedError(stop) if stop else stopped(next(iter(changes.values())), changes)
        in_doubt = {*changes, *(stop.topics if stop else ())}
        for key in stored.keys() - {each.key for each in cluster.partitions}:
            if key.rpartition("/")[0] in in_doubt:
                step[key] = Place(0, generation=Place(**stored[key]).generation + 1).stored()
        for partition in cluster.partitions:
            earlier = Place.of(partition, position)
            place = earlier or Place(0)
            taken = joined([*received[place.log(partition)], *stored.get(outlasting_key(place.log(partition)), [])])
            is_doubted = partition.topic in in_doubt and not place.is_confirmed(partition, cluster)
            is_new = is_doubted and treat_as != "same"
            # Offsets that will be given out again must not meet the old receipts.
            if is_new or place.reached > partition.high:
                step[outlasting_key(place.log(partition))] = None
                taken = [] if is_new else [[a, min(b, partition.high)] for a, b in taken if a < partition.high]
                start = partition.low if is_new else min(place.next, partition.high)
                place = Place(start, taken, generation=place.generation + 1)
                step[outlasting_key(place.log(partition))] = taken or None
                restarts += [partition.key] * is_new
            if offsets or not treat_as:
                start = start_of(partition, offsets or source.starting_offsets)
                place = replace(place, next=start, taken=taken, empty_since=None)
            elif earlier is None and not is_doubted:
                continue
            if is_doubted or place.ids != partition.ids:
                place = resting_on(cluster, partition, place)
            step[partition.key] = place.stored()
            lines.append(_described(partition, place, taken) + ", as new" * is_new)
        return Checkpoint(step, lines, [each.key for each in cluster.partitions], restarts)


def _described(partition: Partition, place: Place, taken: Ranges) -> str:
    coming, every = (
        Place(start, taken).waiting(partition) for start in (max(place.next, partition.low), partition.low)
    )
    line = f"{partition.key}: from offset {place.next}, {counted(coming, 'message')} to read"
    return line + f"; {every - coming:,} earlier ones stay unread" * (every > coming)
