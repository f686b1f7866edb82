import os
import shutil
import ssl
import subprocess
import sys

import httpx2
import pytest

from lifecycle_pipeline.api.server import serve
from lifecycle_pipeline.engine.api_address import ApiAddress
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline_tests.support import command


def test_another_address_than_loopback_needs_tls(store):
    with pytest.raises(LifecycleError, match="in the clear"):
        serve(store, ApiAddress("0.0.0.0"), 0)


@pytest.mark.server
@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_the_command_serves_over_tls_and_stops_on_sigterm(store, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    making = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*making.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    command(store, "user", "add", "ana", "--role", "reader", "--password-stdin", stdin="\ufeffsecret\r\n")
    line = [
        sys.executable,
        "-m",
        "lifecycle_pipeline.cli",
        "serve",
        "-p",
        "0",
        "--tls-cert",
        certificate,
        "--tls-key",
        key,
    ]
    environment = os.environ | {"LIFECYCLE_HOME": str(store.home)}
    with subprocess.Popen(line, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[5].rstrip(",")
            trusting = ssl.create_default_context(cafile=certificate)
            with httpx2.Client(base_url=url, verify=trusting, trust_env=False, timeout=60) as client:
                assert client.get("/datasets", auth=("ana", "secret")).json() == []
        finally:
            server.terminate()
        assert "Traceback" not in server.stderr.read()
