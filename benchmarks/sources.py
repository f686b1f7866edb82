"""Sources against their bare clients, the stream over HTTP, browse, and a store fed one tiny batch at a time."""

import asyncio
import base64
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial

import polars as pl

import lifecycle_pipeline as lp
from benchmarks.harness import Timing, figure, heading, in_fresh_process, median, options, scratch, target, timed
from benchmarks.paged_service import paged_service
from lifecycle_pipeline.actions.collecting.stream import Post, accept_posts
from lifecycle_pipeline.actions.querying.browse import browse
from lifecycle_pipeline.actions.users import add_user
from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.instants import to_instant
from lifecycle_pipeline.model.periods import MINUTE
from lifecycle_pipeline.model.roles import Role
from lifecycle_pipeline.sources.generator import Rhythm, generate
from lifecycle_pipeline_tests.sources import java_servers, servers

FIELDS = {"t": {"type": "datetime"}, "host": {"type": "text"}, "region": {"type": "text"}} | {
    name: {"type": "float"} for name in ("cpu", "memory", "disk")
}
DATASET = {"time_field": "t", "fields": FIELDS}
HOSTS = 200
START = to_instant(datetime(2024, 1, 1, tzinfo=UTC))
JAVA = ("-Xmx3g",)
LOGIN = ("sender", "only for this benchmark")


