"""Prometheus with node_exporter, and InfluxDB's own clients, against a real server. -s shows the differences."""

import json
import math
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.users import add_user
from lifecycle_pipeline.model.roles import Role
from lifecycle_pipeline_tests.orchestration.serving import eventually, free_port
from lifecycle_pipeline_tests.support import assert_law, at, define, rule, select

pytestmark = [pytest.mark.server, pytest.mark.integration]

QUESTIONS = {
    "increase": "sum(increase(node_cpu_seconds_total[20s]))",
    "increase through a reset": 'increase(promhttp_metric_handler_requests_total{job="node",code="200"}[20s])',
    "rate": 'rate(node_cpu_seconds_total{mode=~"user|system",cpu!="1"}[20s])',
    "histogram_quantile": "histogram_quantile(0.9, sum by (le) "
    '(rate(prometheus_http_request_duration_seconds_bucket{handler="/metrics"}[20s])))',
    "gauge": "node_memory_MemAvailable_bytes",
}


class Program:
    """On a port of loopback, which it keeps when it is started again."""

    def __init__(self, running, line, ready, environment=None):
        self.port, self._line, self._ready, self._environment = free_port(), line, ready, environment
        self.address, self._process = f"127.0.0.1:{self.port}", None
        running.callback(self.kill)

    def start(self):
        def is_ready():
            assert self._process.poll() is None
            with suppress(OSError), urlopen(f"http://{self.address}/{self._ready}"):
                return True

        line = [str(each).format(address=self.address, port=self.port) for each in self._line]
        self._process = subprocess.Popen(line, env=self._environment, stderr=subprocess.DEVNULL)
        eventually(is_ready)
        return self

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def ask(self, query, **times):
        """Of a Prometheus: the values, by series and time."""
        path = "query_range" if "step" in times else "query"
        with urlopen(f"http://{self.address}/api/v1/{path}?{urlencode({'query': query} | times)}") as answer:
            found = json.load(answer)
        assert "warnings" not in found, found["warnings"]
        return {
            (str(series["metric"]), moment): float(value)
            for series in found["data"]["result"]
            for moment, value in series.get("values") or [series["value"]]
        }


@pytest.fixture
def running():
    with ExitStack() as programs:
        yield programs


@pytest.fixture
def server(store, running):
    add_user(store, "agent", "pass:word", Role.writer)
    line = [sys.executable, "-m", "lifecycle_pipeline.cli", "serve", "--port", "{port}"]
    return Program(running, line, "ping", os.environ | {"LIFECYCLE_HOME": str(store.home)}).start()


