"""Real servers on loopback, for the tests and the benchmark."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pytest

from lifecycle_pipeline_tests.orchestration.serving import free_port

# With signs that would end a URL's user part.
PASSWORD = "s3c/ret@word"


@dataclass
class Database:
    scheme: str
    port: int
    connect: object  # gives a connection that commits only when told

    def url(self, password=None):
        return f"{self.scheme}://reader:{password or quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/plant"

    def run(self, *statements):
        with self.connect() as connection:
            for statement in statements:
                connection.cursor().execute(statement)
            connection.commit()


def _program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    return found or pytest.skip(f"{name} is not installed")


@contextmanager
def _server_folder():
    """Neither server runs as root, and pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="lifecycle-server-") as folder:
        how = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            how["user"] = "nobody"
        yield Path(folder), how


@contextmanager
def _running(line, how, connect, stop):
    with subprocess.Popen(line, **how) as server:
        try:
            deadline = time.monotonic() + 120
            while True:
                try:
                    connect().close()
                    break
                except Exception:
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise
                    time.sleep(0.1)
            yield
        finally:
            server.send_signal(stop)


@contextmanager
def postgresql():
    import psycopg

    programs = Path(_program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin")))).resolve().parent
    port = free_port()

    def connect(database="plant"):
        return psycopg.connect(host="127.0.0.1", port=port, user="reader", password=PASSWORD, dbname=database)

    with _server_folder() as (folder, how):
        (folder / "password").write_text(PASSWORD)
        setup = ["-D", "data", "-U", "reader", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        subprocess.run([programs / "initdb", *setup, "--no-locale"], check=True, **how)
        settings = ["-h", "127.0.0.1", "-p", str(port), "-k", "", "-F", "-c", "timezone=Asia/Tokyo"]
        with _running(
            [programs / "postgres", "-D", "data", *settings], how, lambda: connect("postgres"), signal.SIGINT
        ):
            with connect("postgres") as connection:
                connection.autocommit = True
                connection.execute("CREATE DATABASE plant")
            yield Database("postgresql", port, connect)


@contextmanager
def mariadb():
    import pymysql

    install, server, port = _program("mariadb-install-db"), _program("mariadbd", "/usr/sbin"), free_port()

    def connect():
        return pymysql.connect(host="127.0.0.1", port=port, user="reader", password=PASSWORD, database="plant")

    with _server_folder() as (folder, how):
        (folder / "setup.sql").write_text(
            f"CREATE DATABASE plant;\nGRANT ALL ON plant.* TO reader@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
        )
        shared = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M", "--skip-name-resolve"]
        subprocess.run([install, *shared, "--skip-test-db"], check=True, **how)
        settings = [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder}/socket"]
        settings += [f"--init-file={folder}/setup.sql", "--default-time-zone=+09:00"]
        with _running([server, *shared, *settings], how, connect, signal.SIGKILL):
            yield Database("mysql", port, connect)


@contextmanager
def kafka():
    """A producer, and the address of the test cluster that lives as long as it does."""
    from confluent_kafka import Producer

    producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
    [broker] = producer.list_topics(timeout=30).brokers.values()
    yield producer, f"{broker.host}:{broker.port}"
    producer.close()


@contextmanager
def s3():
    """The endpoint of a local S3 server."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield "http://{}:{}".format(*server.get_host_and_port())
    finally:
        server.stop()
