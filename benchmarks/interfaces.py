"""Each feature through each interface that offers it. Prints a Markdown table.

Every interface takes a store of its own through the same steps. Python is timed after its imports, a command with
its start-up, HTTP from the request to the last byte, and Dagster from the launch to the end of the run.
Most of the time goes to Dagster's runs. `--scale 1 --stores small,large --repeats 5` is the long form.
"""

import json
import os
import re
import shutil
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from math import ceil
from subprocess import PIPE, Popen
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import polars as pl

import lifecycle_pipeline as lp
from benchmarks import harness
from benchmarks.shapes import DAY, DESIGN, NOW
from lifecycle_pipeline.actions.users import find_user, issue_token
from lifecycle_pipeline_tests.orchestration.serving import serving

AS_OF = NOW.isoformat()
SQL = "SELECT host, avg(m0) FROM collected GROUP BY 1"
ALL_TIERS = "SELECT host, max(m0_MAX) FROM all_tiers GROUP BY 1"
LAUNCH = "mutation($run: ExecutionParams!) {launchRun(executionParams: $run) {...on LaunchRunSuccess {run {id}}}}"
RUN = "query($id: ID!) {runOrError(runId: $id) {...on Run {status endTime}}}"
LOG = "query($id: ID!) {logsForRun(runId: $id) {...on EventConnection {events {...on LogMessageEvent {message}}}}}"
SENSORS = "{repositoriesOrError {...on RepositoryConnection {nodes {sensors {sensorState {id}}}}}}"
PAUSE = "mutation($id: String) {stopSensor(id: $id) {__typename}}"


@dataclass(frozen=True)
class Feature:
    name: str
    python: object  # a function of the store
    command: list
    http: str = ""
    dagster: tuple = ()  # a job, and its config or the key of the asset to materialize
    delivers: object = None  # the file that arrives for it
    needed: bool = False  # by later steps, so Python does it where the interface cannot
    asks: bool = False  # for its plan to be confirmed


def features(store, parquet, lines, host):
    out, d = store.home.parent, {"dataset": "d"}
    where, day = f"host = '{host}'", [(NOW - timedelta(days=days)).isoformat() for days in (30, 29)]

    def query(name, by, dataset="d", **options):
        named = {"by": by} | {{"start": "from", "end": "to"}.get(key, key): value for key, value in options.items()}
        line = ["query", dataset, "--format=json", *(f"--{k.replace('_', '-')}={v}" for k, v in named.items())]
        address = f"/datasets/{dataset}/query?{urlencode(named)}"
        return Feature(name, lambda s: lp.query(s, dataset, by, **options), line, address)

    def collect(name, file, http="", dataset="d"):
        line, job = ["collect", dataset, file], ("collect_and_age", [dataset, "collected"])
        return Feature(name, lambda s: lp.collect(s, dataset, [file]), line, http, job, file, True)

    def cycle(name, dataset):
        line, job = ["run", dataset, "--as-of", AS_OF], ("collect_and_age", [dataset, "rule_1"])
        return Feature(name, lambda s: lp.run(s, dataset, as_of=NOW), line, dagster=job, needed=True)

    def confirmed(name, action, line, job, config):
        return Feature(name, partial(action, yes=True), [*line, "--yes"], dagster=(job, d | config), asks=True)

    # fmt: off
    yield collect("collect Parquet", parquet)
    yield Feature("plan", lambda s: lp.plan(s, "d", as_of=NOW), ["plan", "d", "--as-of", AS_OF],
                  dagster=("show_plan", d | {"as_of": AS_OF}))
    yield Feature("load view", lambda s: lp.run_view(s, "n"), ["load-view", "run", "n"],
                  "/zsa/api/v1/loadviews/n/start", ("load_view_n", {}))
    yield cycle("cycle", "d")
    yield query("query, daily", "1 day")
    yield query("query, hourly", "1 hour")
    yield query("query, one key and day", "1 hour", where=where, start=day[0], end=day[1])
    yield query("query, auto grain", "auto", points=500, keys="")
    yield query("query, top 10 hours", "1 hour", order_by="-m0_MAX", limit=10)
    yield query("query, hourly in order", "1 hour", order_by="-m0_MAX")
    yield Feature("sql", lambda s: lp.sql(s, "d", SQL), ["sql", "d", SQL])
    yield Feature("sql, all_tiers", lambda s: lp.sql(s, "d", ALL_TIERS), ["sql", "d", ALL_TIERS])
    yield collect("collect, with derived fields", parquet, dataset="m")
    yield cycle("cycle, with INCREASE and keep_raw", "m")
    yield query("query, daily INCREASE", "1 day", "m", columns="m0")
    yield Feature("metrics", None, [], "/metrics")
    yield Feature("status", lp.status, ["status"], "/datasets")
    yield Feature("checks", lambda s: lp.checks(s, "d"), ["status", "d", "--check"])
    yield Feature("stats", lambda s: lp.stats(s, "d"), ["stats", "d"], dagster=("show_statistics", d))
    yield collect("collect JSON lines", lines, "/stream/d")
    batch = lp.batches(store, "d", last=1)[0].batch
    yield confirmed("retract them", lambda s, yes: lp.retract(s, "d", batch, yes=yes), ["retract", "d", batch],
                    "retract", {"batch": batch})
    yield confirmed("erase one key", lambda s, yes: lp.erase(s, "d", where=where, yes=yes),
                    ["erase", "d", "--where", where], "erase", {"where": where})
    yield Feature("verify", lambda s: lp.verify(s, "d"), ["verify", "d"], dagster=("verify", d))
    yield Feature("backup", lambda s: lp.backup(s, out / "backup"), ["backup", out / "backup"],
                  dagster=("backup", {"folder": str(out / "backup")}))
    for name in ("publish", "publish again"):
        yield Feature(name, lambda s: lp.publish(s, "d", out / "published"), ["publish", "d", out / "published"])
    shutil.rmtree(out / "published", ignore_errors=True)
    yield confirmed("undo", lambda s, yes: lp.undo(s, "m", yes=yes), ["undo", "m"], "undo", {"dataset": "m"})
    lp.deactivate(store, "d")
    yield confirmed("archive", lambda s, yes: lp.unassign(s, "d", archive="old", yes=yes),
                    ["unassign", "d", "--archive", "old"], "unassign_and_archive", {"archive": "old"})
    # fmt: on


