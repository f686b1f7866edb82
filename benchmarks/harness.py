"""What the benchmarks share: options, timing in a fresh process with its peak memory, and the report."""

import argparse
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


def options(description, **extra):
    """--scale shrinks the data for a quick check. `extra` gives more options by their defaults."""
    parser = argparse.ArgumentParser(description=description)
    for name, default in ({"scale": 1.0, "repeats": 5} | extra).items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    return parser.parse_args()


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="lifecycle-bench-") as folder:
        yield Path(folder)


def size_of(folder, pattern="*"):
    return sum(path.stat().st_size for path in folder.rglob(pattern) if path.is_file())


@dataclass
class Timing:
    seconds: float
    megabytes: float = 0.0  # the process's peak resident memory
    result: object = None


def timed(work, *arguments, **keywords):
    started = time.perf_counter()
    result = work(*arguments, **keywords)
    seconds = time.perf_counter() - started
    status = Path("/proc/self/status")
    peak = int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) / 1000 if status.exists() else 0
    return Timing(seconds, peak, result)


def _prepare_then_time(prepare, arguments):
    return timed(prepare(*arguments))


def in_fresh_process(prepare, *arguments):
    """`prepare(*arguments)` imports and sets up, untimed, and returns the function to time."""
    os.sync()
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_prepare_then_time, prepare, arguments).result()


def command(home, *arguments):
    """A whole `lifecycle` command, start-up included. The result is what it printed."""
    line = [sys.executable, "-m", "lifecycle_pipeline.cli", *map(str, arguments)]
    environment = os.environ | {"LIFECYCLE_HOME": str(home)}
    timing = timed(subprocess.run, line, env=environment, capture_output=True)
    if timing.result.returncode:
        raise RuntimeError(timing.result.stderr.decode())
    return Timing(timing.seconds, result=timing.result.stdout)


def median(timings):
    """The median time, with the highest peak and the last result."""
    timings = list(timings)
    seconds = statistics.median(timing.seconds for timing in timings)
    return Timing(seconds, max(timing.megabytes for timing in timings), timings[-1].result)


def heading(text):
    print(f"\n## {text}", flush=True)


def figure(name, timing, note=""):
    memory = f"{timing.megabytes:7.0f} MB" if timing.megabytes else " " * 10
    print(f"  {name:<58}{timing.seconds:9.3f} s{memory}  {note}".rstrip(), flush=True)


def target(name, value, *, at_least=None, at_most=None, unit="×"):
    met = value >= at_least if at_least is not None else value <= at_most
    goal = f"at least {at_least:,g}" if at_least is not None else f"at most {at_most:,g}"
    print(f"  {'met   ' if met else 'MISSED'} {name}: {value:,.2f}{unit} ({goal}{unit})", flush=True)
