import json
import shutil
import subprocess
from collections import Counter
from datetime import UTC, timedelta
from itertools import islice, pairwise, takewhile
from zoneinfo import ZoneInfo

import dagster as dg
import pytest
from dagster._utils.schedules import schedule_execution_time_iterator
from dagster_shared.yaml_utils import load_run_config_yaml

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.load_views import running
from lifecycle_pipeline.actions.load_views.control import view_status
from lifecycle_pipeline.actions.load_views.running import run_view
from lifecycle_pipeline.orchestration.factory import build_definitions
from lifecycle_pipeline.store.catalog.definitions import view_named
from lifecycle_pipeline_tests.orchestration.driving import (
    confirmed,
    launch,
    launchpad,
    links,
    logged,
    materialized,
    page,
    tick,
)
from lifecycle_pipeline_tests.orchestration.serving import eventually, serving
from lifecycle_pipeline_tests.support import Clock, add, at, command, define
from lifecycle_pipeline_tests.viewing import define_view, history


def test_a_view_is_a_job_over_assets_downstream_of_collected(store, instance):
    for name in "de":
        define(store, [], name=name)
        add(store, [("01-01", 1), ("01-02", 2)], name)
    define_view(store, datasets="de")
    defs = build_definitions()
    asset = defs.get_repository_def().asset_graph.get(dg.AssetKey(["d", "history_n"]))
    assert asset.parent_keys == {dg.AssetKey(["d", "collected"])}

    result = launch(instance, "load_view_n", {"start": "2024-01-02", "parameters": {"a": "b"}}, defs=defs)
    assert materialized(result)["e/history_n"]["parameters"] == {"a": "b"}
    assert launch(instance, "load_view_n", assets=["d/history_n"], defs=defs).success
    assert (history(store, "day"), history(store, "day", dataset="e")) == ([1, 2], [2])

    assert not launch(instance, "rollback_load_view", {"view": "n", "confirm": True}, defs=defs).success
    config = confirmed(instance, "rollback_load_view", {"view": "n"}, defs=defs)
    assert [launch(instance, "rollback_load_view", config, defs=defs).success for _ in "12"] == [True, False]
    assert "is replaced" in logged(instance, launch(instance, "rebuild_load_view", {"view": "n"}, defs=defs))
    assert history(store, "day") == [2]
    assert "'n' is STOPPED" in logged(instance, launch(instance, "show_load_view", {"view": "n"}, defs=defs))


def test_each_history_shows_its_own_part_of_a_load_from_any_interface(store, instance):
    def shown():
        tick(instance, "report_changes", defs=defs)
        pages = [page(instance, f"{name}/history_n") for name in "de"]
        return [(each["rows_loaded"], each["dagster/row_count"]) for each in pages]

    for name, days in {"d": 3, "e": 1}.items():
        define(store, [], name=name)
        add(store, [(f"01-0{day + 1}", 1) for day in range(days)], name)
    define_view(store, ["day"], datasets="de")
    defs = build_definitions()
    result = launch(instance, "load_view_n", defs=defs)
    assert shown() == [(3, 3), (1, 1)]
    assert instance.get_latest_materialization_event(dg.AssetKey(["d", "history_n"])).run_id == result.run_id
    add(store, [("02-01", 1), ("02-02", 1)], "e")
    run_view(store, "n")
    assert shown() == [(0, 3), (2, 3)]
    lp.rollback_view(store, "n")
    assert shown() == [(0, 3), (0, 1)]


@pytest.mark.parametrize("ending", ["stop", "terminate", "failure"])
def test_a_load_that_ends_early_shows_the_datasets_that_did_load(store, instance, monkeypatch, ending):
    def load_first_only(run, name, order):
        if name == "e" and ending == "stop":
            lp.stop_view(store, "n", wait=False)
        elif name == "e" and ending == "terminate":
            instance.report_run_canceling(instance.get_runs()[0])
            raise dg.DagsterExecutionInterruptedError
        elif name == "e":
            next((store.folder_of("e") / "collected").iterdir()).unlink()
        load(run, name, order)

    for name in "de":
        define(store, [], name=name)
        add(store, [("01-01", 1)], name)
    define_view(store, datasets="de")
    load = running.load
    monkeypatch.setattr(running, "load", load_first_only)
    result = launch(instance, "load_view_n")
    assert {key: each["rows_loaded"] for key, each in materialized(result).items()} == {"d/history_n": 1}
    states = view_status(store, "n").state, instance.get_run_by_id(result.run_id).status.value
    assert states == (("ERROR", "FAILURE") if ending == "failure" else ("STOPPED", "CANCELED"))


