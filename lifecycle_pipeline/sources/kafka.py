"""JSON messages from Kafka topics. The store keeps the offsets; no consumer group is joined."""

import json
import logging
import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import AliasChoices, BeforeValidator, Field

from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.sources.base import Delivery, Messages, Source, SourceError, Step
from lifecycle_pipeline.sources.extras import needing_extra
from lifecycle_pipeline.sources.secrets import Options, expanded, expanded_options

EARLIEST_OFFSET, LATEST_OFFSET = -2, -1
_MESSAGES_PER_BATCH = 100_000
_MESSAGES_PER_CALL = 5_000
_BYTES_PER_BATCH = 32_000_000
_NAMED = {"earliest": EARLIEST_OFFSET, "latest": LATEST_OFFSET}
# Its complaints reach users through our errors, which hide secrets.
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)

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


def _names(written: Any) -> Any:
    return [name.strip() for name in written.split(",")] if isinstance(written, str) else written


Names = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_names), Field(min_length=1)]


@dataclass(frozen=True)
class Partition:
    """Its entry in the position is the next offset, and the ranges after it that were taken before a rebuild."""

    topic: str
    number: int
    low: int
    high: int

    @property
    def key(self) -> str:
        return f"{self.topic}/{self.number}"

    def start(self, offsets: StartingOffsets) -> int:
        wanted = _NAMED[offsets] if isinstance(offsets, str) else offsets.get(self.topic, {}).get(str(self.number), -2)
        if wanted > self.high:
            problem = f"The starting offset {wanted} lies beyond the end of {self.key}, which is {self.high}."
            raise SourceError(problem, "Give a lower one, or -1 for the end.")
        return {EARLIEST_OFFSET: self.low, LATEST_OFFSET: self.high}.get(wanted, wanted)

    def unread(self, start: int, taken: list[list[int]]) -> Iterator[tuple[int, int]]:
        for first, end in [*taken, (self.high, self.high)]:
            if start < min(first, self.high):
                yield start, min(first, self.high)
            start = max(start, end)


def entry(start: int, taken: list[list[int]]) -> Any:
    return {"next": start, "taken": [pair for pair in taken if pair[1] > start]}


class KafkaSource(Source):
    unit: ClassVar[str] = "message"
    relies_on_position: ClassVar[bool] = True

    brokers: Annotated[Names, Field(validation_alias=AliasChoices("brokers", "bootstrap_servers"))]
    topics: Annotated[Names, Field(validation_alias=AliasChoices("topics", "topic"))]
    starting_offsets: Annotated[StartingOffsets, BeforeValidator(parse_offsets)] = "earliest"
    options: Options = Field(default_factory=dict)
    timeout_seconds: Annotated[float, Field(gt=0, le=600)] = 10

    @property
    def identity(self) -> str:
        return f"kafka {','.join(sorted(self.brokers))}"

    @property
    def label(self) -> str:
        return self.name or f"{','.join(self.topics)} at {self.brokers[0]}"

    @property
    def receipt_prefix(self) -> str:
        """A receipt's content hash goes on with TOPIC/PARTITION, the first offset and the one after the last."""
        return f"offsets of {json.dumps(self.key)} "

    def partitions(self) -> list[Partition]:
        with closing(_Cluster(self)) as cluster:
            return cluster.partitions()

    def backlog(self, position: Position) -> int:
        total = 0
        for partition in self.partitions():
            start, taken = self._place(partition, position)
            waiting = sum(end - first for first, end in partition.unread(start, taken))
            # 'latest' means the moment at which it is first stored, so that has to happen soon.
            total += waiting or partition.key not in position
        return total

    def deliveries(self, position: Position) -> Iterator[Delivery | Step]:
        """Up to the ends that the partitions have now."""
        with closing(_Cluster(self)) as cluster:
            places = {partition: self._place(partition, position) for partition in cluster.partitions()}
            if new := {each.key: entry(*place) for each, place in places.items() if each.key not in position}:
                yield Step(new)
            for partition, (start, taken) in places.items():
                for first, end in partition.unread(start, taken):
                    yield from self._range(cluster, partition, first, end, taken)

    def _place(self, partition: Partition, position: Position) -> tuple[int, list[list[int]]]:
        stored: Any = position.get(partition.key)
        if stored is None:
            # A partition that was added to a known topic holds only messages that came after the start.
            is_added = any(key.startswith(f"{partition.topic}/") for key in position)
            return partition.start("earliest" if is_added else self.starting_offsets), []
        if stored["next"] > partition.high:
            raise SourceError(
                f"{partition.key} ends at offset {partition.high}, and was read up to {stored['next']}.",
                "If the topic was created anew, give the source a new 'name' to read it from the start.",
            )
        return stored["next"], stored["taken"]

    def _range(
        self, cluster: "_Cluster", partition: Partition, start: int, end: int, taken: list[list[int]]
    ) -> Iterator[Delivery | Step]:
        if start < (kept := min(partition.low, end)):
            warning = f"Offsets {start} to {kept - 1} of {partition.key} expired on the broker before they were read."
            yield Step({partition.key: entry(start := kept, taken)}, warning)
        for messages, after in cluster.read(partition, start, end):
            step, receipt = (
                {partition.key: entry(after, taken)},
                f"{self.receipt_prefix}{partition.key} {start} {after}",
            )
            source = f"{partition.key}, offsets {start} to {after - 1}"
            yield Delivery(source, messages, receipt, step, tolerant=True) if messages.values else Step(step)
            start = after


