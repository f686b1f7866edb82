"""Kafka, Cassandra, HDFS and HBase on loopback, from the libraries that java/pom.xml names."""

import atexit
import base64
import hashlib
import json
import logging
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.request import urlopen

import pytest

from lifecycle_pipeline_tests.orchestration.serving import free_port
from lifecycle_pipeline_tests.sources.servers import PASSWORD

MARKS = [pytest.mark.server, pytest.mark.integration]
# They start sooner like this. The benchmark leaves them out.
LIGHT = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx600m")
_FOLDER = Path(__file__).parent / "java"
_INTERNALS = [
    *(f"java.base/java.{name}" for name in ("io", "lang", "lang.reflect", "net", "nio", "util", "util.concurrent")),
    *(f"java.base/{name}" for name in ("java.util.concurrent.atomic", "sun.nio.ch")),
    *(f"java.base/jdk.internal.{name}" for name in ("misc", "ref")),
    *(f"java.rmi/sun.rmi.{name}" for name in ("registry", "server")),
    "java.management.rmi/com.sun.jmx.remote.internal.rmi",
    "jdk.management/com.sun.management.internal",
]


@cache
def once(server):
    """Starts it for the first test that asks, and keeps it until the run ends."""
    atexit.register((running := ExitStack()).close)
    return running.enter_context(server())


def _class_path(profile):
    if not (shutil.which("java") and shutil.which("mvn")):
        pytest.skip("Java and Maven are not installed")
    pom = _FOLDER / "pom.xml"
    listed = Path(sys.prefix, "java", f"{profile}-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}")
    if not listed.exists() or not all(Path(jar).exists() for jar in listed.read_text().split(":")):
        fetch = ["dependency:build-classpath", f"-Dmdep.outputFile={listed}"]
        subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", pom, "-P", profile, *fetch], check=True)
    return listed.read_text()


class _Java(ExitStack):
    """A folder for a server, and the process that runs in it."""

    def __init__(self, profile, flags):
        super().__init__()
        self.class_path = _class_path(profile)
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="lifecycle-server-")))
        opened = [f"--add-opens={package}=ALL-UNNAMED" for package in _INTERNALS]
        own = [f"-Djava.io.tmpdir={self.folder}", "-Djava.net.preferIPv4Stack=true", "-XX:-UsePerfData"]
        self.line = ["java", *flags, *opened, *own, "-cp", self.class_path]
        self._process = None
        self.callback(self.kill)

    def start(self, *arguments, until):
        """Returns what `until` does, once that raises no error."""
        with (log := self.folder / "log").open("ab") as output:
            line = [*self.line, *map(str, arguments)]
            self._process = subprocess.Popen(line, cwd=self.folder, stdout=output, stderr=output)
        deadline = time.monotonic() + 300
        while True:
            try:
                return until()
            except Exception as error:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"The server did not start:\n{log.read_text()[-4000:]}") from error
                time.sleep(0.3)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()


@dataclass
class Kafka:
    brokers: str  # where anybody may do anything
    guarded: str  # where 'reader' logs in, and has only the rights that it is given
    stop: object
    start: object

    def client(self, kind, **settings):
        return kind({"bootstrap.servers": self.brokers, "log_level": 0, "reconnect.backoff.max.ms": 200} | settings)


@contextmanager
def kafka(flags=LIGHT):
    from confluent_kafka.admin import AdminClient

    plain, guarded, controller = (f"127.0.0.1:{free_port()}" for _ in range(3))
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_reader="{PASSWORD}";'
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{controller}",
        "controller.listener.names": "CONTROLLER",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
        "listeners": f"PLAINTEXT://{plain},SASL_PLAINTEXT://{guarded},CONTROLLER://{controller}",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": login,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "log.dirs": "data",
        "log.cleaner.backoff.ms": 200,
        "log.cleaner.dedupe.buffer.size": 2_000_000,
        # A killed broker may register again only once its session has run out.
        "broker.session.timeout.ms": 3000,
        "broker.heartbeat.interval.ms": 300,
        "auto.create.topics.enable": "false",
        **dict.fromkeys(["offsets.topic.replication.factor", "offsets.topic.num.partitions"], 1),
        **{f"transaction.state.log.{key}": 1 for key in ("replication.factor", "min.isr", "num.partitions")},
    }

    def answers():
        assert server.client(AdminClient).list_topics(timeout=2).brokers

    with _Java("kafka", flags) as java:
        (java.folder / "settings").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        prepare = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "--config=settings"]
        subprocess.run([*java.line, *prepare], cwd=java.folder, check=True, capture_output=True)
        server = Kafka(plain, guarded, java.kill, lambda: java.start("kafka.Kafka", "settings", until=answers))
        server.start()
        yield server


