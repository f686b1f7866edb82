"""Redis, PostgreSQL and workers on loopback, for the tests and the benchmark."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock
from urllib.parse import quote

import dagster as dg
import psutil

import lifecycle_pipeline
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.paths import segment_folder
from lifecycle_pipeline_tests.sources import servers

SETTINGS = Path(lifecycle_pipeline.__file__).with_name("orchestration") / "dagster.yaml"
STORAGE = "storage:\n  postgres:\n    postgres_url: {env: LIFECYCLE_DAGSTER_DATABASE}\n"


@contextmanager
def redis_server():
    import redis

    program, port = servers._program("redis-server"), servers.free_port()
    url = f"redis://:{quote(servers.PASSWORD, safe='')}@127.0.0.1:{port}/0"

    def connect():
        (client := redis.from_url(url)).ping()
        return client

    line = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--requirepass", servers.PASSWORD]
    with servers._server_folder() as (_, how), servers._running(line, how, connect, signal.SIGKILL):
        yield url


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def family(worker):
    return [process := psutil.Process(worker.pid), *process.children(recursive=True)]


def kill(worker):
    """As a machine dies: all of its processes at once."""
    if worker.poll() is None:
        os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()


@dataclass
class Cluster:
    folder: Path
    instance: dg.DagsterInstance
    workers: list = field(default_factory=list)

    def start_workers(self, count, traced=False):
        import celery

        for number in range(len(self.workers), len(self.workers) + count):
            line = [sys.executable, "-m", "lifecycle_pipeline.cli", "worker"]
            if traced:
                tracing = ["-f", "--seccomp-bpf", "-e", "trace=/^open", "-o", self.folder / f"{number}.trace"]
                line = [servers._program("strace"), *tracing, *line]
            with (self.folder / f"{number}.log").open("w") as log:
                how = {"cwd": self.folder, "stdout": log, "stderr": log, "start_new_session": True}
                self.workers.append(subprocess.Popen(line, **how))
        with celery.Celery(broker=os.environ["LIFECYCLE_BROKER"]) as app:
            alive = sum(worker.poll() is None for worker in self.workers)
            wait_until(lambda: len(app.control.ping(limit=alive)) == alive)

    def opened(self):
        """Every attempt of a traced worker to open a file."""
        return "".join(path.read_text() for path in self.folder.glob("*.trace"))

    def slice_runs(self):
        """Newest first."""
        return self.instance.get_runs(dg.RunsFilter(job_name="summarise_slices"))

    def takers(self, run):
        """Each slice's workers, in the order in which they took it."""
        found = {}
        for entry in self.instance.all_logs(run.run_id, of_type=dg.DagsterEventType.ENGINE_EVENT):
            if worker := entry.dagster_event.engine_event_data.metadata.get("Celery worker"):
                found.setdefault(entry.step_key, []).append(worker.value)
        return found

    @contextmanager
    def killing_mid_slice(self, store, name="d"):
        """Kills the worker that reads the second segment. That is a pipe until then, so the moment cannot be missed."""
        dataset = load_dataset(store, name)
        path = segment_folder(store, dataset) / catalog.segments.live(store, dataset)[1].file
        original = path.rename(path.with_suffix(".aside"))
        os.mkfifo(path)

        def writer():
            with suppress(OSError):  # until there is a reader
                return os.open(path, os.O_WRONLY | os.O_NONBLOCK)

        def reads_it(worker):
            files = (file for process in family(worker) for file in Path(f"/proc/{process.pid}/fd").iterdir())
            return any(os.path.realpath(file) == str(path) for file in files)

        def strike():
            pipe = wait_until(writer)
            try:
                [victim] = wait_until(lambda: [each for each in self.workers if each.poll() is None and reads_it(each)])
                kill(victim)
            finally:
                original.replace(path)
                os.close(pipe)

        with ThreadPoolExecutor(1) as pool:
            striking = pool.submit(strike)
            yield
            striking.result()


@contextmanager
def cluster(folder, slice_seconds):
    """This process plays the store's machine."""
    with ExitStack() as stack:
        database, broker = stack.enter_context(servers.postgresql()), stack.enter_context(redis_server())
        environment = {
            "LIFECYCLE_BROKER": broker,
            "LIFECYCLE_DAGSTER_DATABASE": database.url().replace("postgresql:", "postgresql+psycopg2:"),
            "LIFECYCLE_WORKERS_FROM_ROWS": "1",
            "LIFECYCLE_SLICE_SECONDS": str(slice_seconds),
        }
        stack.enter_context(mock.patch.dict(os.environ, environment))
        (folder / "dagster.yaml").write_text(SETTINGS.read_text() + STORAGE)
        found = Cluster(folder, stack.enter_context(dg.DagsterInstance.from_config(str(folder))))
        try:
            yield found
        finally:
            for worker in found.workers:
                kill(worker)
