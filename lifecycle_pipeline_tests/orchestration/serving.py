"""A real `lifecycle up` or `lifecycle demo`, on free ports of loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.request import Request, urlopen

import psutil


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        return reserved.getsockname()[1]


def eventually(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.5)
    return found


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    api_port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def graphql(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        with urlopen(Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})) as answer:
            return json.load(answer)["data"]

    def assets(self):
        return {
            "/".join(node["assetKey"]["path"]) for node in self.graphql("{assetNodes {assetKey {path}}}")["assetNodes"]
        }

    def has_materialized(self, *key):
        fields = "... on Asset {assetMaterializations(limit: 1) {runId}}"
        query = "query($key: [String!]!) {assetOrError(assetKey: {path: $key}) {" + fields + "}}"
        return self.graphql(query, key=key)["assetOrError"].get("assetMaterializations")

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)


@contextmanager
def serving(home, *command, cwd=None):
    port, api_port = free_port(), free_port()
    line = [sys.executable, "-m", "lifecycle_pipeline.cli", *command, "--port", str(port), "--api-port", str(api_port)]
    environment = os.environ | {"LIFECYCLE_HOME": str(home)}
    with subprocess.Popen(line, env=environment, cwd=cwd, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while "Ctrl-C" not in said:
                said += (more := process.stderr.readline())
                assert more, said
            yield Server(process, port, api_port)
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            process.wait()