class _Cluster:
    def __init__(self, source: KafkaSource) -> None:
        with needing_extra("kafka"):
            import confluent_kafka

        self._kafka: Any = confluent_kafka
        self._source = source
        self._complaint = ""
        tuning = {"group.id": "lifecycle", "fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10}
        fixed = {
            "bootstrap.servers": expanded(",".join(source.brokers)),
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            # An offset that expires during a read must come to light.
            "auto.offset.reset": "error",
            "error_cb": self._note,
            "logger": _SILENT,
        }
        self._consumer: Any = confluent_kafka.Consumer({**tuning, **expanded_options(source.options), **fixed})

    def _note(self, error: Any) -> None:
        if error.code() != self._kafka.KafkaError._ALL_BROKERS_DOWN:
            self._complaint = error.str()

    def close(self) -> None:
        self._consumer.close()

    def partitions(self) -> list[Partition]:
        consumer, seconds = self._consumer, self._source.timeout_seconds
        try:
            known = consumer.list_topics(timeout=seconds).topics
        except self._kafka.KafkaException as error:
            consumer.poll(0)
            raise SourceError(f"No broker answers: {self._complaint or error.args[0].str()}") from None
        found = []
        for topic in self._source.topics:
            if topic not in known or known[topic].error:
                raise SourceError(f"The topic '{topic}' does not exist, or may not be read.")
            for number in sorted(known[topic].partitions):
                ends = consumer.get_watermark_offsets(self._kafka.TopicPartition(topic, number), seconds)
                found.append(Partition(topic, number, *ends))
        return found

    def read(self, partition: Partition, start: int, end: int) -> Iterator[tuple[Messages, int]]:
        """Batches, each with the offset after it. Offsets may have gaps, where a log is compacted or transactional."""
        if start < end:
            self._consumer.assign([self._kafka.TopicPartition(partition.topic, partition.number, start)])
        values: list[bytes] = []
        offsets: list[int] = []
        size, heard = 0, time.monotonic()
        while start < end:
            messages, at_end = self._consume(partition, min(_MESSAGES_PER_CALL, end - start), start)
            if messages or at_end is not None:
                heard = time.monotonic()
            elif time.monotonic() - heard > self._source.timeout_seconds:
                raise SourceError(f"The broker of {partition.key} has stopped answering. {self._complaint}")
            numbers = list(map(self._kafka.Message.offset, messages))
            wanted = bisect_left(numbers, end)
            bodies = list(map(self._kafka.Message.value, messages[:wanted]))
            # A message without a value would pass for an empty line, and vanish uncounted.
            has_blanks = not all(bodies) or any(map(bytes.isspace, bodies))
            values += [(body or b"").strip() or b"null" for body in bodies] if has_blanks else bodies
            offsets += numbers[:wanted]
            size += sum(map(len, messages))
            start = min(end, at_end if at_end is not None else numbers[-1] + 1 if numbers else start)
            # An open transaction holds back what follows it, until a later poll.
            end = start if at_end is not None else end
            if start == end or len(values) >= _MESSAGES_PER_BATCH or size >= _BYTES_PER_BATCH:
                yield Messages(values, offsets), start
                values, offsets, size, heard = [], [], 0, time.monotonic()

    def _consume(self, partition: Partition, most: int, start: int) -> tuple[list[Any], int | None]:
        """Messages, and the offset at which the partition has no more to give, if that was reached."""
        messages = self._consumer.consume(most, 0.05)
        errors = list(map(self._kafka.Message.error, messages))
        if (error := next(filter(None, errors), None)) is None:
            return messages, None
        if error.code() != self._kafka.KafkaError._PARTITION_EOF:
            raise SourceError(f"{partition.key} cannot be read after offset {start}: {error.str()}")
        at = next(place for place, each in enumerate(errors) if each is error)
        return messages[:at], messages[at].offset()