def frames(rows):
    end = START + max(1, rows // HOSTS) * MINUTE
    return generate(DatasetDefinition.model_validate(DATASET), START, end, Rhythm(series=HOSTS))


def json_lines(rows):
    return pl.concat(frames(rows)).write_ndjson().encode().splitlines()


@contextmanager
def new_store(**keys):
    with scratch() as folder:
        store = lp.Store(folder / "store", create=True)
        lp.apply(store, {"datasets": {"d": DATASET | keys}})
        yield store


def collected(source, rows):
    with new_store(sources=[source]) as store:
        timing = timed(lp.collect, store, "d")
        assert lp.status(store, "d")[0].accepted == rows
    return Timing(timing.seconds)


def _collecting(home):
    return partial(lp.collect, lp.Store(home), "d")


def peak_memory(name, source):
    with new_store(sources=[source]) as store:
        megabytes = in_fresh_process(_collecting, store.home).megabytes
    target(f"{name}, peak memory", megabytes, at_most=1000, unit=" MB")


def compare(name, rows, ours, bare):
    figure("collect", ours, f"{rows / ours.seconds:,.0f} a second")
    figure("the bare client", Timing(bare.seconds), f"{rows / bare.seconds:,.0f} a second")
    target(f"{name}, of the bare client's speed", 100 * bare.seconds / ours.seconds, at_least=80, unit="%")


def postgresql(rows, repeats):
    from adbc_driver_postgresql import dbapi

    table = pl.concat(frames(rows)).with_row_index("id").cast({"id": pl.Int64})
    heading(f"PostgreSQL, {table.height:,} rows of {table.width} columns, with the server on the same cores")
    os.environ["DB_PASSWORD"] = servers.PASSWORD
    with servers.postgresql() as server, dbapi.connect(server.url(), autocommit=True) as link, link.cursor() as cursor:
        cursor.adbc_ingest("readings", table.to_arrow())
        cursor.execute("ALTER TABLE readings ADD PRIMARY KEY (id)")
        cursor.execute("VACUUM ANALYZE readings")

        def bare():
            cursor.execute("SELECT * FROM readings")
            assert cursor.fetch_arrow_table().num_rows == table.height

        source = {"kind": "database", "url": server.url("${DB_PASSWORD}"), "table": "readings", "cursor": "id"}
        ours = median(collected(source, table.height) for _ in range(repeats))
        compare("PostgreSQL", table.height, ours, median(timed(bare) for _ in range(repeats)))
        peak_memory("PostgreSQL", source)


def http_service(rows, repeats):
    import requests

    lines = pl.concat(frames(rows)).with_row_index("id").write_ndjson().encode().splitlines()
    heading(f"HTTP, {len(lines):,} rows in pages of 1,000, with the service on the same cores")
    with paged_service(lines, 1000) as url:

        def bare():
            with requests.Session() as session:
                count, page = 0, 0
                while page or not count:
                    reply = session.get(url, params={"page": page}).json()
                    count, page = count + len(reply["data"]), reply["next"]
            assert count == len(lines)

        paging = {"rows": "data", "next": "next", "next_parameter": "page"}
        source = {"kind": "http", "url": url, "cursor": "id", "keys": ["id"]} | paging
        ours = median(collected(source, len(lines)) for _ in range(repeats))
        compare("HTTP", len(lines), ours, median(timed(bare) for _ in range(repeats)))
        peak_memory("HTTP", source)


def against_bare_clients(name, source, rows, clients, repeats):
    """In turns, after a round in which a Java server compiles its code."""
    rounds = [(collected(source, rows), *map(timed, clients.values())) for _ in range(repeats + 1)]
    ours, *theirs = map(median, zip(*rounds[1:], strict=True))
    for client, timing in zip(clients, theirs, strict=True):
        compare(client, rows, ours, timing)
    peak_memory(name, source)


def _kafka(producer, brokers, topics, messages, repeats):
    from confluent_kafka import Consumer, TopicPartition

    places = [(topic, partition) for topic in topics for partition in range(4)]
    for number, (topic, partition) in enumerate(places):
        share = messages[number :: len(places)]
        for at in range(0, len(share), 50_000):
            producer.produce_batch(topic, [{"value": value} for value in share[at : at + 50_000]], partition)
            producer.flush()

    def bare(per_call):
        tuning = {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10, "enable.auto.commit": False}
        consumer, left = Consumer({"bootstrap.servers": brokers, "group.id": "bare"} | tuning), len(messages)
        consumer.assign([TopicPartition(*place, 0) for place in places])
        while left:
            left -= len([message.value() for message in consumer.consume(min(per_call, left), 1)])
        consumer.close()

    source = {"kind": "kafka", "brokers": brokers, "topics": topics}
    # The client is at its best with small calls, which do not wake Python's garbage collector.
    clients = {f"Kafka, bare with {count:,} messages a call": partial(bare, count) for count in (5000, 500)}
    against_bare_clients("Kafka", source, len(messages), clients, repeats)


def kafka_test_cluster(rows, repeats):
    messages = json_lines(rows)
    # The test cluster gives a topic four partitions, and keeps about 5 MB of each.
    topics = [f"cpu{number}" for number in range(len(messages) // 120_000 + 1)]
    heading(f"Kafka, {len(messages):,} messages in {4 * len(topics)} partitions of librdkafka's test cluster")
    with servers.kafka() as (producer, brokers):
        _kafka(producer, brokers, topics, messages, repeats)


def kafka_broker(rows, repeats):
    from confluent_kafka import Producer
    from confluent_kafka.admin import AdminClient, NewTopic

    messages = json_lines(rows)
    heading(f"Kafka, {len(messages):,} messages in 4 partitions, with the broker on the same cores")
    with java_servers.kafka(JAVA) as server:
        admin = server.client(AdminClient)
        admin.create_topics([NewTopic("cpu", 4)])["cpu"].result()
        _kafka(server.client(Producer), server.brokers, ["cpu"], messages, repeats)


def cassandra(rows, repeats):
    from cassandra.auth import PlainTextAuthProvider
    from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile
    from cassandra.concurrent import execute_concurrent_with_args
    from cassandra.query import SimpleStatement, tuple_factory

    table = pl.concat(frames(rows)).cast({"t": pl.Datetime("ms", "UTC")}).with_columns(pl.col("t").to_physical())
    heading(f"Cassandra, {table.height:,} rows in {HOSTS} partitions, with the server on the same cores")
    os.environ["DB_PASSWORD"] = servers.PASSWORD
    with java_servers.cassandra(JAVA) as server:
        session, (host, port) = server.session, server.host.split(":")
        measures = "region text, cpu double, memory double, disk double"
        session.execute(f"CREATE TABLE readings (host text, t timestamp, {measures}, PRIMARY KEY (host, t))")
        lines = table.sort("host").write_ndjson().splitlines()
        insert = session.prepare(f"BEGIN UNLOGGED BATCH {'INSERT INTO readings JSON ?; ' * HOSTS} APPLY BATCH")
        execute_concurrent_with_args(session, insert, [lines[at : at + HOSTS] for at in range(0, len(lines), HOSTS)], 4)

        def bare():
            settings = {"execution_profiles": {EXEC_PROFILE_DEFAULT: ExecutionProfile(row_factory=tuple_factory)}}
            settings |= {"auth_provider": PlainTextAuthProvider("reader", servers.PASSWORD)}
            with Cluster([host], int(port), schema_metadata_enabled=False, **settings) as cluster:
                query = SimpleStatement("SELECT * FROM plant.readings", fetch_size=20_000)
                assert sum(1 for _ in cluster.connect().execute(query, timeout=120)) == table.height

        source = {"kind": "cassandra", "hosts": server.host, "table": "plant.readings", "cursor": "t"}
        source["options"] = {"username": "reader", "password": "${DB_PASSWORD}"}
        against_bare_clients("Cassandra", source, table.height, {"Cassandra": bare}, repeats)


def hbase(rows, repeats):
    import requests

    from lifecycle_pipeline.sources.hbase_gateway import Gateway

    table = pl.concat(frames(rows)).cast(pl.String).with_columns(key=pl.concat_str("host", "t"))
    heading(f"HBase, {table.height:,} rows of {table.width - 1} cells, with the servers on the same cores")
    with java_servers.hbase(JAVA) as address:
        (gateway := Gateway(f"http://{address}", "readings")).create("d")
        for part in table.iter_slices(10_000):
            gateway.put(part.unpivot(index="key", variable_name="column").with_columns(column="d:" + pl.col("column")))

        def bare():
            with requests.Session() as session:
                session.headers.update({"Accept": "application/json", "Accept-Encoding": "identity"})
                values, model = 0, {"batch": 100_000, "caching": 5000, "cacheBlocks": False}
                scanner = session.post(f"http://{address}/readings/scanner", json=model).headers["Location"]
                while (answer := session.get(scanner)).status_code == 200:
                    values += len([base64.b64decode(cell["$"]) for row in answer.json()["Row"] for cell in row["Cell"]])
                session.delete(scanner)
            assert values == table.height * (table.width - 1)

        source = {"kind": "hbase", "url": f"http://{address}", "table": "readings"}
        against_bare_clients("HBase", source, table.height, {"HBase": bare}, repeats)


async def post_all(port, bodies, connections):
    """A client that takes little from the server's cores."""
    login = base64.b64encode(":".join(LOGIN).encode())
    head = b"POST /stream/d HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Basic %b\r\nContent-Length: %d\r\n\r\n"
    waiting = iter(bodies)

    async def sender():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for body in waiting:
            writer.write(head % (login, len(body)) + body)
            answer = await reader.readuntil(b"\r\n\r\n")
            assert answer.startswith(b"HTTP/1.1 200"), answer
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", answer)[1]))
        writer.close()

    await asyncio.gather(*(sender() for _ in range(connections)))


def streamed(bodies, rows, connections):
    with new_store(sources=[{"kind": "stream"}]) as store:
        add_user(store, *LOGIN, Role.writer)
        line = [sys.executable, "-m", "lifecycle_pipeline.cli", "serve", "--port", "0"]
        with subprocess.Popen(
            line, env=os.environ | {"LIFECYCLE_HOME": str(store.home)}, stderr=subprocess.PIPE
        ) as api:
            try:
                port = int(re.search(rb"127.0.0.1:(\d+)", api.stderr.readline())[1])
                asyncio.run(post_all(port, bodies[:1], 1))
                timing = timed(asyncio.run, post_all(port, bodies[1:], connections))
            finally:
                api.terminate()
        assert lp.status(store, "d")[0].accepted == rows
    return Timing(timing.seconds / (len(bodies) - 1) * len(bodies))


def stream(rows, repeats):
    heading("The stream, over HTTP with basic authentication")
    lines = json_lines(rows)
    large = [b"\n".join(lines[at : at + 1000]) for at in range(0, len(lines), 1000)]
    single = lines[: len(lines) // 100]
    for name, bodies, count, connections, goal in (
        ("rows a second in posts of 1,000", large, len(lines), 16, 200_000),
        ("single-row posts a second", single, len(single), 64, 1000),
    ):
        timing = median(streamed(bodies, count, connections) for _ in range(repeats))
        figure(f"{len(bodies):,} posts on {connections} connections", timing)
        target(name, count / timing.seconds, at_least=goal, unit="")


def browsing(rows, repeats):
    heading(f"Browse, {rows:,} rows")
    with new_store(keys=["host"]) as store:
        figure("collect, keyed", timed(lambda: [lp.collect(store, "d", frame) for frame in frames(rows)]))
        hosts = browse(store, "d", limit=HOSTS)["host"][: 4 * repeats]
        timing = median(timed(browse, store, "d", {"host": host}) for host in hosts)
        assert timing.result.height == min(100, rows // HOSTS)
        figure("a key that no row has", Timing(timed(browse, store, "d", {"host": "none"}).seconds))
        target("a key's latest 100 records", timing.seconds * 1000, at_most=20, unit=" ms")


def tiny_batches(batches, repeats):
    heading(f"{batches:,} batches of one row, against the same rows as one batch")
    lines, queries = json_lines(batches), []
    for bodies in (lines, [b"\n".join(lines)]):
        with new_store(sources=[{"kind": "stream"}]) as store:
            started = time.perf_counter()
            for body in bodies:
                accept_posts(store, "d", [Post(body)])
            segments = store.value("SELECT count(*) FROM segments")
            figure(f"collect {len(bodies):,}", Timing(time.perf_counter() - started), f"{segments} segments are left")
            queries.append(median(timed(lp.query, store, "d", "1 hour") for _ in range(repeats)))
            figure("query by hour", Timing(queries[-1].seconds))
            lp.activate(store, "d", yes=True)
            figure("one cycle", Timing(timed(lp.run, store, "d").seconds))


PARTS = {
    postgresql: 5_000_000,
    http_service: 1_000_000,
    kafka_test_cluster: 1_000_000,
    kafka_broker: 2_000_000,
    cassandra: 600_000,
    hbase: 300_000,
    stream: 2_000_000,
    browsing: 20_000_000,
    tiny_batches: 20_000,
}

if __name__ == "__main__":
    chosen = options(__doc__, only="")
    for part, size in PARTS.items():
        if chosen.only in part.__name__:
            part(int(size * chosen.scale), chosen.repeats)
