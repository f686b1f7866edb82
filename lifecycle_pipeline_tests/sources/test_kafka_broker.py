"""What librdkafka's test cluster cannot show. Every source here has a right to its topic and to no group."""

import time

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import NewTopic

import lifecycle_pipeline as lp
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.sources import kafka_cluster
from lifecycle_pipeline_tests.orchestration.serving import eventually
from lifecycle_pipeline_tests.sources import java_servers
from lifecycle_pipeline_tests.sources.topics import Topic
from lifecycle_pipeline_tests.support import define, select

pytestmark = java_servers.MARKS


@pytest.fixture
def topic(store, monkeypatch):
    made = Topic(monkeypatch)
    define(store, sources=[made.source])
    return made


def collected(store):
    lp.collect(store, "d")
    return [v for (v,) in select(store, "SELECT v FROM collected ORDER BY v")]


def state(store):
    return lp.source_status(store, check=True)[0].state


def test_only_committed_messages_count_and_an_open_transaction_is_waited_for(store, topic):
    writer = topic.server.client(Producer, **{"transactional.id": topic.name})
    writer.init_transactions(60)
    for values, end in (([1, 2], writer.commit_transaction), ([100, 101], writer.abort_transaction)):
        writer.begin_transaction()
        topic.send(values, producer=writer)
        end()
    writer.begin_transaction()
    topic.send([3], producer=writer)
    topic.send([4])
    topic.send([5], partition=1)
    assert (collected(store), state(store)) == ([1, 2, 5], "current")
    writer.commit_transaction()
    writer.begin_transaction()
    topic.send([102], producer=writer)
    writer.abort_transaction()
    # The markers that end a transaction reach the log a moment after its producer is answered.
    eventually(lambda: log_of(topic)[1] == 11)
    assert (collected(store), state(store)) == ([1, 2, 3, 4, 5], "current")
    assert lp.rebuild(store, "d", "earliest", yes=True) == []
    assert select(store, "SELECT count(*) FROM rejected") == [(0,)]


def log_of(topic):
    """The offsets that hold messages, and the one at which it ends."""
    reader = topic.server.client(Consumer, **{"group.id": "test", "enable.partition.eof": True})
    reader.assign([TopicPartition(topic.name, 0, 0)])
    offsets = []
    while not (message := reader.poll(60)).error():
        offsets.append(message.offset())
    reader.close()
    return offsets, message.offset()


def test_compaction_takes_the_last_read_message_and_leaves_gaps(store, monkeypatch):
    settings = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    topic = Topic(monkeypatch, **settings)
    define(store, sources=[topic.source])
    topic.send([1], key="a")
    assert collected(store) == [1]
    for value, key in ((2, "a"), (3, "b"), (4, "a"), (None, "c"), (5, "d")):
        time.sleep(0.01)
        topic.send([value], key=key)
    eventually(lambda: log_of(topic)[0] == [2, 3, 4, 5])
    assert (collected(store), state(store)) == ([1, 3, 4, 5], "current")
    assert select(store, "SELECT line, reason FROM rejected") == [(4, "the message is empty")]
    assert lp.source_status(store)[0].last_error is None


def test_a_topic_that_is_made_anew_stops_it(store, topic):
    topic.send(range(5))
    collected(store)
    topic.finish(topic.admin.delete_topics([topic.name]))
    topic.create()
    topic.send(range(5, 20))
    with pytest.raises(InputError, match="made anew"):
        lp.collect(store, "d")
    lp.rebuild(store, "d", treat_as="new", yes=True)
    assert collected(store) == list(range(20))


def test_a_topic_without_the_right_is_named(store, topic):
    topic.finish(topic.admin.create_topics([NewTopic(f"{topic.name}-closed", 1)]))
    define(store, sources=[topic.source | {"topics": f"{topic.name}-closed"}])
    with pytest.raises(InputError, match="may not be read"):
        lp.collect(store, "d")


def test_a_broker_that_is_killed_in_a_poll_and_started_again(store, topic, monkeypatch):
    monkeypatch.setattr(kafka_cluster, "_MESSAGES_PER_BATCH", 10)
    monkeypatch.setattr(kafka_cluster, "_MESSAGES_PER_CALL", 10)
    # So that the client cannot fetch all of it ahead.
    options = topic.source["options"] | {"queued.min.messages": 1, "max.partition.fetch.bytes": 1}
    for value in range(100):
        topic.send([value])
    define(store, sources=[topic.source | {"options": options, "timeout_seconds": 5}])
    read = kafka_cluster.Cluster.read

    def killing(*given):
        for batch in read(*given):
            topic.server.stop()
            yield batch

    try:
        with monkeypatch.context() as patched, pytest.raises(InputError, match="stopped answering"):
            patched.setattr(kafka_cluster.Cluster, "read", killing)
            lp.collect(store, "d")
        assert 0 < lp.status(store)[0].accepted < 100
    finally:
        topic.server.start()
    topic.send([100])
    define(store, sources=[topic.source])
    assert collected(store) == list(range(101))
