"""Asking a Kafka cluster for its partitions and their messages."""

import logging
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import xxhash

from lifecycle_pipeline.sources.base import Messages, SourceError
from lifecycle_pipeline.sources.extras import needing_extra
from lifecycle_pipeline.sources.secrets import expanded, expanded_options

if TYPE_CHECKING:
    from lifecycle_pipeline.sources.kafka import KafkaSource

_MESSAGES_PER_BATCH = 100_000
# Python's garbage collector runs once 700 new objects are alive, and then takes longer than reading them does.
_MESSAGES_PER_CALL = 500
_BYTES_PER_BATCH = 32_000_000
# Its complaints reach users through our errors, which hide secrets.
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)

# A message's offset, and a hash of its timestamp, key and value.
Witness = list[int]


@dataclass(frozen=True)
class Partition:
    topic: str
    number: int
    low: int
    high: int
    ids: str  # of the cluster and the topic

    @property
    def key(self) -> str:
        return f"{self.topic}/{self.number}"


def _witness(message: Any) -> Witness:
    return [
        message.offset(),
        xxhash.xxh3_64_intdigest(repr((message.timestamp()[1], message.key(), message.value())).encode()),
    ]


def _joined(offsets: list[Sequence[int]], count: int) -> Sequence[int]:
    span = range(offsets[0][0], offsets[-1][-1] + 1) if count else range(0)
    return span if len(span) == count else list(chain.from_iterable(offsets))


