import itertools
import json
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.collecting.rebuild import rebuild
from lifecycle_pipeline.actions.collecting.source_control import source_status
from lifecycle_pipeline.model.errors import InputError, UnconfirmedError
from lifecycle_pipeline.sources import kafka_cluster
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline_tests.sources import servers
from lifecycle_pipeline_tests.support import assert_law, command, define, select

pytestmark = pytest.mark.server
_topics = itertools.count()


@pytest.fixture(scope="module")
def cluster():
    with servers.kafka() as running:
        yield running


class Topic:
    def __init__(self, cluster, name=None):
        self.producer, self.brokers = cluster
        self.name = name or f"cpu{next(_topics)}"
        self.producer.list_topics(self.name, timeout=30)

    def send(self, values, partition=0, **how):
        for value in values:
            body = json.dumps({"t": "2024-01-01T00:00:00Z", "v": value}) if isinstance(value, int) else value
            self.producer.produce(self.name, body, partition=partition, **how)
        assert self.producer.flush(30) == 0

    def feed(self, store, **source):
        define(store, sources=[{"kind": "kafka", "brokers": self.brokers, "topics": [self.name]} | source])


@pytest.fixture
def topic(cluster):
    return Topic(cluster)


def values(store):
    return [v for (v,) in select(store, "SELECT v FROM collected ORDER BY v")]


def test_all_topics_and_partitions_are_read_once_and_bad_messages_are_kept(store, cluster, topic, monkeypatch):
    monkeypatch.setattr(kafka_cluster, "_MESSAGES_PER_BATCH", 3)
    monkeypatch.setattr(kafka_cluster, "_MESSAGES_PER_CALL", 3)
    other = Topic(cluster)
    topic.feed(store, topics=[topic.name, other.name])
    topic.send([1, b"{broken", None, b"\xff", b'{"v": 1}', b'{"t": "2024-01-01", "other": 1}', b" ", 2])
    topic.send([3, 3], partition=2)
    other.send([b'{\n "t": "2024-01-01",\n "v": 4\n}'])
    assert source_status(store, check=True)[0].lag.endswith("messages")
    lp.collect(store, "d")
    assert lp.collect(store, "d") == []
    topic.send([5], partition=2)
    assert source_status(store, check=True)[0].lag == "1 message"
    lp.collect(store, "d")
    assert values(store) == [1, 2, 3, 3, 4, 5]
    assert select(store, "SELECT line FROM rejected ORDER BY line") == [(n,) for n in range(1, 7)]
    assert_law(store)


def test_latest_is_the_end_at_the_first_poll(store, topic):
    topic.send([1])
    topic.feed(store, starting_offsets="latest")
    assert source_status(store, check=True)[0].state == "behind"
    lp.collect(store, "d")
    topic.send([2])
    topic.send([3], partition=1)
    lp.collect(store, "d")
    assert values(store) == [2, 3]


def test_rebuild_reads_only_what_has_no_receipt(store, topic):
    topic.send(range(10))
    topic.send(range(10, 20), partition=1)
    topic.feed(store, starting_offsets=json.dumps({topic.name: {"0": 7, "1": -1}}))
    lp.collect(store, "d")
    lp.run(store, "d")
    topic.send([20])
    with pytest.raises(UnconfirmedError, match=f"{topic.name}/0: from offset 4, 4 messages to read; 4 earlier"):
        rebuild(store, "d", {topic.name: {"0": 4, "1": -1}})
    with pytest.raises(InputError, match="no partition"):
        rebuild(store, "d", {topic.name: {"9": 0}}, yes=True)
    assert lp.status(store, "d")[0].accepted == 3
    rebuild(store, "d", {topic.name: {"0": 4, "1": -1}}, yes=True)
    assert values(store) == [4, 5, 6, 20]
    for _ in range(2):
        rebuild(store, "d", "earliest", yes=True)
    assert lp.query(store, "d", "all")["v_SUM", "_rows"].rows() == [(sum(range(21)), 21)]


def test_expired_offsets_are_reported(store, topic):
    topic.feed(store)
    lp.collect(store, "d")
    # The test cluster keeps about 5 MB of each partition.
    for number in range(12):
        topic.send([json.dumps({"t": "2024-01-01", "v": number}) + " " * 900_000])
    lp.collect(store, "d")
    kept = values(store)
    assert kept == list(range(12 - len(kept), 12))
    assert f"Offsets 0 to {11 - len(kept)} of {topic.name}/0 expired" in source_status(store)[0].last_error
    prune(store, [each.batch for each in lp.batches(store, "d")])
    assert store.column("SELECT value FROM positions WHERE key LIKE 'taken %'") == ["[[0, 12]]"]


def test_an_absent_broker_or_topic_is_named(store, topic):
    topic.feed(store, brokers=f"127.0.0.1:{servers.free_port()}", timeout_seconds=0.3)
    with pytest.raises(InputError, match=r"No broker answers.*refused"):
        lp.collect(store, "d")
    topic.feed(store, topics="nowhere")
    with pytest.raises(InputError, match="'nowhere' does not exist"):
        lp.collect(store, "d")


