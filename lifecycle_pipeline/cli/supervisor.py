"""Dagster's web UI and daemon, and the HTTP API, as processes of their own, which start and stop together."""

import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import BinaryIO

import psutil

import lifecycle_pipeline
from lifecycle_pipeline.cli.terminal import say
from lifecycle_pipeline.cli.watchdog import kill_with_descendants
from lifecycle_pipeline.engine.api_address import ApiAddress
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.servers import dagster_home, running_dagster, serving_dagster

HOST = "127.0.0.1"
API_PORT = 7003
_LOOPBACK = ApiAddress(HOST)
_SETTINGS = Path(lifecycle_pipeline.__file__).with_name("orchestration") / "dagster.yaml"
_WATCHDOG = "lifecycle_pipeline.cli.watchdog"
_STOP_SECONDS = 15


def serve(store: Store, port: int, api_port: int | None, api_address: ApiAddress = _LOOPBACK) -> None:
    """Runs until Ctrl-C or SIGTERM. However it ends, it leaves no process behind."""
    url = f"http://{HOST}:{port}"
    if running := running_dagster(store):
        raise RefusedError(
            f"Dagster is running on this store already: {running.description}.", "Use that one, or stop it first."
        )
    # Held together, so that the two differ.
    with _LOOPBACK.listen(port), _reserve_for_api(api_address, api_port) as reserved:
        api_port = reserved.getsockname()[1]
    with serving_dagster(store, url):
        home = _dagster_home(store)
        environment = {
            "LIFECYCLE_HOME": str(store.home),
            "DAGSTER_HOME": str(home),
            "DAGSTER_DISABLE_TELEMETRY": "1",
            "PYTHONWARNINGS": "ignore",
        }
        dagster = ["lifecycle_pipeline.orchestration.web_server", HOST, str(port)]
        api = api_address.arguments(api_port)
        say(f"Starting Dagster on {store.home} ...")
        greeting = (
            f"Dagster is at {url}\n"
            f"  all datasets:  {url}/assets/overview\n"
            f"  the HTTP API:  {api_address.url(api_port)}/docs\n"
            "Ctrl-C stops it."
        )
        _supervise(dagster, api, environment, home, port, greeting)


def _reserve_for_api(address: ApiAddress, port: int | None) -> socket.socket:
    if port is None:
        with suppress(RefusedError):
            return address.listen(API_PORT)
    return address.listen(port or 0, "--api-port")


def _dagster_home(store: Store) -> Path:
    home = dagster_home(store)
    home.mkdir(exist_ok=True)
    if not (home / _SETTINGS.name).exists():
        shutil.copyfile(_SETTINGS, home / _SETTINGS.name)
    return home


def _supervise(
    dagster: Sequence[str], api: Sequence[str], environment: Mapping[str, str], folder: Path, port: int, greeting: str
) -> None:
    stopping = threading.Event()
    # With a handler here, the processes also start with SIGINT working, which a shell turns off in the background.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stopping.set())
    log = folder / "server.log"
    watchdog = subprocess.Popen([sys.executable, "-m", _WATCHDOG], stdin=subprocess.PIPE, bufsize=0, cwd=folder)
    with _rotating(log) as output:
        processes = [
            subprocess.Popen(
                [sys.executable, "-m", *module],
                env={**os.environ, **environment},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            for module in (dagster, api)
        ]
    family: set[psutil.Process] = set()
    announced = False
    try:
        while not stopping.is_set():
            family = _followed(family, watchdog)
            if any(process.poll() is not None for process in processes) and not stopping.is_set():
                raise RefusedError("A server stopped by itself.", f"{log} says why.", changed="No row is lost.")
            if not announced and (announced := _is_listening(port)):
                say(greeting)
            stopping.wait(2 if announced else 0.5)
    finally:
        _stop(_followed(family, watchdog), api_id=processes[-1].pid)
        watchdog.communicate()


def _rotating(path: Path) -> BinaryIO:
    """A pipe into a log file of bounded size. Dagster prints every event of every run."""
    reading, writing = os.pipe()
    logger = logging.Logger(path.name)
    logger.addHandler(RotatingFileHandler(path, maxBytes=5_000_000, backupCount=1, encoding="utf-8"))

    def copy() -> None:
        for line in os.fdopen(reading, errors="replace"):
            logger.info(line.rstrip())

    threading.Thread(target=copy, daemon=True).start()
    return os.fdopen(writing, "wb")


def _followed(family: set[psutil.Process], watchdog: subprocess.Popen[bytes]) -> set[psutil.Process]:
    """Remembered, because a process whose parent has died can no longer be found from here."""
    new = {each for each in psutil.Process().children(recursive=True) if each.pid != watchdog.pid} - family
    assert watchdog.stdin
    with suppress(BrokenPipeError):
        watchdog.stdin.writelines(b"%d\n" % each.pid for each in new)
    return new | {each for each in family if each.is_running()}


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _stop(family: set[psutil.Process], api_id: int) -> None:
    with suppress(OSError):  # the terminal may be gone, and the processes must stop even so
        say("Stopping ...")
    for process in family:
        with suppress(psutil.NoSuchProcess):
            # After the terminal's own SIGINT, a second one would make the API drop what it is doing.
            process.send_signal(signal.SIGTERM if process.pid == api_id else signal.SIGINT)
    _, remaining = psutil.wait_procs(family, timeout=_STOP_SECONDS)
    kill_with_descendants(remaining)
