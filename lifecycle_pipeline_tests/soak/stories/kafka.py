"""A topic with two partitions that grows, is read again from its start, and holds a message that is no JSON."""

import json
from contextlib import ExitStack, contextmanager

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.soak.stories.steps import FIELDS, SOURCE_ADDRESS, Midway, Step, Story, poll, retract, rows
from lifecycle_pipeline_tests.sources import servers
from lifecycle_pipeline_tests.support import definitions

# What each stage adds to each partition.
_STAGES = [[[1, 2, 4, 8], [16]], [[32], ["no JSON", 64, 128]]]


@contextmanager
def _clusters(folder):
    with ExitStack() as running:
        clusters = [running.enter_context(servers.kafka()) for _ in _STAGES]
        for stage, (producer, _) in enumerate(clusters):
            producer.list_topics("cpu", timeout=30)
            for added in _STAGES[: stage + 1]:
                for partition, values in enumerate(added):
                    for value in values:
                        body = value if isinstance(value, str) else json.dumps(*rows(("04-20", "a", value)))
                        # As a mirror does, each cluster keeps the time that a message had in the last.
                        producer.produce("cpu", body, partition=partition, timestamp=1)
            assert producer.flush(30) == 0
        yield [brokers for _, brokers in clusters]


def _create(store):
    source = {"kind": "kafka", "brokers": SOURCE_ADDRESS, "topics": ["cpu"], "starting_offsets": {"cpu": {"0": 1}}}
    lp.apply(store, definitions(fields=FIELDS, sources=[source]))


STORY = Story(
    [
        Step("create", _create, 0),
        Step("read", poll, 30, Midway.SOME_ROWS),
        Step("read on", poll, 254, Midway.SOME_ROWS, stage=1),
        Step("retract", retract("cpu/0, offsets 3 to 3"), 246),
        Step("rebuild", lambda store: lp.rebuild(store, "d", "earliest", yes=True), 255, Midway.SOME_ROWS, stage=1),
        Step("find nothing new", poll, stage=1),
    ],
    servers=_clusters,
    sizes={
        "lifecycle_pipeline.sources.kafka_cluster._MESSAGES_PER_CALL": 1,
        "lifecycle_pipeline.sources.kafka_cluster._MESSAGES_PER_BATCH": 2,
        "lifecycle_pipeline.actions.collecting.commits._MOST_WAITING": 2,
    },
)