@contextmanager
def python(store):
    yield lambda feature: harness.timed(feature.python, store).seconds if feature.python else None


@contextmanager
def command(store):
    yield lambda feature: harness.command(store.home, *feature.command).seconds if feature.command else None


@contextmanager
def http(store):
    lp.add_user(store, "bench", "a password for the benchmark")
    token, _ = issue_token(store, find_user(store, "bench"))

    def ask(path, body=None):
        with urlopen(Request(url + path, body, {"token": token})) as answer:
            return answer.read()

    def seconds(feature):
        if not feature.http.endswith("/start"):
            return harness.timed(ask, feature.http, feature.delivers and feature.delivers.read_bytes()).seconds
        started = time.time()
        ask(feature.http, b"")
        while not (run := lp.view_status(store, "n").runs[0]).ended:
            time.sleep(0.2)
        assert run.is_complete, run
        return run.ended.timestamp() - started

    line = [sys.executable, "-m", "lifecycle_pipeline.cli", "serve", "--port=0"]
    with Popen(line, env=os.environ | {"LIFECYCLE_HOME": str(store.home)}, stderr=PIPE, text=True) as server:
        try:
            url = re.search(r"http://[\d.:]+", server.stderr.readline())[0]
            ask("/datasets/d/query?by=all")  # for its imports
            yield lambda feature: seconds(feature) if feature.http else None
        finally:
            server.terminate()


@contextmanager
def dagster(store):
    def seconds(feature):
        job, given = feature.dagster
        selector = {"repositoryLocationName": "lifecycle", "repositoryName": "__repository__", "jobName": job}
        run = {"selector": selector, "executionMetadata": {"tags": [{"key": "lifecycle/as_of", "value": AS_OF}]}}
        if isinstance(given, list):
            selector["assetSelection"] = [{"path": given}]
        else:
            run["runConfigData"] = json.dumps(given | ({"confirm": plan_code(feature)} if feature.asks else {}))
        if feature.delivers:
            (store.home.parent / "incoming" / given[0] / feature.delivers.name).hardlink_to(feature.delivers)
        launched = time.time()
        return ended(run)["endTime"] - launched

    def plan_code(feature):
        try:
            feature.python(store, yes="")  # the code of no plan
        except lp.UnconfirmedError as plan:
            return plan.code
        raise AssertionError(f"{feature.name} did not ask")

    def ended(run):
        run_id = server.graphql(LAUNCH, run=run)["launchRun"]["run"]["id"]
        while not (run := server.graphql(RUN, id=run_id)["runOrError"])["endTime"]:
            time.sleep(0.25)
        assert run["status"] == "SUCCESS", (run, server.graphql(LOG, id=run_id))
        return run

    with serving(store.home, "up") as server:
        # They would collect and age before they are asked to.
        for sensor in server.graphql(SENSORS)["repositoriesOrError"]["nodes"][0]["sensors"]:
            server.graphql(PAUSE, id=sensor["sensorState"]["id"])
        yield lambda feature: seconds(feature) if feature.dagster else None


