"""Agents' writes beside InfluxDB and VictoriaMetrics on the same requests, remote read of a year, and level memory.

Four clients send requests that were encoded beforehand, each for its own series, and wait for every answer. We and
InfluxDB sync before we answer. VictoriaMetrics answers from memory. The hour of 50,000 series is sent as fast as it is
taken, which is faster than real time. --only takes some of: lines, remote, year, memory.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection

import numpy as np
import polars as pl
import psutil

import lifecycle_pipeline as lp
from benchmarks import space_peers
from benchmarks.harness import figure, heading, median, options, scratch, target, timed
from lifecycle_pipeline.actions.ageing.clean_up import clean_up
from lifecycle_pipeline.actions.users import add_user
from lifecycle_pipeline.model.roles import Role
from lifecycle_pipeline_tests.api import prometheus_wire as wire
from lifecycle_pipeline_tests.orchestration.serving import free_port

CLIENTS, LINES_IN_A_REQUEST, INTERVAL = 4, 5000, 15_000
START = (int(time.time()) // 86400 - 2) * 86_400_000
RULES = [{"older_than": "30 days", "aggregate": "1 hour"}]
DATASETS = {
    "lines": {"time_field": "time", "fields": {"time": {"type": "datetime"}}},
    "prometheus": {"structure": "PROMETHEUS", "strategy": "hourly"},
}


@contextmanager
def lifecycle(folder):
    store = lp.Store(folder, create=True)
    lp.apply(store, {"strategies": {"hourly": {"rules": RULES}}, "datasets": DATASETS}, yes=True)
    add_user(store, "agent", "secret", Role.writer)
    line = [sys.executable, "-m", "lifecycle_pipeline.cli", "serve", "--port", str(port := free_port())]
    with space_peers.serving(line, port, os.environ | {"LIFECYCLE_HOME": str(folder)}) as server:
        yield server


def send(port, path, bodies):
    answer = None
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        for body in bodies:
            encoding = {} if "db=" in path else {"Content-Encoding": "snappy"}
            connection.request("POST", path, body, {"Authorization": "Token agent:secret"} | encoding)
            answer = (response := connection.getresponse()).read()
            assert response.status in (200, 204), answer
    return answer


def rate(name, server, path, by_client, count, unit):
    """Each client's first request is not timed, and not in `count`."""
    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(lambda bodies: send(server.port, path, bodies[:1]), by_client))
        process = psutil.Process(server.process.pid)
        before = sum(process.cpu_times()[:2])
        timing = timed(lambda: list(clients.map(lambda bodies: send(server.port, path, bodies[1:]), by_client)))
        used = sum(process.cpu_times()[:2]) - before
    timing.megabytes = process.memory_info().rss / 1e6
    figure(name, timing, f"{count / timing.seconds:,.0f} {unit} a second; {count / used:,.0f} a core-second")
    return count / timing.seconds


