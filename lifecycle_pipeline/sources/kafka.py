"""Messages from Kafka topics. The store keeps the offsets; no consumer group is joined."""

import json
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from lifecycle_pipeline.model.base import InvalidAt
from lifecycle_pipeline.model.offsets import OffsetReceipt, Ranges
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.model.stops import Stop
from lifecycle_pipeline.sources.base import Delivery, Messages, Source, SourceError, SourceStoppedError, Step
from lifecycle_pipeline.sources.kafka_cluster import Cluster, Partition, Witness
from lifecycle_pipeline.sources.kafka_schemas import Schemas, UnknownSchemaError
from lifecycle_pipeline.sources.names import Names
from lifecycle_pipeline.sources.read_ahead import read_ahead
from lifecycle_pipeline.sources.secrets import Options, Url

EARLIEST_OFFSET, LATEST_OFFSET = -2, -1
_NAMED = {"earliest": EARLIEST_OFFSET, "latest": LATEST_OFFSET}

StartingOffsets = str | dict[str, dict[str, int]]


def parse_offsets(written: Any) -> Any:
    if isinstance(written, str) and written in _NAMED:
        return written
    try:
        topics = json.loads(written) if isinstance(written, str) else written
        checked = {topic: {str(int(p)): offset for p, offset in each.items()} for topic, each in topics.items()}
        if all(type(offset) is int and offset >= -2 for each in checked.values() for offset in each.values()):
            return checked
    except (ValueError, AttributeError, RecursionError):
        pass
    raise ValueError('give earliest, latest, or offsets such as {"cpu": {"0": 40, "1": -1}} (-2: earliest, -1: latest)')


def start_of(partition: Partition, offsets: StartingOffsets) -> int:
    if isinstance(offsets, str):
        wanted = _NAMED[offsets]
    else:
        wanted = offsets.get(partition.topic, {}).get(str(partition.number), EARLIEST_OFFSET)
    if wanted > partition.high:
        problem = f"The starting offset {wanted} lies beyond the end of {partition.key}, which is {partition.high}."
        raise SourceError(problem, "Give a lower one, or -1 for the end.")
    return {EARLIEST_OFFSET: partition.low, LATEST_OFFSET: partition.high}.get(wanted, wanted)


@dataclass(frozen=True)
class Place:
    """A partition's entry in the position."""

    next: int
    # The ranges after it that were taken before a rebuild.
    taken: Ranges = field(default_factory=list)
    # The cluster's and the topic's id, and a message that was read. They show whether it is still the same log.
    ids: str | None = None
    witness: Witness | None = None
    # How often its offsets have started again.
    generation: int = 0
    # Where offsets without messages began, which the next receipt takes in: ranges with gaps would never join.
    empty_since: int | None = None

    @classmethod
    def of(cls, partition: Partition, position: Position) -> Self | None:
        stored: Any = position.get(partition.key)
        return stored and cls(**stored)

    def stored(self) -> Any:
        return asdict(replace(self, taken=[pair for pair in self.taken if pair[1] > self.next]))

    @property
    def reached(self) -> int:
        return max([self.next, *(end for _, end in self.taken)])

    def log(self, partition: Partition) -> str:
        return partition.key + f"#{self.generation}" * bool(self.generation)

    def unread(self, partition: Partition) -> Iterator[tuple[int, int]]:
        start, high = self.next, partition.high
        for first, end in [*self.taken, (high, high)]:
            if start < min(first, high):
                yield start, min(first, high)
            start = max(start, end)

    def waiting(self, partition: Partition) -> int:
        return sum(end - first for first, end in self.unread(partition))

    def is_confirmed(self, partition: Partition, cluster: Cluster) -> bool:
        """Whether the log has the very message that was read, at the same offset."""
        if self.witness is None or self.reached > partition.high:
            return False
        return cluster.witness_at(partition, self.witness[0]) == self.witness


