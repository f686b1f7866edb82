"""A topic on the real Kafka."""

import json
import uuid

from confluent_kafka import Producer
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from lifecycle_pipeline_tests.orchestration.serving import eventually
from lifecycle_pipeline_tests.sources import java_servers
from lifecycle_pipeline_tests.sources.servers import PASSWORD


class Topic:
    """Its `source` logs in with SASL, as a user who may read this topic and nothing else."""

    def __init__(self, monkeypatch, **settings):
        monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
        self.server, self.name = java_servers.once(java_servers.kafka), f"cpu-{uuid.uuid4().hex[:8]}"
        self.admin = self.server.client(AdminClient)
        right = (ResourcePatternType.LITERAL, "User:reader", "*", AclOperation.READ, AclPermissionType.ALLOW)
        self.finish(self.admin.create_acls([AclBinding(ResourceType.TOPIC, self.name, *right)]))
        self.create(**settings)
        login = {"sasl.mechanism": "PLAIN", "sasl.username": "reader", "sasl.password": "${KAFKA_PASSWORD}"}
        self.source = {"kind": "kafka", "brokers": self.server.guarded, "topics": [self.name], "timeout_seconds": 60}
        self.source["options"] = {"security.protocol": "SASL_PLAINTEXT", **login}

    def finish(self, futures):
        return [each.result() for each in futures.values()]

    def create(self, **settings):
        self.finish(self.admin.create_topics([NewTopic(self.name, 2, config=settings)]))
        eventually(lambda: self.admin.list_topics(self.name, timeout=60).topics[self.name].partitions)
        self.producer = self.server.client(Producer)

    def send(self, values, partition=0, *, producer=None, **how):
        """A number stands for a row with that `v`."""
        producer = self.producer if producer is None else producer
        for value in values:
            body = json.dumps({"t": "2024-01-01T00:00:00Z", "v": value}) if isinstance(value, int) else value
            producer.produce(self.name, body, partition=partition, **how)
        assert producer.flush(60) == 0
