"""One `lifecycle up`, as the manual's page on the service sets it up."""

import shutil
import ssl
import subprocess

import httpx2
import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.actions.test_notify import HOOK, hook  # noqa: F401
from lifecycle_pipeline_tests.orchestration.serving import eventually, serving
from lifecycle_pipeline_tests.orchestration.test_demo import listening
from lifecycle_pipeline_tests.support import define


@pytest.mark.server
@pytest.mark.integration
@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_up_serves_tls_publishes_and_notifies(tmp_path, hook):  # noqa: F811
    making = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.2"
    subprocess.run([*making.split(), "-out", "cert", "-keyout", "key"], check=True, capture_output=True, cwd=tmp_path)
    store = lp.Store(tmp_path / "store", create=True)
    define(store, (), expect_every="1 hour", notify=HOOK, publish=str(tmp_path / "out"), sources=[{"kind": "stream"}])
    lp.add_user(store, "ana", "secret")
    options = ("--host", "127.0.0.2", "--tls-cert", "cert", "--tls-key", "key")
    with serving(store.home, "up", *options, cwd=tmp_path) as server:
        eventually(lambda: hook.posts)
        assert set(listening(server.family())) == {("127.0.0.1", server.port), ("127.0.0.2", server.api_port)}
        trusting = ssl.create_default_context(cafile=tmp_path / "cert")
        address = f"https://127.0.0.2:{server.api_port}"
        with httpx2.Client(base_url=address, verify=trusting, trust_env=False, timeout=60) as client:
            assert client.get("/healthz").status_code == 200
            client.post("/stream/d", json=[{"t": "2024-01-01", "v": 1}], auth=("ana", "secret")).raise_for_status()
        eventually(lambda: server.has_materialized("d", "published"), 300)
        assert pl.read_parquet(tmp_path / "out/*.parquet")["v_SUM"].to_list() == [1]
        eventually(lambda: [post["passed"] for post in hook.posts] == [False, True])
    assert server.process.returncode == 0
    assert not [path for path in store.home.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]
