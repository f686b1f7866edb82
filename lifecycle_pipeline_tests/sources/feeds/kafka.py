import json
from contextlib import contextmanager
from types import MappingProxyType

from confluent_kafka import Consumer, TopicPartition

import lifecycle_pipeline.sources.kafka_cluster as kafka_cluster
from lifecycle_pipeline_tests.sources import java_servers, servers
from lifecycle_pipeline_tests.sources.feeds import Feed, row
from lifecycle_pipeline_tests.sources.topics import Topic


class Kafka(Feed):
    marks = java_servers.MARKS
    secret = servers.PASSWORD
    sizes = MappingProxyType({f"{kafka_cluster.__name__}._MESSAGES_PER_{each}": 2 for each in ("CALL", "BATCH")})

    def __init__(self, request, monkeypatch):
        super().__init__(request, monkeypatch)
        self.topic = Topic(monkeypatch)
        self.source = self.topic.source

    def add(self, numbers):
        for number in numbers:
            self.topic.send([json.dumps(row(number))], number % 2)

    def add_bad(self, number):
        self.topic.send([json.dumps(row(number) | {"v": "oops"})], number % 2)

    @contextmanager
    def refusing(self):
        with self.monkeypatch.context() as changed:
            changed.setenv("KAFKA_PASSWORD", f"{self.secret}, and more")
            yield

    def server_state(self):
        admin, reader = self.topic.admin, self.topic.server.client(Consumer, **{"group.id": "test"})
        ends = [reader.get_watermark_offsets(TopicPartition(self.topic.name, number), 60) for number in range(2)]
        reader.close()
        topics = sorted(name for name in admin.list_topics(timeout=60).topics if not name.startswith("__"))
        return ends, topics, [each.group_id for each in admin.list_consumer_groups().result().valid]


FEEDS = [Kafka]
