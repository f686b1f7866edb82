import re
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.support import PROJECT, add, command, define
from lifecycle_pipeline_tests.test_docs import blocks


def test_health_needs_no_user_and_tells_nothing_else(store, client):
    assert client.get("/healthz").json() == {"status": "ok"}
    assert client.head("/healthz").status_code == 200
    store.home.rename(store.home.with_name("gone"))
    answer = client.get("/healthz")
    assert (answer.status_code, answer.json()) == (503, {"status": "unavailable"})


def test_metrics(store, clock, client):
    define(store, expect_every="1 hour")
    define(store, (), name="empty")
    add(store, [("01-01 00:10", 1), ("01-01 00:20", 2), ("2025-06-01", 3)])
    lp.run(store, "d")
    clock.now += timedelta(hours=2)
    assert client.get("/metrics").status_code == 401
    answer = client.get("/metrics", auth=("reader", "pässword"))
    assert answer.headers["content-type"].startswith("text/plain; version=0.0.4")
    samples = dict(line.split() for line in answer.text.splitlines() if not line.startswith("#"))
    assert all(re.fullmatch(r'\w+\{dataset="\w+"(,\w+="\w+")*\}', name) for name in samples)
    expected = {
        'rows{dataset="d",tier="collected"}': 1,
        'rows{dataset="d",tier="rule_1"}': 1,
        'rows{dataset="empty",tier="collected"}': 0,
        'accepted_rows{dataset="d"}': 3,
        'lag_seconds{dataset="d"}': 7200,
        'check_passed{dataset="d",check="law_holds"}': 1,
        'check_passed{dataset="d",check="data_arrives"}': 0,
    }
    assert {name: float(samples[f"lifecycle_{name}"]) for name in expected} == expected
    assert int(samples['lifecycle_bytes{dataset="d",tier="collected"}']) > 0
    manual = (PROJECT / "docs/service.md").read_text()
    assert all(f"`{name}`" in manual for name in re.findall(r"# TYPE (\w+)", answer.text))


def test_up_refuses_an_open_address_without_tls_before_it_starts_anything(store):
    done = command(store, "up", "--host", "0.0.0.0")
    assert done.returncode == 1
    assert "--tls-cert" in done.stderr
    assert "Starting" not in done.stderr


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_manuals_unit(tmp_path):
    unit = tmp_path / "lifecycle.service"
    # It looks for the program.
    unit.write_text(blocks("docs/service.md", "ini")[0].replace("/opt/lifecycle/bin", str(Path(sys.executable).parent)))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert unit.name not in done.stderr
