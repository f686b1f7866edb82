import json
import shutil
import subprocess
from collections import Counter
from datetime import UTC
from itertools import takewhile
from zoneinfo import ZoneInfo

import dagster as dg
import pytest
from dagster._utils.schedules import schedule_execution_time_iterator

from lifecycle_pipeline.actions.load_views.control import view_status
from lifecycle_pipeline.actions.load_views.running import run_view
from lifecycle_pipeline.orchestration.factory import build_definitions
from lifecycle_pipeline.store.catalog.definitions import view_named
from lifecycle_pipeline_tests.orchestration.driving import confirmed, launch, logged, materialized, tick
from lifecycle_pipeline_tests.orchestration.serving import eventually, serving
from lifecycle_pipeline_tests.support import add, at, command, define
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


def test_only_loads_from_outside_dagster_are_reported_to_it(store, instance):
    define(store, [])
    define_view(store)
    defs = build_definitions()
    launch(instance, "load_view_n", defs=defs)
    assert not tick(instance, "report_loads", defs=defs).asset_events
    add(store, [("01-01", 1)])
    run_view(store, "n")
    reported = tick(instance, "report_loads", defs=defs)
    assert [event.metadata["rows_loaded"].value for event in reported.asset_events] == [1]
    assert not tick(instance, "report_loads", reported.cursor, defs).asset_events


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