def test_following_goes_on_until_it_is_killed(store, topic, monkeypatch):
    topic.feed(store)
    monkeypatch.setenv("LIFECYCLE_HOME", str(store.home))
    line = [sys.executable, "-m", "lifecycle_pipeline.cli", "follow", "d", "--every", "0.05"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as follower:
        try:
            for number in range(2):
                topic.send([number])
                assert "1 row was accepted" in follower.stdout.readline()
            topic.send(range(2, 5000))
        finally:
            follower.send_signal(signal.SIGKILL)
    lp.collect(store, "d")
    assert values(store) == list(range(5000))


@pytest.fixture
def elsewhere(store, topic, monkeypatch):
    """The dataset has read 0 to 9. Each call puts an empty topic of that name, on another cluster, in its place."""
    monkeypatch.setenv("BROKERS", topic.brokers)
    topic.feed(store, brokers="${BROKERS}")
    topic.send(range(10), timestamp=1)
    lp.collect(store, "d")
    with ExitStack() as running:

        def move():
            other = Topic(running.enter_context(servers.kafka()), topic.name)
            monkeypatch.setenv("BROKERS", other.brokers)
            return other

        yield move


def assert_stopped(store, collected):
    with pytest.raises(InputError, match=r"(?s)has stopped.*treat_as='new'.*treat_as='same'"):
        lp.collect(store, "d")
    assert (source_status(store, check=True)[0].state, values(store)) == ("failing", list(range(collected)))


@pytest.mark.parametrize(("count", "choice"), [(4, {"treat_as": "new"}), (10, {"starting_offsets": "earliest"})])
def test_a_topic_that_is_made_anew_stops_it_however_it_grows(store, elsewhere, count, choice):
    (topic := elsewhere()).send(range(10, 10 + count))
    assert source_status(store, check=True)[0].state == "failing"
    assert_stopped(store, 10)
    with pytest.raises(lp.LifecycleError, match="treat_as"):
        rebuild(store, "d", yes=True)
    with pytest.raises(UnconfirmedError, match=f"from offset 0, {count} messages to read, as new"):
        rebuild(store, "d", **choice)
    # Its first batch has the very offsets of the old topic's.
    topic.send(range(10 + count, 20))
    rebuild(store, "d", **choice, yes=True)
    topic.send([20])
    rebuild(store, "d", "earliest", yes=True)
    assert (source_status(store, check=True)[0].state, values(store)) == ("current", list(range(21)))


def test_a_mirror_is_read_on(store, elsewhere):
    elsewhere().send(range(15), timestamp=1)
    lp.collect(store, "d")
    assert values(store) == list(range(15))


def test_a_copy_with_other_timestamps_is_read_on_once_the_command_says_so(store, elsewhere):
    elsewhere().send(range(15))
    assert_stopped(store, 10)
    assert "5 rows were added" in command(store, "rebuild", "d", "--treat-as", "same", "--yes").stderr
    rebuild(store, "d", "earliest", yes=True)
    assert values(store) == list(range(15))


@pytest.mark.parametrize("count", [4, 15])
def test_a_log_that_changes_under_the_same_ids_stops_it(store, elsewhere, count, monkeypatch):
    """So it is on brokers that give topics no ids."""
    [stored] = store.column("SELECT DISTINCT value ->> 'ids' FROM positions")
    partition = kafka_cluster.Partition
    monkeypatch.setattr(kafka_cluster, "Partition", lambda *given: partition(*given[:-1], stored))
    (topic := elsewhere()).send(range(10, 10 + count))
    assert_stopped(store, 10)
    topic.send(range(10 + count, 30))
    assert_stopped(store, 10)
    rebuild(store, "d", treat_as="new", yes=True)
    assert values(store) == list(range(30))


def test_a_log_that_was_cut_back_is_read_on_from_its_end(store, elsewhere):
    (topic := elsewhere()).send(range(6), timestamp=1)
    assert_stopped(store, 10)
    rebuild(store, "d", treat_as="same", yes=True)
    topic.send(range(10, 16))
    rebuild(store, "d", "earliest", yes=True)
    assert values(store) == list(range(16))


def prune(store, batches):
    with store.transaction():
        catalog.batches.remove(store, batches)


def test_offsets_outlast_their_receipts_as_one_range(store, topic, monkeypatch):
    monkeypatch.setattr(kafka_cluster, "_MESSAGES_PER_BATCH", 2)
    monkeypatch.setattr(kafka_cluster, "_MESSAGES_PER_CALL", 2)
    topic.send(range(20))
    topic.feed(store, name='a "name" with spaces', starting_offsets={topic.name: {"0": 2}})
    batches = [each.batch for each in lp.collect(store, "d")]
    lp.retract(store, "d", batches.pop(3), yes=True)
    prune(store, batches[::2])
    prune(store, batches[1:-1:2])
    assert sum(each.rows for each in rebuild(store, "d", "earliest", yes=True)) == 4
    prune(store, [each.batch for each in lp.batches(store, "d")])
    assert store.column("SELECT value FROM positions WHERE key LIKE 'taken %'") == ["[[0, 20]]"]
    assert (rebuild(store, "d", "earliest", yes=True), values(store)) == ([], list(range(20)))


def test_a_position_of_format_1_is_read_on_and_gets_its_ids(store, topic, elsewhere):
    [receipt] = store.column("SELECT content_hash FROM batches")
    assert receipt == f'offsets of "kafka ${{BROKERS}}" {topic.name}/0 0 10'
    store.execute("""UPDATE positions SET value = '{"next": ' || (value ->> 'next') || ', "taken": []}'""")
    assert source_status(store, check=True)[0].state == "behind"
    assert (lp.collect(store, "d"), source_status(store, check=True)[0].state) == ([], "current")
    elsewhere().send(range(10, 30))
    assert_stopped(store, 10)