def test_jobs_add_edit_and_remove_schedules(store, instance):
    define(store, [])
    define_view(store, timezone="Europe/Paris")
    defs = build_definitions()

    def change(job, schedule, **more):
        return logged(
            instance, launch(instance, f"{job}_schedule", {"view": "n", "schedule": schedule} | more, defs=defs)
        )

    assert "At 05:00 every day (Europe/Paris). Next: " in change("add", "5:00")
    assert "every sixth hour on Monday through Friday" in change("add", "0 */6 * * 1-5")
    assert "is not a schedule" in change("add", "nightly")
    change("edit", "05:00", to="06:00")
    change("remove", "0 */6 * * 1-5")
    bare = launch(instance, "add_schedule", load_run_config_yaml("{view: n, schedule: 17:30}"), defs=defs)
    assert not bare.success and list(links(bare)) == ["schedule: 17:30", "schedule: 10:50"]
    assert launch(instance, *launchpad(links(bare)["schedule: 17:30"]), defs=defs).success
    tick(instance, "report_changes", defs=defs)
    assert "17:30" in page(instance, "d/history_n")["schedules"]
    change("remove", "17:30")
    tick(instance, "report_changes", defs=defs)
    assert "17:30" not in page(instance, "d/history_n")["schedules"]
    assert view_named(store, "n").schedules == ("06:00",)


@pytest.mark.parametrize("zone", ["America/New_York", "America/Havana", "America/Santiago", "Australia/Lord_Howe"])
def test_a_daily_time_runs_once_a_day_through_clock_changes_and_beside_an_equal_rule(store, zone):
    define(store, [])
    for name, time in {"a": "00:30", "b": "01:30", "c": "02:15", "e": "23:30"}.items():
        define_view(store, name=name, timezone=zone, schedules=[time, f"{int(time[3:])} {int(time[:2])} * * *"])
    for schedule in build_definitions().schedules:
        runs = schedule_execution_time_iterator(
            at("01-01").timestamp(), schedule.cron_schedule, schedule.execution_timezone
        )
        in_2024 = takewhile(lambda run: run < at("12-31"), runs)
        days = Counter(run.astimezone(UTC).astimezone(ZoneInfo(zone)).date() for run in in_2024)
        assert set(days.values()) == {1}
        assert len(days) == (max(days) - min(days)).days + 1


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Paris", "America/Havana", "America/Santiago"])
def test_the_next_runs_are_dagsters_across_clock_changes(store, zone):
    hours = [at("01-01") + timedelta(hours=hour) for hour in range(24 * 365)]
    offset = lambda time: time.astimezone(ZoneInfo(zone)).utcoffset()  # noqa: E731
    changes = [later for earlier, later in pairwise(hours) if offset(earlier) != offset(later)]
    assert len(changes) == 2
    define(store, [])
    for rule in ("30 0 * * *", "30 1 * * *", "15 2 * * *", "30 23 * * *", "*/40 * * * *", "30 0-3 * * *"):
        define_view(store, timezone=zone, schedules=[rule])
        for now in (change - timedelta(minutes=before) for change in changes for before in (1501, 91, 7)):
            store.clock = Clock(now)
            theirs = (run.astimezone(UTC) for run in schedule_execution_time_iterator(now.timestamp(), [rule], zone))
            assert view_status(store, "n").next_runs == sorted(set(islice(theirs, 6)))[:3], (rule, now)


def curl(*arguments):
    answer = subprocess.run(
        ["curl", "-s", "--noproxy", "*", "-w", "\n%{http_code}", *arguments], capture_output=True, text=True
    )
    body, _, status = answer.stdout.rpartition("\n")
    return int(status), json.loads(body or "null")


@pytest.mark.server
@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl_starts_a_dagster_run_and_the_daemon_fires_a_schedule(store):
    define(store, [])
    define_view(store)
    define_view(store, name="often", schedules=["* * * * *"])
    add(store, [("01-01", 1)])
    assert command(store, "user", "add", "cron", "--password-stdin", stdin="secret\n").returncode == 0
    with serving(store.home, "up") as server:
        api = f"http://127.0.0.1:{server.api_port}"
        login = ("-d", '{"username": "cron", "password": "secret"}', f"{api}/zhb/api/v1/users/public/login")
        token = eventually(lambda: curl(*login)[1])["token"]
        eventually(lambda: "d/history_n" in server.assets())
        start = ("-X", "POST", "-H", f"token: {token}", f"{api}/zsa/api/v1/loadviews/n/start")
        eventually(lambda: curl(*start)[0] == 202)
        assert curl(*start)[0] == 409

        def succeeded():
            runs = server.graphql("{runsOrError(filter: {statuses: [SUCCESS]}) {... on Runs {results {jobName}}}}")
            return {run["jobName"] for run in runs["runsOrError"]["results"]}

        eventually(lambda: {"load_view_n", "load_view_often"} <= succeeded())
    [started] = view_status(store, "n").runs
    assert (started.who, started.loaded) == ("cron (HTTP)", 1)
    assert view_status(store, "often").runs[-1].who == "Dagster (load_view_often_schedule)"
    assert history(store, "day") == history(store, "day", view="often") == [1]
