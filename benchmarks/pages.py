"""The live pages on 20 M rows, raw and aged: how soon each opens, and the server's memory during a download."""

import os
import socket
import sys
import time
from contextlib import contextmanager
from urllib.parse import urlencode
from urllib.request import urlopen

import polars as pl
import psutil

import lifecycle_pipeline as lp
from benchmarks import harness
from benchmarks.harness import Timing, figure, heading, median, target, timed
from benchmarks.shapes import DESIGN, NOW
from lifecycle_pipeline.store import catalog

_SERVE = """
import sys, uvicorn
from lifecycle_pipeline.pages.app import build_pages
uvicorn.run(build_pages(), fd=int(sys.argv[1]), log_level="warning")
"""


def fill(store, shape, folder):
    """With a twentieth as many rejected rows, and a log entry for every hundred rows."""
    definitions = shape.definitions(tiers=3)
    definitions["datasets"]["d"]["input"] = {"max_rejected": 1}
    lp.apply(store, definitions)
    lp.collect(store, "d", [shape.write_parquet(folder / "rows.parquet")])
    bad = pl.select(t=pl.lit("never"), host=pl.int_range(shape.rows // 20).cast(pl.String))
    pl.concat([pl.DataFrame({"t": [NOW.isoformat()], "host": ["h"]}), bad]).write_csv(folder / "bad.csv")
    lp.collect(store, "d", [folder / "bad.csv"])
    dataset = lp.status(store)[0].dataset
    with store.transaction():
        for number in range(shape.rows // 100):
            catalog.log.add(store, dataset.id, f"100 rows of a post were accepted as batch {number}.")


@contextmanager
def serving(store):
    """The pages alone, in a process of their own, once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        line, environment = [sys.executable, "-c", _SERVE, str(listener.fileno())], {"LIFECYCLE_HOME": str(store.home)}
        with psutil.Popen(line, pass_fds=[listener.fileno()], env=os.environ | environment) as server:
            try:
                address = f"http://127.0.0.1:{listener.getsockname()[1]}/lifecycle"
                read(f"{address}/pages.css")
                yield server, f"{address}/d"
            finally:
                server.terminate()


def read(address):
    with urlopen(address) as answer:
        return answer.read().decode()


def opening(store, host, repeats):
    addresses = {
        "data": "data",
        "statistics": "statistics",
        "log": "log",
        "rejected": "rejected",
        "data, daily over everything": "data?by=day",
        "data, one host hourly": f"data?{urlencode({'by': 'hour', 'where': f'host = {host!r}'})}",
        "statistics, of a year": "statistics?period=1+year",
    }
    with serving(store) as (server, pages):
        for name, address in addresses.items():
            before = sum(server.cpu_times()[:2])
            timings = [timed(read, f"{pages}/{address}") for _ in range(repeats)]
            assert all("<tbody>" in each.result for each in timings)
            processor = (sum(server.cpu_times()[:2]) - before) / repeats
            note = f"the first time {timings[0].seconds:.3f} s; {processor:.3f} s of the server's processor time"
            figure(name, Timing(median(timings).seconds), note)
            target(f"{name} opens", median(timings).seconds, at_most=1, unit=" s")


def download(store, name, address, rows):
    """Returns the highest memory in its first and in its second half."""
    with serving(store) as (server, pages):
        started, lines, memory = time.perf_counter(), 0, []
        with urlopen(f"{pages}/{address}&format=csv") as answer:
            first = time.perf_counter() - started
            while piece := answer.read(1_000_000):
                lines += piece.count(b"\n")
                memory.append(sum(each.memory_info().rss for each in (server, *server.children())) / 1e6)
        assert lines == rows + 1, (lines, rows)
        figure(
            name, Timing(time.perf_counter() - started, max(memory)), f"{rows:,} rows, the first after {first:.2f} s"
        )
        return max(memory[: len(memory) // 2 + 1]), max(memory)


def main():
    options = harness.options(__doc__)
    shape = DESIGN.scaled(options.scale)
    with harness.scratch() as folder:
        fill(store := lp.Store(folder / "store", create=True), shape, folder)
        host = lp.query(store, "d", "all", keys="host", columns="m0")["host"][-1]
        heading(f"pages on {shape.rows:,} raw rows")
        opening(store, host, options.repeats)
        heading("downloads, with the server's memory")
        half, whole = download(store, "all raw rows", "data?by=raw&columns=m0,m1", shape.rows + 1)
        target("memory at the end, against half-way", whole / half, at_most=1.2)
        download(store, "the same, under a condition", "data?by=raw&columns=m0,m1&where=host+!%3D+'h'", shape.rows)
        download(store, "rejected rows", "rejected?offset=0", shape.rows // 20)
        download(store, "the log", "log?level=info", len(lp.logs(store, "d")))
        lp.activate(store, "d", yes=True)
        lp.run(store, "d", as_of=NOW)
        heading("pages on the same rows, aged through three tiers")
        opening(store, host, options.repeats)


if __name__ == "__main__":
    main()
