"""Dagster with many datasets: loading the definitions, idle sensor ticks, `status`, and a small cycle's whole run."""

import os
import time
from datetime import UTC, datetime, timedelta

import polars as pl

import lifecycle_pipeline as lp
from benchmarks import harness
from lifecycle_pipeline_tests.orchestration.serving import eventually, serving

RULES = [
    {"older_than": "7 days", "aggregate": "1 hour", "every": "0 minutes"},
    {"older_than": "3 months", "aggregate": "1 day"},
    {"older_than": "5 years", "delete": True},
]
FIELDS = {"t": {"type": "datetime"}, "host": {"type": "text"}} | {f"m{n}": {"type": "float"} for n in range(8)}
LAUNCH = """mutation($assets: [AssetKeyInput!]) {
  launchRun(executionParams: {selector: {repositoryLocationName: "lifecycle", repositoryName: "__repository__",
    jobName: "collect_and_age", assetSelection: $assets}}) {...on LaunchRunSuccess {run {id}}}}"""
RUN = "query($id: ID!) {runOrError(runId: $id) {...on Run {status endTime}}}"
PAUSE = """mutation($id: String) {stopSensor(id: $id) {__typename}}"""
SENSOR = """{sensorOrError(sensorSelector: {repositoryLocationName: "lifecycle", repositoryName: "__repository__",
  sensorName: "age_due_rows"}) {...on Sensor {sensorState {id}}}}"""


def rows(days_ago):
    start = datetime.now(UTC) - timedelta(days=days_ago)
    times = pl.datetime_range(start, start + timedelta(minutes=999), "1m", eager=True)
    return pl.DataFrame({"t": times}).with_columns(host=pl.lit("a"), **{f"m{n}": pl.lit(1.5) for n in range(8)})


def make_store(home, count):
    """Active datasets that each watch a folder, with nothing due."""
    store, names = lp.Store(home, create=True), [f"d{number}" for number in range(count)]
    datasets = {
        name: {
            "time_field": "t",
            "strategy": "s",
            "fields": FIELDS,
            "sources": [{"kind": "files", "path": str(home / "incoming" / name / "*.csv")}],
        }
        for name in names
    }
    lp.apply(store, {"strategies": {"s": {"rules": RULES}}, "datasets": datasets})
    for name in names:
        (home / "incoming" / name).mkdir(parents=True)
        lp.activate(store, name, yes=True)
        lp.collect(store, name, rows(1))
    return store


def loading(home):
    os.environ["LIFECYCLE_HOME"] = str(home)

    def load():
        from lifecycle_pipeline.definitions import defs

        defs.get_repository_def().load_all_definitions()

    return load


def idle_ticks(home, repeats):
    import dagster as dg

    from lifecycle_pipeline.orchestration.factory import build_definitions
    from lifecycle_pipeline_tests.orchestration.driving import tick

    os.environ["LIFECYCLE_HOME"] = str(home)
    defs = build_definitions()
    with dg.instance_for_test() as instance:
        # A source's first poll changes its page, so the pages follow the other sensors.
        for sensor in defs.sensors:
            tick(instance, sensor.name, defs=defs)
        while tick(instance, "report_changes", defs=defs).skip_message != "Nothing has changed.":
            pass
        for sensor in defs.sensors:
            timing = harness.median(harness.timed(tick, instance, sensor.name, defs=defs) for _ in range(repeats))
            assert not timing.result.run_requests, sensor.name
            yield sensor.name, harness.Timing(timing.seconds)


def small_cycles(store, repeats):
    """From the request that the web UI sends until the run has ended."""
    with serving(store.home, "up") as server:
        last = max(each.dataset.name for each in lp.status(store))
        eventually(lambda: server.has_materialized("Datasets", last), 900)
        server.graphql(PAUSE, id=server.graphql(SENSOR)["sensorOrError"]["sensorState"]["id"])
        for number in range(repeats):
            lp.collect(store, "d0", rows(10 + number))
            launched = time.time()
            run_id = server.graphql(LAUNCH, assets=[{"path": ["d0", "rule_1"]}])["launchRun"]["run"]["id"]
            while not (run := server.graphql(RUN, id=run_id)["runOrError"])["endTime"]:
                time.sleep(1)
            assert run["status"] == "SUCCESS" and lp.status(store, "d0")[0].tiers[1].held.raw_rows == 1000 * (
                number + 1
            )
            yield harness.Timing(run["endTime"] - launched)


def report(name, timing, limit):
    harness.figure(name, timing)
    harness.target(name, timing.seconds, at_most=limit, unit=" s")


def main():
    given = harness.options(__doc__)
    count, repeats = max(1, round(200 * given.scale)), range(given.repeats)
    with harness.scratch() as folder:
        harness.heading("Dagster with one dataset")
        report(
            "a small cycle, launch to finish",
            harness.median(small_cycles(make_store(folder / "one", 1), given.repeats)),
            5,
        )

        harness.heading(f"Dagster with {count} datasets")
        store = make_store(folder / "many", count)
        loads = (harness.in_fresh_process(loading, store.home) for _ in repeats)
        report("definitions load, importing Dagster included", harness.median(loads), 5)
        report("lifecycle status", harness.median(harness.command(store.home, "status") for _ in repeats), 1)
        ticks = dict(idle_ticks(store.home, given.repeats))
        for name, timing in ticks.items():
            harness.figure(f"idle tick of {name}", timing)
        harness.target("the slowest idle tick", max(each.seconds for each in ticks.values()), at_most=1, unit=" s")
        harness.figure("a small cycle, launch to finish", harness.median(small_cycles(store, given.repeats)))


if __name__ == "__main__":
    main()