INTERFACES = {"Python": python, "command": command, "HTTP": http, "Dagster": dagster}


def new_store(folder, shape, datasets, receipts, host):
    def files(name):
        (folder / "incoming" / name).mkdir(parents=True)
        return {"kind": "files", "path": str(folder / "incoming" / name / "*")}

    store, definitions = lp.Store(folder / "store", create=True), shape.definitions()
    definitions["datasets"] |= {f"other_{number}": definitions["datasets"]["d"] for number in range(1, datasets)}
    plain = definitions["datasets"]["d"]
    fields = plain["fields"] | {
        "m0": {"type": "float", "operations": ["INCREASE"]},
        "ratio": {"type": "float", "expression": "m1 / nullif(m2, 0)"},
        "at_night": {"type": "boolean", "expression": "hour(t) < 6", "operations": ["SUM"]},
    }
    definitions["datasets"] |= {
        "d": plain | {"sources": [files("d"), {"kind": "stream"}]},
        "m": plain | {"sources": [files("m")], "fields": fields, "keep_raw": {"one": {"where": f"host = '{host}'"}}},
    }
    view = {"datasets": ["d"], "scopes": ["hour", "day", "month"]}
    lp.apply(store, definitions | {"load_views": {"n": view}}, yes=True)
    for name in ("d", "m"):
        lp.activate(store, name, yes=True)
    # What a stream leaves in the catalog over two weeks. Written directly, as a million commits take an hour.
    store.execute(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?1) "
        "INSERT INTO batches (dataset, source, content_hash, rows, rejected, at, who) "
        "SELECT id, 'stream', n, 0, 0, ?2 - n * ?3, 'benchmark' FROM numbers, datasets WHERE name = 'd'",
        *(receipts, store.now(), 14 * DAY * 10**6 // receipts),
    )
    return store


def inputs(folder, shape):
    """The rows, up to 10,000 more for the day after them, and one of their hosts."""
    later = pl.concat(replace(shape, span=DAY).frames()).head(10_000).with_columns(pl.col("t") + timedelta(days=1))
    later.write_ndjson(folder / "later.jsonl")
    return shape.write_parquet(folder / "rows.parquet"), folder / "later.jsonl", later["host"][0]


def measured(interface, size, given):
    """Seconds by feature, and what became of the rows."""
    with harness.scratch() as folder:
        store, times = new_store(folder, *size, given[-1]), {}
        with interface(store) as seconds:
            for feature in features(store, *given):
                if (taken := seconds(feature)) is not None:
                    times[feature.name] = harness.Timing(taken)
                elif feature.needed:
                    feature.python(store)
        return times, sorted((each.accepted, each.deleted, each.rows) for each in lp.status(store))


def main():
    options = harness.options(__doc__, scale=0.1, repeats=1, interfaces=",".join(INTERFACES), stores="large")
    chosen = {name: INTERFACES[name] for name in options.interfaces.split(",")}
    sizes = {
        "small": (replace(DESIGN, series=2, step=600), 1, 1),
        "large": (DESIGN.scaled(options.scale / 2), *(ceil(count * options.scale) for count in (200, 1_000_000))),
    }
    timings, columns = defaultdict(lambda: defaultdict(list)), []
    with harness.scratch() as folder:
        measured(python, sizes["small"], inputs(folder, sizes["small"][0]))  # for its imports
    for size in options.stores.split(","):
        shape, datasets, receipts = sizes[size]
        print(f"{size}: rows {shape.rows:,}, datasets {datasets + 1}, earlier batches {receipts:,}", flush=True)
        with harness.scratch() as folder:
            given, outcomes = inputs(folder, shape), []
            for name, interface in [*chosen.items()] * options.repeats:
                times, outcome = measured(interface, sizes[size], given)
                for feature, timing in times.items():
                    timings[feature][f"{name}, {size}"].append(timing)
                outcomes += [outcome] if "archive" in times else []
            assert all(outcome == outcomes[0] for outcome in outcomes), "the interfaces left different rows"
        columns += [f"{name}, {size}" for name in chosen]
    print(f"\n| seconds | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}")
    for feature, by_column in timings.items():
        cells = (f"{harness.median(by_column[each]).seconds:.3f}" if by_column[each] else "" for each in columns)
        print(f"| {feature} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