class KafkaSource(Source):
    unit: ClassVar[str] = "message"
    relies_on_position: ClassVar[bool] = True

    brokers: Annotated[Names, Field(validation_alias=AliasChoices("brokers", "bootstrap_servers"))]
    topics: Annotated[Names, Field(validation_alias=AliasChoices("topics", "topic"))]
    starting_offsets: Annotated[StartingOffsets, BeforeValidator(parse_offsets)] = "earliest"
    options: Options = Field(default_factory=dict)
    timeout_seconds: Annotated[float, Field(gt=0, le=600)] = 10
    format: Literal["json", "avro"] | None = None
    schema_registry: Url | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.format == "avro" and not self.schema_registry:
            raise InvalidAt("Avro needs the URL of its 'schema_registry'", "format")
        return self

    @property
    def identity(self) -> str:
        return f"kafka {','.join(sorted(self.brokers))}"

    @property
    def label(self) -> str:
        return self.name or f"{','.join(self.topics)} at {self.brokers[0]}"

    def backlog(self, position: Position) -> int:
        with closing(Cluster(self)) as cluster:
            places = self._places(cluster, position)
        # 'latest' means the moment at which it is first stored, so that has to happen soon. So do the ids.
        return sum(place.waiting(each) or place != Place.of(each, position) for each, place in places.items())

    def deliveries(self, position: Position) -> Iterator[Delivery | Step]:
        """Up to the ends that the partitions have now."""
        return read_ahead(self._deliveries(position))

    def _deliveries(self, position: Position) -> Generator[Delivery | Step]:
        with closing(Cluster(self)) as cluster:
            places = self._places(cluster, position)
            if new := {each.key: place.stored() for each, place in places.items() if place != Place.of(each, position)}:
                yield Step(new)
            schemas, unknown = Schemas(None if self.format == "json" else self.schema_registry), None
            for partition, place in places.items():
                try:
                    yield from self._messages(cluster, schemas, partition, place) if place.waiting(partition) else ()
                except UnknownSchemaError as error:
                    unknown = SourceError(f"{partition.key} is not read on. {error.problem}", error.next_steps)
        if unknown:
            raise unknown

    def changes(self, cluster: Cluster, position: Position) -> dict[str, str]:
        """The topics that may no longer be those that were read, each with the reason."""
        found = {}
        for topic in self.topics:
            partitions = {each.key: each for each in cluster.partitions if each.topic == topic}
            stored: Any = {key: value for key, value in position.items() if key.startswith(f"{topic}/")}
            for key, place in ((key, Place(**value)) for key, value in stored.items()):
                if not place.reached:
                    continue
                if (partition := partitions.get(key)) is None:
                    found[topic] = f"{key} was read up to offset {place.reached}, and is gone"
                elif place.ids not in (None, partition.ids) and not place.is_confirmed(partition, cluster):
                    found[topic] = f"The topic '{topic}' has been made anew, or is on another cluster"
                elif place.reached > partition.high:
                    found[topic] = f"{key} ends at offset {partition.high}, and was read up to {place.reached}"
                if topic in found:
                    break
        return found

    def _places(self, cluster: Cluster, position: Position) -> dict[Partition, Place]:
        if changes := self.changes(cluster, position):
            raise stopped(next(iter(changes.values())), changes)
        places = {}
        for partition in cluster.partitions:
            if (place := Place.of(partition, position)) is None:
                # A partition that was added to a known topic holds only messages that came after the start.
                is_added = any(key.startswith(f"{partition.topic}/") for key in position)
                place = Place(start_of(partition, "earliest" if is_added else self.starting_offsets))
            places[partition] = place if place.ids == partition.ids else resting_on(cluster, partition, place)
        return places

    def _messages(
        self, cluster: Cluster, schemas: Schemas, partition: Partition, place: Place
    ) -> Iterator[Delivery | Step]:
        # Old brokers give topics no ids, and a log that is cut back keeps its id.
        if place.witness and cluster.witness_at(partition, place.witness[0]) not in (None, place.witness):
            problem = f"Offset {place.witness[0]} of {partition.key} holds another message than was read there"
            raise stopped(problem, [partition.topic])
        for start, end in list(place.unread(partition)):
            since = place.empty_since if place.empty_since is not None and start == place.next else start
            if start < (kept := min(partition.low, end)):
                warning = (
                    f"Offsets {start} to {kept - 1} of {partition.key} expired on the broker before they were read."
                )
                place = replace(place, next=(start := kept), empty_since=since)
                yield Step({partition.key: place.stored()}, warning)
            for messages, after, witness in cluster.read(partition, start, end):
                place = replace(
                    place, next=after, witness=witness or place.witness, empty_since=None if witness else since
                )
                step = {partition.key: place.stored()}
                if witness:
                    receipt = OffsetReceipt(self.key, place.log(partition), since, after).content_hash
                    rows = Messages(schemas.as_json(messages.values), messages.numbers)
                    yield Delivery(f"{partition.key}, offsets {start} to {after - 1}", rows, receipt, step, True)
                    since = after
                else:
                    yield Step(step)
                start = after


def resting_on(cluster: Cluster, partition: Partition, place: Place) -> Place:
    """The place, as one in the log that the partition has now."""
    return replace(place, ids=partition.ids, witness=cluster.witness_at(partition, place.reached - 1))


def stopped(change: str, topics: Collection[str]) -> SourceStoppedError:
    problem = f"{change}. Its messages may be new ones, or copies of those that were read."
    return SourceStoppedError(Stop(problem, topics=list(topics)))
