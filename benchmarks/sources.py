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
from lifecycle_pipeline_tests.sources import servers

FIELDS = {"t": {"type": "datetime"}, "host": {"type": "text"}, "region": {"type": "text"}} | {
    name: {"type": "float"} for name in ("cpu", "memory", "disk")
}
DATASET = {"time_field": "t", "fields": FIELDS}
HOSTS = 200
START = to_instant(datetime(2024, 1, 1, tzinfo=UTC))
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


def kafka(rows, repeats):
    from confluent_kafka import Consumer, TopicPartition

    messages = json_lines(rows)
    # The test cluster gives a topic four partitions, and keeps about 5 MB of each.
    topics = [f"cpu{number}" for number in range(len(messages) // 120_000 + 1)]
    places = [(topic, partition) for topic in topics for partition in range(4)]
    heading(f"Kafka, {len(messages):,} messages in {len(places)} partitions of the test cluster")
    with servers.kafka() as (producer, brokers):
        for number, (topic, partition) in enumerate(places):
            producer.produce_batch(topic, [{"value": value} for value in messages[number :: len(places)]], partition)
            producer.flush()

        def bare():
            tuning = {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10, "enable.auto.commit": False}
            consumer, left = Consumer({"bootstrap.servers": brokers, "group.id": "bare"} | tuning), len(messages)
            consumer.assign([TopicPartition(*place, 0) for place in places])
            while left:
                left -= len([message.value() for message in consumer.consume(min(5000, left), 1)])
            consumer.close()

        source = {"kind": "kafka", "brokers": brokers, "topics": topics}
        ours = median(collected(source, len(messages)) for _ in range(repeats))
        compare("Kafka", len(messages), ours, median(timed(bare) for _ in range(repeats)))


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
    kafka: 1_000_000,
    stream: 2_000_000,
    browsing: 20_000_000,
    tiny_batches: 20_000,
}

if __name__ == "__main__":
    chosen = options(__doc__, only="")
    for part, size in PARTS.items():
        if chosen.only in part.__name__:
            part(int(size * chosen.scale), chosen.repeats)
