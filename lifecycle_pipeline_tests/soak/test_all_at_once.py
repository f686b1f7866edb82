"""Collectors, cycles, loads, the ways back, readers and the HTTP API on one dataset, each in a process of its own."""

import base64
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from urllib.request import Request, urlopen

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.load_views.running import run_view
from lifecycle_pipeline.actions.recovering.backup import backup
from lifecycle_pipeline.actions.recovering.erase import erase
from lifecycle_pipeline.actions.recovering.undo import undo
from lifecycle_pipeline.actions.recovering.verify import verify
from lifecycle_pipeline.actions.users import add_user
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline_tests.orchestration.serving import eventually, free_port
from lifecycle_pipeline_tests.soak import LONG, tally
from lifecycle_pipeline_tests.soak.forking import forking
from lifecycle_pipeline_tests.support import add, at, define

ROUNDS = 40 if LONG else 3
PASSWORD = "a password for tests"
SENDERS = ("file", "frame", "post")
# A batch has a key of its own, and one row for each tier: its sum is 7 only if each is seen exactly once.
AGES = {1: timedelta(0), 2: timedelta(days=3), 4: timedelta(days=20)}


@dataclass
class Shared:
    home: Path
    port: int
    began: float
    counts: dict  # the rounds that each worker has finished
    stop: object

    def now(self):
        """Eight hours a second, so that rows age and undo files are removed under the readers."""
        return at("03-01") + timedelta(hours=8 * (time.time() - self.began))

    def rows(self, key):
        return [{"t": self.now() - age, "k": key, "v": value} for value, age in AGES.items()]

    def http(self, path, body=None):
        login = {"Authorization": "Basic " + base64.b64encode(f"ann:{PASSWORD}".encode()).decode()}
        with urlopen(Request(f"http://127.0.0.1:{self.port}{path}", body, login)) as answer:
            return json.load(answer)

    def check(self, read):
        acknowledged = {f"{name}-{number}" for name in SENDERS for number in range(self.counts[name].value)}
        sums = {row["k"]: row["v"] for row in read()}
        assert set(sums.values()) <= {7} and acknowledged <= sums.keys(), (sums, acknowledged - sums.keys())


@contextmanager
def unless(reason):
    try:
        yield
    except RefusedError as refusal:
        assert reason in refusal.problem


def cycle(store, shared, number):
    with unless("is inactive"):
        lp.run(store, "d")


def take_back(store, shared, number):
    with unless("undo"):
        undo(store, "d")
    lp.activate(store, "d", yes=True)


def add_and_erase(store, shared, number):
    add(store, shared.rows("doomed"))
    assert erase(store, "d", where="k = 'doomed'", yes=True).rows == len(AGES)


def totals(store):
    return lp.query(store, "d", "all").to_dicts()


def back_up(store, shared, number):
    shared.check(lambda: totals(lp.Store(backup(store, shared.home.parent / f"backup-{number}").target)))


def by_sql(store, shared, number):
    tiers = " UNION ALL ".join(f"SELECT k, v FROM {tier}" for tier in ("collected", "rule_1", "rule_2"))
    shared.check(lambda: lp.sql(store, "d", f"SELECT k, sum(v) AS v FROM ({tiers}) GROUP BY k").to_dicts())
    assert set(lp.sql(store, "d", "SELECT sum(v) FROM history_h GROUP BY scope, k").to_series()) <= {7}


WRITERS = {
    "file": (ROUNDS * 2, lambda store, shared, n: add(store, shared.rows(f"file-{n}"))),
    "frame": (ROUNDS * 2, lambda store, shared, n: lp.collect(store, "d", pl.DataFrame(shared.rows(f"frame-{n}")))),
    "post": (
        ROUNDS * 2,
        lambda store, shared, n: shared.http("/stream/d", json.dumps(shared.rows(f"post-{n}"), default=str).encode()),
    ),
    "cycle": (ROUNDS, cycle),
    "second_cycle": (ROUNDS, cycle),
    "load": (ROUNDS, lambda store, shared, n: run_view(store, "h")),
    "undo": (ROUNDS // 3, take_back),
    "erase": (ROUNDS // 3, add_and_erase),
    "backup": (ROUNDS // 3, back_up),
}
READERS = {
    "query": lambda store, shared, n: shared.check(lambda: totals(store)),
    "sql": by_sql,
    "http_query": lambda store, shared, n: shared.check(lambda: shared.http("/datasets/d/query?by=all")),
}


def work(name, shared):
    """Readers never pause, and go on until every writer has finished, so a writer that starves hangs the test."""
    store, count = lp.Store(shared.home, clock=shared.now), shared.counts[name]
    rounds, act = WRITERS.get(name) or (sys.maxsize, READERS[name])
    while count.value < rounds and not shared.stop.value:
        act(store, shared, count.value)
        count.value += 1
        # Senders keep pace with the cycles, so that there is always something to move.
        while name in SENDERS and 2 * shared.counts["cycle"].value + 2 < count.value and not shared.stop.value:
            time.sleep(0.05)


@contextmanager
def serving_api(home, port):
    line = [sys.executable, "-m", "lifecycle_pipeline.api", "--port", str(port)]
    with subprocess.Popen(line, env=os.environ | {"LIFECYCLE_HOME": str(home)}, stderr=subprocess.PIPE) as server:
        try:
            assert b"HTTP API is at" in server.stderr.readline()
            yield
        finally:
            server.kill()


@pytest.mark.server
def test_nobody_meets_a_lock_error_or_sees_a_row_twice_or_not_at_all(store):
    fields = {"k": {"type": "text"}, "v": {"type": "integer", "operations": ["SUM"]}}
    define(store, ["2 days: 1 hour", "10 days: 1 day"], fields, sources=[{"kind": "stream"}])
    lp.apply(store, {"load_views": {"h": {"datasets": ["d"], "scopes": ["day", "month"]}}})
    add_user(store, "ann", PASSWORD)
    context, names = forking(), [*WRITERS, *READERS]
    counts = {name: context.RawValue("i") for name in names}
    shared = Shared(store.home, free_port(), time.time(), counts, context.RawValue("b"))
    workers = {name: context.Process(target=work, args=(name, shared), daemon=True) for name in names}
    with serving_api(store.home, shared.port):
        try:
            for worker in workers.values():
                worker.start()
            eventually(
                lambda: (
                    any(worker.exitcode for worker in workers.values())
                    or all(workers[name].exitcode == 0 for name in WRITERS)
                ),
                seconds=60 * ROUNDS,
            )
        finally:
            shared.stop.value = True
            for worker in workers.values():
                worker.join(60)
                worker.kill()
    assert {name: worker.exitcode for name, worker in workers.items()} == dict.fromkeys(names, 0)
    shared.check(lambda: totals(store))
    run_view(store, "h")
    for scope in ("day", "month"):
        history = lp.sql(store, "d", f"SELECT k, sum(v) AS v FROM history_h WHERE scope = '{scope}' GROUP BY k")
        shared.check(history.to_dicts)
    assert verify(store)[0].held == len(AGES) * sum(counts[name].value for name in SENDERS)
    tally("all at once", processes=len(names) + 1, **{name: count.value for name, count in counts.items()})
