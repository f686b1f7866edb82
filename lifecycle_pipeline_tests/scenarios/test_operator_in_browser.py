"""An operator does the whole job in Chromium, from an empty folder on. The tests share that installation, in order."""

import os
import re
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import dagster as dg
import httpx2
import pytest
from dagster._core.events import EngineEventData
from dagster._core.test_utils import create_run_for_test

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.orchestration.driving import deliver
from lifecycle_pipeline_tests.orchestration.serving import eventually
from lifecycle_pipeline_tests.scenarios.browser import needs_chromium, operating
from lifecycle_pipeline_tests.support import add, assert_law, define, select
from lifecycle_pipeline_tests.viewing import define_view

pytestmark = [pytest.mark.server, pytest.mark.integration, needs_chromium]

LONG = "pressure_at_the_inlet_of_the_second_stage_of_the_northern_pumping_station_as_the_old_logger_wrote_it"
DAYS = [("01-01 10:00", 1), ("01-01 10:30", 2), ("01-02 10:00", 4)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("operator")


@pytest.fixture(scope="module")
def installation(folder):
    with operating(folder / "store") as both:
        yield both


@pytest.fixture
def operator(installation):
    return installation[0]


@pytest.fixture
def server(installation):
    return installation[1]


@pytest.fixture
def store(installation, folder):
    return lp.Store(folder / "store", who="ops")


def assert_pages_equal_the_store(operator, server, store, name):
    """Each tier's own page, the dataset's page and the overview, against what SQL finds."""
    held = {tier.name: lp.sql(store, name, f"FROM {tier.name}") for tier in lp.status(store, name)[0].tiers}
    for tier, rows in held.items():
        eventually(lambda tier=tier: f"{name}/{tier}" in server.assets())
        if rows.height or server.has_materialized(name, tier):
            eventually(lambda tier=tier: server.has_materialized(name, tier))
            operator.open(f"/assets/{name}/{tier}")
            operator.sees(operator.entry("rows_held").get_by_text(str(rows.height), exact=True))
            columns = operator.page.locator("table:has(td:text-is('Column name')) tbody td:first-child")
            eventually(lambda columns=columns, rows=rows: columns.all_inner_texts() == rows.columns)
    operator.open(f"/assets/Datasets/{name}")
    for tier, rows in held.items():
        operator.sees(operator.entry(tier).get_by_text(re.compile(rf"(?<![\d,]){rows.height:,}\srow")))
    operator.open("/assets/overview")
    for tier, rows in held.items():
        operator.sees(operator.entry(name).get_by_text(f"{tier}: {rows.height:,} row"))


def test_links_lead_from_an_empty_folder_to_an_ageing_dataset(operator, server, store, folder):
    start = datetime.now(UTC) - timedelta(days=50)
    times = (start + timedelta(minutes=15 * step) for step in range(96 * 49))
    deliver(folder / "pumps.csv", "time,pump,flow\n" + "".join(f"{t:%F %T},north,1.5\n" for t in times))
    eventually(lambda: server.has_materialized("overview"))
    operator.open("/")
    operator.sees("There is no dataset yet")
    operator.photograph("overview-empty")
    operator.click(operator.page.get_by_role("link", name="add one from a file"))
    operator.type_config("file: pumps.csv")
    operator.press_launch("init")
    operator.follow("Look it over and apply it")
    operator.press_launch("apply")
    eventually(lambda: "pumps/collected" in server.assets() and lp.status(store, "pumps")[0].accepted)
    operator.follow("Activate pumps")
    operator.press_launch("activate")
    operator.confirm("activate")
    eventually(lambda: server.has_materialized("pumps", "rule_1"))
    assert select(store, "SELECT sum(_rows) > 0 FROM rule_1", "pumps") == [(True,)]
    assert_pages_equal_the_store(operator, server, store, "pumps")
    assert_law(store, "pumps")


def test_pages_equal_the_store_after_each_kind_of_change(operator, server, store, subtests):
    define(store, fields={"v": {"type": "float"}, "w": {"type": "float"}}, active=False)
    add(store, DAYS)
    add(store, [("01-03", 8)])
    eventually(lambda: "d/rule_1" in server.assets() and server.has_materialized("Datasets", "d"))

    def age():
        lp.activate(store, "d", yes=True)
        eventually(lambda: server.has_materialized("d", "rule_1"))

    def erase():
        operator.launch("erase", "{dataset: d, start: '2024-01-02'}")
        operator.confirm("erase")

    changes = {
        "ageing": (age, 0),
        "undo": (lambda: operator.act("d", "undo", confirming=True), 4),
        "retract": (lambda: operator.act("d", "retract", confirming=True), 3),
        "fields": (lambda: (lp.rename_field(store, "d", "v", "x"), lp.remove_field(store, "d", "w", yes=True)), 3),
        "erase": (erase, 2),
        "archiving": (lambda: lp.unassign(store, "d", archive="kept", yes=True), 0),
    }
    for name, (change, collected) in changes.items():
        with subtests.test(name):
            change()
            assert select(store, "SELECT count(*) FROM collected") == [(collected,)]
            assert_pages_equal_the_store(operator, server, store, "d")
    assert_pages_equal_the_store(operator, server, store, "kept")


def test_trouble_comes_first_fits_the_page_and_links_to_its_cure(operator, server, store, folder):
    (incoming := folder / LONG).mkdir()
    define(store, name=LONG, sources=[{"kind": "files", "path": str(incoming)}], expect_every="1 hour")
    deliver(incoming / "odd.csv", "t,v,surprise\n2024-01-01T00:00:00Z,1,2\n")
    define(store, name="broken")
    add(store, DAYS, "broken")
    lp.run(store, "broken")
    # A rule that cannot open its child fails.
    aside = (store.folder_of("broken") / "data.duckdb").rename(folder / "aside")
    add(store, [("02-01", 1)], "broken")
    with pytest.raises(lp.LifecycleError):
        lp.run(store, "broken")

    operator.open("/assets/overview")
    operator.sees(operator.entry("All datasets").get_by_text("2 of"))
    operator.sees("1 file refused")
    keys = operator.page.locator("table:has(td:text-is('Timestamp')) tbody > tr > td:first-child").all_inner_texts()
    assert [key.replace("\N{ZERO WIDTH SPACE}", "") for key in keys[1:3]] == ["broken", LONG]
    eventually(lambda: f"Datasets/{LONG}" in server.assets())
    for path, text in {"overview": "trouble", "sources": "odd.csv", f"Datasets/{LONG}": "odd.csv"}.items():
        operator.open(f"/assets/{path}")
        operator.sees(operator.page.locator("td").get_by_text(text)).scroll_into_view_if_needed()
        operator.photograph(f"trouble-{path[:8]}")
        assert not operator.is_cut_off()

    aside.rename(store.folder_of("broken") / "data.duckdb")
    (incoming / "odd.csv").unlink()
    deliver(incoming / "good.csv", f"t,v\n{datetime.now(UTC):%FT%TZ},1\n")
    operator.act("broken", "restart_rule")
    operator.open("/assets/overview")
    operator.sees("all well")


@contextmanager
def occupying_the_queue(store):
    """Dagster starts one load at a time, so others wait behind a run that has that tag."""
    with dg.DagsterInstance.from_config(str(store.home / "dagster")) as instance:
        run = create_run_for_test(instance, status=dg.DagsterRunStatus.STARTED, tags={"lifecycle/task": "load"})
        instance.report_engine_event("Started.", run, EngineEventData.in_process(os.getpid()))
        yield
        instance.report_run_canceled(run)


def test_a_load_has_one_state_whoever_starts_stops_or_cancels_it(operator, server, store):
    def queued():
        runs = server.graphql("{runsOrError(filter: {statuses: [QUEUED]}) {... on Runs {results {runId jobName}}}}")
        return [run["runId"] for run in runs["runsOrError"]["results"] if run["jobName"] == "load_view_n"]

    for name, rows in {"first": DAYS, "second": DAYS[:1]}.items():
        define(store, [], name=name)
        add(store, rows, name)
    define_view(store, ["day"], datasets=["first", "second"], schedules=["0 0 1 1 *"])
    lp.add_user(store, "cron", "secret", role="writer")
    eventually(lambda: "first/history_n" in server.assets())
    api = httpx2.Client(
        base_url=f"http://127.0.0.1:{server.api_port}/zsa/api/v1/loadviews/n",
        auth=("cron", "secret"),
        trust_env=False,
        timeout=120,
    )

    with api, occupying_the_queue(store):
        assert api.post("/start").status_code == 202
        [run] = eventually(queued)
        server.graphql("mutation ($id: String!) {terminateRun(runId: $id) {__typename}}", id=run)
        eventually(lambda: api.get("/status").json()["state"] == "STOPPED")

        operator.open("/assets/Datasets/first")
        operator.click(operator.page.get_by_role("link", name="load", exact=True))
        operator.press_launch("load", ending="Queued")
        assert (api.get("/status").json()["state"], api.post("/start").status_code) == ("STARTING", 409)
        assert len(api.post("/stop").json()) == 1
        operator.sees(operator.page.get_by_text("Canceled", exact=True))
        assert (api.get("/status").json()["state"], queued()) == ("STOPPED", [])
    assert [(run.loaded, run.is_complete) for run in lp.view_status(store, "n").runs] == [(0, False)] * 2

    operator.act("first", "load")
    for name, (loaded, days) in {"first": (3, 2), "second": (1, 1)}.items():
        operator.open(f"/assets/{name}/history_n")
        operator.sees(operator.entry("rows_loaded").get_by_text(str(loaded), exact=True))
        operator.sees(operator.entry("scopes").get_by_text(f"day: {days} row"))
    lp.rollback_view(store, "n")
    operator.sees(operator.entry("scopes").get_by_text("day: 0 rows")).scroll_into_view_if_needed()
    operator.photograph("history")

    [schedule] = server.graphql("{repositoriesOrError {... on RepositoryConnection {nodes {schedules {id}}}}}")[
        "repositoriesOrError"
    ]["nodes"][0]["schedules"]
    server.graphql("mutation ($id: String!) {stopRunningSchedule(id: $id) {__typename}}", id=schedule["id"])
    operator.sees(operator.entry("schedules").get_by_text("switched off"))
    assert lp.view_status(store, "n").next_runs == []