@dataclass
class Cassandra:
    host: str
    session: object  # the owner's, in the keyspace 'plant', which 'reader' may only read


@contextmanager
def cassandra(flags=LIGHT):
    from cassandra.auth import PlainTextAuthProvider
    from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile

    port, between_nodes = free_port(), free_port()
    seeds = [{"seeds": f"127.0.0.1:{between_nodes}"}]
    settings = {
        "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
        "endpoint_snitch": "SimpleSnitch",
        "seed_provider": [{"class_name": "org.apache.cassandra.locator.SimpleSeedProvider", "parameters": seeds}],
        "listen_address": "127.0.0.1",
        "rpc_address": "127.0.0.1",
        "storage_port": between_nodes,
        "native_transport_port": port,
        "commitlog_sync": "periodic",
        "commitlog_sync_period": "10s",
        "num_tokens": 4,
        "auto_snapshot": False,
        "batch_size_fail_threshold": "1MiB",
        "authenticator": "PasswordAuthenticator",
        "authorizer": "CassandraAuthorizer",
        **{f"{request}_request_timeout": "60s" for request in ("read", "range", "write")},
    }
    properties = {
        "config": "file:settings",
        "storagedir": "data",
        "skip_wait_for_gossip_to_settle": 0,
        "superuser_setup_delay_ms": 0,
        "auth_bcrypt_gensalt_log2_rounds": 4,
        "unsafesystem": "true",  # no sync for each change of the schema
    }

    def connect():
        login, patient = PlainTextAuthProvider("cassandra", "cassandra"), ExecutionProfile(request_timeout=120)
        profiles = {EXEC_PROFILE_DEFAULT: patient}
        return Cluster(
            ["127.0.0.1"], port, auth_provider=login, execution_profiles=profiles, schema_metadata_enabled=False
        ).connect()

    logging.getLogger("cassandra").setLevel(logging.CRITICAL)
    with _Java("cassandra", flags) as java:
        (java.folder / "settings").write_text(json.dumps(settings))
        (java.folder / "logging.xml").write_text('<configuration><root level="OFF"/></configuration>')
        [meter] = [jar for jar in java.class_path.split(":") if Path(jar).name.startswith("jamm-")]
        line = [f"-javaagent:{meter}", "-Dcassandra-foreground=yes", "-Dlogback.configurationFile=logging.xml"]
        line += [f"-Dcassandra.{key}={value}" for key, value in properties.items()]
        session = java.start(*line, "org.apache.cassandra.service.CassandraDaemon", until=connect)
        java.callback(session.cluster.shutdown)
        session.execute("CREATE KEYSPACE plant WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}")
        session.execute(f"CREATE ROLE reader WITH LOGIN = true AND PASSWORD = '{PASSWORD}'")
        session.execute("GRANT SELECT ON KEYSPACE plant TO reader")
        session.set_keyspace("plant")
        yield Cassandra(f"127.0.0.1:{port}", session)


@contextmanager
def _answering_http(profile, flags, page):
    port = free_port()
    with _Java(profile, flags) as java:
        source = _FOLDER / f"{profile.title()}.java"
        java.start(source, port, until=lambda: urlopen(f"http://127.0.0.1:{port}/{page}", timeout=60).close())
        yield f"127.0.0.1:{port}"


def hdfs(flags=LIGHT):
    """The address of the name node's WebHDFS."""
    return _answering_http("hdfs", flags, "webhdfs/v1/ready?op=GETFILESTATUS")


def hbase(flags=LIGHT):
    """The address of the REST gateway."""
    return _answering_http("hbase", flags, "namespaces")