class Cluster:
    def __init__(self, source: "KafkaSource") -> None:
        with needing_extra("kafka"):
            import confluent_kafka

        self._kafka: Any = confluent_kafka
        self._source = source
        self._complaint, self._is_refused = "", False
        tuning = {"group.id": "lifecycle", "fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10}
        brokers = expanded(",".join(source.brokers))
        self._settings: Any = {**expanded_options(source.options), "bootstrap.servers": brokers, "logger": _SILENT}
        fixed = {
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            # An offset that expires during a read must come to light.
            "auto.offset.reset": "error",
            "error_cb": self._note,
        }
        self._consumer: Any = confluent_kafka.Consumer({**tuning, **self._settings, **fixed})
        # The partition and offset that the consumer gives next.
        self._at: tuple[Partition, int] | None = None

    def _note(self, error: Any) -> None:
        if error.code() != self._kafka.KafkaError._ALL_BROKERS_DOWN:
            self._complaint = error.str()
        self._is_refused |= error.code() == self._kafka.KafkaError._AUTHENTICATION

    def close(self) -> None:
        self._consumer.close()

    def _metadata(self) -> Any:
        """Asked with growing patience, as the client itself would go on trying a wrong password until the end."""
        seconds, deadline = 0.5, time.monotonic() + self._source.timeout_seconds
        while True:
            try:
                return self._consumer.list_topics(timeout=max(0.01, min(seconds, deadline - time.monotonic())))
            except self._kafka.KafkaException as error:
                self._consumer.poll(0)
                if self._is_refused:
                    raise SourceError(f"The broker refuses the login: {self._complaint}") from None
                if time.monotonic() >= deadline:
                    raise SourceError(f"No broker answers: {self._complaint or error.args[0].str()}") from None
                seconds *= 2

    @cached_property
    def partitions(self) -> list[Partition]:
        consumer, seconds = self._consumer, self._source.timeout_seconds
        cluster = self._metadata()
        topics, known = list(dict.fromkeys(self._source.topics)), cluster.topics
        for topic in topics:
            if topic not in known or known[topic].error:
                raise SourceError(f"The topic '{topic}' does not exist, or may not be read.")
        # Only an admin client tells a topic's id, and it asks nobody but the controller.
        admin, described = None, {}
        if cluster.controller_id in cluster.brokers:
            from confluent_kafka.admin import AdminClient

            admin = AdminClient(self._settings)
            described = admin.describe_topics(self._kafka.TopicCollection(topics), request_timeout=seconds)
        ends = {
            (topic, number): consumer.get_watermark_offsets(self._kafka.TopicPartition(topic, number), seconds)
            for topic in topics
            for number in sorted(known[topic].partitions)
        }
        ids = {
            topic: f"{cluster.cluster_id} {described[topic].result().topic_id if admin is not None else ''}"
            for topic in topics
        }
        return [Partition(topic, number, low, high, ids[topic]) for (topic, number), (low, high) in ends.items()]

    def witness_at(self, partition: Partition, offset: int) -> Witness | None:
        """None if the log has no message there."""
        if not partition.low <= offset < partition.high:
            return None
        self._go_to(partition, offset)
        messages, _ = self._consume(partition, 1, offset)
        return _witness(messages[0]) if messages and messages[0].offset() == offset else None

    def _go_to(self, partition: Partition, offset: int) -> None:
        if self._at != (partition, offset):
            self._consumer.assign([self._kafka.TopicPartition(partition.topic, partition.number, offset)])

    def read(self, partition: Partition, start: int, end: int) -> Iterator[tuple[Messages, int, Witness | None]]:
        """Batches, each with the offset after it and its last message. A compacted or transactional log has gaps."""
        if start < end:
            self._go_to(partition, start)
        values: list[bytes] = []
        offsets: list[Sequence[int]] = []
        size, last = 0, None
        while start < end:
            messages, at_end = self._consume(partition, min(_MESSAGES_PER_CALL, end - start), start)
            numbers = self._offsets(messages)
            start = min(end, at_end if at_end is not None else numbers[-1] + 1)
            del messages[bisect_left(numbers, end) :]
            if messages:
                bodies = list(map(self._kafka.Message.value, messages))
                bodies = bodies if all(bodies) else [body or b"" for body in bodies]
                values += bodies
                offsets.append(numbers[: len(messages)])
                size, last = size + sum(map(len, bodies)), messages[-1]
                messages.clear()
            # An open transaction holds back what follows it, until a later poll.
            end = start if at_end is not None else end
            if start == end or len(values) >= _MESSAGES_PER_BATCH or size >= _BYTES_PER_BATCH:
                yield Messages(values, _joined(offsets, len(values))), start, None if last is None else _witness(last)
                values, offsets, size, last = [], [], 0, None

    def _offsets(self, messages: list[Any]) -> Sequence[int]:
        span = range(messages[0].offset(), messages[-1].offset() + 1) if messages else range(0)
        return span if len(span) == len(messages) else list(map(self._kafka.Message.offset, messages))

    def _consume(self, partition: Partition, most: int, start: int) -> tuple[list[Any], int | None]:
        """Messages, and the offset at which the partition has no more to give, if that was reached."""
        asked_at, self._at = time.monotonic(), None
        while True:
            messages = self._consumer.consume(most, 0.05)
            if any(map(self._kafka.Message.error, messages)):
                messages, end = self._before_end(partition, messages, start)
                if end is not None:
                    return messages, end
            if messages:
                self._at = (partition, messages[-1].offset() + 1)
                return messages, None
            if time.monotonic() - asked_at > self._source.timeout_seconds:
                raise SourceError(f"The broker of {partition.key} has stopped answering. {self._complaint}")

    def _before_end(self, partition: Partition, mixed: list[Any], start: int) -> tuple[list[Any], int | None]:
        """The client gives its errors, and the partition's end, among the messages."""
        messages, codes = [], self._kafka.KafkaError
        for message in mixed:
            if not (error := message.error()):
                messages.append(message)
            elif error.code() == codes._PARTITION_EOF:
                return messages, message.offset()
            # It looks for its group's coordinator even though it joins no group, and needs no right to one.
            elif error.code() != codes.GROUP_AUTHORIZATION_FAILED:
                raise SourceError(f"{partition.key} cannot be read after offset {start}: {error.str()}")
        return messages, None