def line_requests(client, fields, requests):
    """Each has five readings of 1,000 hosts."""
    random, row = np.random.default_rng(client), pl.int_range(requests * LINES_IN_A_REQUEST, eager=True)
    values = (pl.format(f"f{at}={{}}", pl.Series(random.uniform(0, 100, len(row)).round(2))) for at in range(fields))
    series = pl.format("cpu,host=host-{},region=region-{}", row % 1000 + client * 1000, row % 10)
    stamps = (START + row // 1000 * INTERVAL) * 10**6
    lines = pl.select(pl.format("{} {} {}\n", series, pl.concat_str(values, separator=","), stamps))
    return [part.to_series().str.join("").item().encode() for part in lines.iter_slices(LINES_IN_A_REQUEST)]


def lines(folder, scale):
    for fields, goal in {10: 2, 1: 1}.items():
        heading(f"Line protocol, {fields} fields to a line, {LINES_IN_A_REQUEST:,} lines to a request")
        requests = max(1, round(50 * scale))
        bodies = [line_requests(client, fields, requests + 1) for client in range(CLIENTS)]
        count, rates = CLIENTS * requests * LINES_IN_A_REQUEST, {}
        servers = {"lifecycle": lifecycle, "InfluxDB": space_peers.influxd, "VictoriaMetrics": space_peers.victoria}
        for name, serving in servers.items():
            with serving(folder / f"{name}-{fields}") as server:
                if name == "InfluxDB":
                    server.ask("query", b"q=CREATE DATABASE lines")
                rates[name] = rate(name, server, "/write?db=lines", bodies, count, "lines")
        [status] = lp.status(lp.Store(folder / f"lifecycle-{fields}"), "lines")
        assert status.accepted == count + CLIENTS * LINES_IN_A_REQUEST
        target("against InfluxDB", rates["lifecycle"] / rates["InfluxDB"], at_least=goal)


def labels_of(series):
    name, host = f"node_metric_{series // 10 % 50}_total", f"host-{series // 500}.example:9100"
    return {"__name__": name, "cpu": str(series % 10 // 2), "instance": host, "job": "node", "mode": "ab"[series % 2]}


def remote_requests(client, series, scrapes, size):
    """One sample for each series, as Prometheus sends them. Only the bytes of values and times change."""
    own, random = range(client, series, CLIENTS), np.random.default_rng(client)
    encoded = [wire.field(1, wire.encoded_labels(labels_of(each)) + wire.encoded_sample(START, 1.0)) for each in own]
    content, ends = np.frombuffer(bytearray(b"".join(encoded)), np.uint8), np.cumsum([0, *map(len, encoded)])
    values, time_bytes = np.zeros(len(own)), len(wire.varint(START))
    for scrape in range(scrapes):
        values = (values + random.uniform(0.01, 15, len(own))).round(2)
        tail = np.frombuffer(b"\x10" + wire.varint(START + scrape * INTERVAL), np.uint8)
        content[ends[1:, np.newaxis] + np.arange(-9 - time_bytes, -1 - time_bytes)] = values.view("u1").reshape(-1, 8)
        content[ends[1:, np.newaxis] + np.arange(-1 - time_bytes, 0)] = tail
        for first in range(0, len(own), size):
            yield wire.snappy(content[ends[first] : ends[min(first + size, len(own))]].tobytes())


def remote(folder, scale):
    for size, scrapes in {2000: 40, 500: 15}.items():
        heading(f"Remote write of 48,000 series, {size:,} samples to a request")
        scrapes = max(2, round(scrapes * scale))
        bodies = [list(remote_requests(client, 48_000, scrapes, size)) for client in range(CLIENTS)]
        count, home = 48_000 * scrapes - CLIENTS * size, folder / f"remote-{size}"
        with lifecycle(home) as server:
            ours = rate("lifecycle", server, "/prometheus/prometheus/write", bodies, count, "samples")
        assert lp.status(lp.Store(home), "prometheus")[0].accepted == 48_000 * scrapes
        with space_peers.victoria(folder / f"victoria-{size}") as server:
            rate("VictoriaMetrics", server, "/api/v1/write", bodies, count, "samples")
        if size == 2000:
            target("samples a second", ours, at_least=300_000, unit="")


def year(folder, scale, repeats):
    series, now = max(10, round(100 * scale)), datetime.now(UTC)
    heading(f"One of {series} series over a year: 30 days of samples every 5 minutes, and hours before")
    names = [labels_of(each) for each in range(series)]
    keys = pl.DataFrame(
        {
            "metric": [each.pop("__name__") for each in names],
            "labels": ["{" + ",".join(f'{name}="{value}"' for name, value in each.items()) + "}" for each in names],
        }
    )
    times = pl.datetime_range(now - timedelta(days=365), now, "5m", eager=True).to_frame("time")
    rows = times.with_row_index("value").join(keys, how="cross").cast({"value": pl.Float64})
    with lifecycle(folder / "year") as server:
        lp.collect(store := lp.Store(folder / "year"), "prometheus", rows)
        lp.activate(store, "prometheus", yes=True)
        lp.run(store, "prometheus")
        clean_up(lp.Store(store.home, clock=lambda: now + timedelta(days=2)), "prometheus")
        end, matchers = int(now.timestamp() * 1000), [(name, "=", value) for name, value in labels_of(0).items()]
        for name, hints in {"its values": {}, "increase[1d]": {"function": "increase", "window": 86_400_000}}.items():
            body = wire.read_request(end - 365 * 86_400_000, end, matchers, step=86_400_000, **hints)
            asked = [timed(send, server.port, "/prometheus/prometheus/read", [body]) for _ in range(repeats + 1)]
            timing, [(_, samples)] = median(asked[1:]), wire.read_response(asked[0].result)
            timing.megabytes = 0
            figure(f"remote read for {name}, by day", timing, f"{len(samples):,} samples")
            target(name, timing.seconds * 1000, at_most=100, unit=" ms")


def memory(folder, scale):
    scrapes = max(8, round(240 * scale))
    heading(f"{scrapes * INTERVAL // 60_000} minutes of 50,000 series every 15 seconds, sent faster than real time")
    with lifecycle(folder / "memory") as server, ThreadPoolExecutor(CLIENTS) as clients:
        process, megabytes, path = psutil.Process(server.process.pid), [], "/prometheus/prometheus/write"

        def watched(client):
            for body in remote_requests(client, 50_000, scrapes, 2000):
                megabytes.append(process.memory_info().rss / 1e6)
                yield body

        timing = timed(lambda: list(clients.map(lambda each: send(server.port, path, watched(each)), range(CLIENTS))))
    peaks = [quarter.max() for quarter in np.array_split(np.array(megabytes), 4)]
    timing.megabytes = max(peaks)
    figure("lifecycle", timing, f"the peak in each quarter: {', '.join(f'{peak:.0f}' for peak in peaks)} MB")
    target("the last quarter's peak against the second's", peaks[3] / peaks[1], at_most=1.1)


def main():
    chosen = options(__doc__, only="lines,remote,year,memory")
    parts = {"lines": lines, "remote": remote, "year": lambda *both: year(*both, chosen.repeats), "memory": memory}
    for name in chosen.only.split(","):
        with scratch() as folder:
            parts[name](folder, chosen.scale)


if __name__ == "__main__":
    main()