def installed(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def prometheus(running, folder, settings):
    folder.mkdir()
    (folder / "config").write_text(json.dumps(settings))
    line = [installed("prometheus"), f"--config.file={folder}/config", f"--storage.tsdb.path={folder}/data"]
    return Program(running, [*line, "--web.listen-address={address}"], "-/ready")


def differences(own, other):
    shared = [place for place in own.keys() & other.keys() if own[place] and math.isfinite(own[place] - other[place])]
    shares = sorted(abs(other[place] / own[place] - 1) for place in shared) or [math.nan]
    return f"median {shares[len(shares) // 2]:.2%}, most {shares[-1]:.2%}, {len(other)} points for {len(own)}"


def test_prometheus_gets_its_answers_back(store, server, running, tmp_path):
    strategies = {"s": {"rules": [rule("30 days: 1 minute")]}}
    lp.apply(store, {"strategies": strategies, "datasets": {"d": {"structure": "PROMETHEUS", "strategy": "s"}}})
    collectors = ["--collector.disable-defaults", "--collector.cpu", "--collector.meminfo"]
    exporter = Program(
        running, [installed("prometheus-node-exporter"), "--web.listen-address={address}", *collectors], ""
    )
    login = {"basic_auth": {"username": "agent", "password": "pass:word"}}
    reads = {"remote_read": [{"url": f"http://{server.address}/prometheus/d/read", "read_recent": True} | login]}
    # With one shard, samples arrive in order.
    queue = {"queue_config": {"max_shards": 1, "batch_send_deadline": "1s", "max_backoff": "1s"}}
    scraper, reader = prometheus(running, tmp_path / "scraper", {}), prometheus(running, tmp_path / "reader", reads)
    targets = {"node": exporter.address, "prometheus": scraper.address}
    scrapes = {
        "global": {"scrape_interval": "1s"},
        "scrape_configs": [{"job_name": job, "static_configs": [{"targets": [to]}]} for job, to in targets.items()],
        "remote_write": [{"url": f"http://{server.address}/prometheus/d/write"} | login | queue],
    }
    (tmp_path / "scraper/config").write_text(json.dumps(scrapes))

    def scrape_for(seconds):
        """Until the store has a later scrape of each target."""
        until = math.ceil(time.time()) + seconds
        time.sleep(seconds)
        later = f"SELECT count(DISTINCT labels) FROM collected WHERE metric = 'up' AND epoch(time) > {until}"
        eventually(lambda: select(store, later) == [(2,)])
        return until

    for each in (exporter, scraper, reader):
        each.start()
    scrape_for(0)
    start = scrape_for(0)
    server.kill()
    time.sleep(5)
    server.start()
    scrape_for(15)
    exporter.kill()
    scrape_for(3)
    exporter.start()
    end = scrape_for(25)

    def answers(asked):
        return {name: asked.ask(query, start=start + 20, end=end, step=2) for name, query in QUESTIONS.items()}

    def raw_samples(asked):
        return {place: str(value) for place, value in asked.ask('{job=~".+"}[1h]', time=end).items()}

    whole = f"sum(increase(node_cpu_seconds_total[{end - start}s]))"
    own, own_samples, own_whole = answers(scraper), raw_samples(scraper), scraper.ask(whole, time=end)
    assert all(own.values()) and "nan" in own_samples.values()
    assert len(own["gauge"]) < len(own["increase"]), "staleness ends the gauge while the exporter is down"

    scraper.kill()
    (tmp_path / "scraper/config").write_text(json.dumps(scrapes | reads))
    scraper.start()
    scrape_for(0)
    assert raw_samples(reader) == own_samples
    for asked in (reader, scraper):
        for name, found in answers(asked).items():
            assert found == pytest.approx(own[name], rel=1e-12, nan_ok=True), name
    doubled = "SELECT count(*) - count(DISTINCT (time, metric, labels)), (SELECT count(*) FROM rejected) FROM collected"
    assert select(store, doubled) == [(0, 0)]
    print(f"\nRaw time, alone and where both hold it: no difference in {len(own_samples):,} samples or any answer.")

    later = lp.Store(store.home, clock=lambda: datetime.now(UTC) + timedelta(days=31))
    lp.activate(later, "d", yes=True)
    lp.run(later, "d")
    assert select(store, f"SELECT count(*) FROM collected WHERE epoch(time) <= {end}") == [(0,)]
    for title, asked in {"Aged time": reader, "Aged time that Prometheus still holds": scraper}.items():
        print(f"{title}:\n  increase over the whole run: {differences(own_whole, asked.ask(whole, time=end))}")
        for name, found in answers(asked).items():
            assert found.keys() >= own[name].keys(), name
            print(f"  {name}: {differences(own[name], found)}")
    # The processors' seconds add up to the clock's, so they rise evenly.
    assert reader.ask(whole, time=end) == pytest.approx(own_whole, rel=0.1)
    scraper.kill()
    server.kill()
    assert_law(store)


def test_influxdb_s_own_clients(store, server):
    version_1, version_2 = pytest.importorskip("influxdb"), pytest.importorskip("influxdb_client")
    define(store)
    tags, moment = {"a b": 'x,y=z "é"'}, at("2025-05-01 00:00:01")
    fields = {"v": 1.5e-7, "n=,": -(2**62), "ok": False, "note": 'a "b", c=\\ d\\'}
    points = [{"measurement": f"m, {n}", "tags": tags, "fields": fields, "time": moment} for n in range(4)]

    old = version_1.InfluxDBClient("127.0.0.1", server.port, "agent", "pass:word", "d", gzip=True)
    assert old.ping()
    old.create_database("d")
    old.write_points(points[:1])
    old.write_points(points[:2], time_precision="s", retention_policy="autogen", consistency="one")
    with version_2.InfluxDBClient(f"http://{server.address}", "agent:pass:word", org="o", enable_gzip=True) as new:
        assert new.ping()
        writer = new.write_api(version_2.client.write_api.SYNCHRONOUS)
        for precision, some in {"ns": points[1:3], "us": points, "ms": points[3:], "s": points}.items():
            writer.write("d", record=some, write_precision=precision)
    stored = select(store, 'SELECT measurement, t, "a b", v, "n=,", ok, note FROM collected ORDER BY 1')
    assert stored == [(each["measurement"], moment, *tags.values(), *fields.values()) for each in points]
