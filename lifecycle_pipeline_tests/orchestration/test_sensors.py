import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import dagster as dg
from dagster._core.events import EngineEventData
from dagster._core.test_utils import create_run_for_test

import lifecycle_pipeline as lp
from lifecycle_pipeline.orchestration import launching
from lifecycle_pipeline.orchestration.factory import build_definitions
from lifecycle_pipeline_tests.orchestration.driving import deliver, follow, materialized, tick
from lifecycle_pipeline_tests.support import Clock, add, at, define, select

OLD = [("01-01 10:05", 1)]


def test_all_sensors_are_on_from_the_start(store):
    define(store)
    assert {sensor.default_status for sensor in build_definitions().sensors} == {dg.DefaultSensorStatus.RUNNING}


def test_a_cycle_starts_only_when_rows_are_due_and_every_allows(store, instance):
    define(store, ["7 days: 1 hour", "100 years: delete"])
    define(store, name="paused", active=False)
    add(store, OLD, "paused")
    add(store, [{"t": datetime.now(UTC) - timedelta(days=6), "v": 1}])
    assert tick(instance, "age_due_rows").skip_message == "No rule is due."
    add(store, OLD)
    [run] = follow(instance, "age_due_rows")
    assert list(materialized(run)) == ["d/rule_1"]
    add(store, [("01-01 10:06", 2)])
    assert follow(instance, "age_due_rows") == []


def test_a_new_file_is_collected_once(store, instance, tmp_path):
    define(store, sources=[{"kind": "files", "path": str(tmp_path / "*.csv")}])
    assert follow(instance, "collect_new_rows") == []
    deliver(tmp_path / "a.csv", "t,v\n2024-01-01T00:00:00Z,1\n")
    [run] = follow(instance, "collect_new_rows")
    assert materialized(run)["d/collected"]["rows_in"] == 1
    assert follow(instance, "collect_new_rows") == []


def test_each_dataset_gets_its_turn_when_ticks_run_out_of_time(store, instance, monkeypatch):
    for name in "abc":
        define(store, name=name, sources=[{"kind": "monte_carlo", "rows": 1}])
    monkeypatch.setattr(launching, "_TICK_SECONDS", 0)
    defs, cursor, turns = build_definitions(), None, []
    for _ in range(4):
        result = tick(instance, "collect_new_rows", cursor, defs)
        cursor, turns = result.cursor, turns + [each.asset_selection[0].path[0] for each in result.run_requests]
    assert turns == [*"abca"]


def test_a_broken_dataset_fails_once_spares_the_others_and_goes_on_after_a_restart(store, instance):
    for name in ("a", "b"):
        define(store, name=name)
        add(store, OLD, name)
    [segment] = (store.folder_of("a") / "collected").iterdir()
    segment.rename(aside := store.home / "aside")
    assert [run.success for run in follow(instance, "age_due_rows")] == [False, True]
    assert follow(instance, "age_due_rows") == []
    aside.rename(segment)
    lp.restart(store, "a", 1)
    assert [run.success for run in follow(instance, "age_due_rows")] == [True]


def test_a_dead_run_is_freed_and_a_live_one_is_not_doubled(store, instance):
    gone = subprocess.Popen([sys.executable, "-c", ""])
    gone.wait()
    for name, pid in {"dead": gone.pid, "live": os.getpid()}.items():
        define(store, name=name)
        add(store, OLD, name)
        tags = {"lifecycle/dataset": name, "lifecycle/task": "cycle"}
        run = create_run_for_test(instance, status=dg.DagsterRunStatus.STARTED, tags=tags)
        instance.report_engine_event("Started.", run, EngineEventData.in_process(pid))
    assert tick(instance, "age_due_rows").run_requests == []
    tick(instance, "fail_dead_runs")
    assert {run.tags["lifecycle/dataset"]: run.status.value for run in instance.get_runs()} == {
        "dead": "FAILURE",
        "live": "STARTED",
    }


def test_only_a_failure_that_would_repeat_makes_the_sensor_wait(store, instance, tmp_path):
    define(store, sources=[{"kind": "files", "path": str(tmp_path / "*.csv")}])
    deliver(tmp_path / "a.csv", "t,v,surprise\n2024-01-01T00:00:00Z,1,2\n")
    assert [run.success for run in follow(instance, "collect_new_rows")] == [False]
    assert tick(instance, "collect_new_rows").run_requests == []
    deliver(tmp_path / "b.csv", "t,v\n2024-01-01T00:00:00Z,1\n")
    [request] = tick(instance, "collect_new_rows").run_requests
    create_run_for_test(instance, status=dg.DagsterRunStatus.FAILURE, tags=request.tags)
    assert tick(instance, "collect_new_rows").run_requests == []


def test_space_is_given_back_with_no_cycle_due(store, instance):
    earlier = lp.Store(store.home, clock=Clock(at("02-01")))
    define(earlier)
    add(earlier, OLD)
    lp.run(earlier, "d")
    folder = store.folder_of("d") / "collected"
    assert list(folder.iterdir())
    assert [run.success for run in follow(instance, "give_space_back", "clean_up")] == [True]
    assert list(folder.iterdir()) == [] and select(store, "SELECT v_SUM FROM rule_1") == [(1,)]
    assert follow(instance, "give_space_back", "clean_up") == []
