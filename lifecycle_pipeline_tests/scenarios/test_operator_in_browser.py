"""An operator takes a dataset through its whole life in Chromium."""

import re
from datetime import UTC, datetime, timedelta

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.orchestration.serving import eventually
from lifecycle_pipeline_tests.scenarios.browser import needs_chromium, operating
from lifecycle_pipeline_tests.support import add, assert_law, define, rule, select

pytestmark = [pytest.mark.server, needs_chromium]


@pytest.fixture
def store(tmp_path):
    store = lp.Store(tmp_path / "store", create=True, who="ops")
    define(store, rules=(), name="pumps", fields={"pump": {"type": "text"}, "flow": {"type": "float"}})
    every_time = rule("7 days: 1 day") | {"every": "0 minutes"}
    lp.apply(store, {"strategies": {"daily": {"rules": [every_time]}}})
    return store


def readings(first_day, last_day):
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    return [
        {"t": today - timedelta(days=day, hours=-hour), "pump": pump, "flow": hour}
        for day in range(first_day, last_day + 1)
        for hour in range(24)
        for pump in ("north", "south")
    ]


@pytest.fixture
def operator(store):
    add(store, readings(1, 3) + readings(11, 20), "pumps")
    with operating(store) as (operator, server):
        eventually(lambda: server.has_materialized("Datasets", "pumps"))
        yield operator, server


def test_from_orphan_to_archive(store, operator):
    operator, server = operator

    operator.open("/assets/overview")
    listed = operator.window("all_datasets")
    operator.sees(listed.get_by_role("row", name=re.compile("orphan pumps 1 custom")))
    listed.get_by_role("link", name="pumps").click()
    operator.sees(operator.entry("collected").get_by_text("624 rows"))

    operator.launch("assign_strategy", "{dataset: pumps, strategy: daily, operations: {flow: [SUM, MAX]}}")
    eventually(lambda: "pumps/rule_1" in server.assets())
    operator.confirm("activate", "dataset: pumps")
    operator.sees("aggregate 480 rows to 1 day")
    operator.photograph("activation")

    eventually(lambda: server.has_materialized("pumps", "rule_1"))
    operator.open("/assets/Datasets/pumps")
    operator.sees(operator.entry("rule_1").get_by_text("20 rows"))
    statistics = operator.window("statistics")
    operator.sees(statistics.get_by_role("row", name=re.compile(r"Rows\smoved 480 0 rising")))
    assert operator.sees(statistics.get_by_role("img", name="rows held")).evaluate("image => image.naturalWidth")
    operator.page.keyboard.press("Escape")

    # A rule that cannot open its child fails.
    database = store.folder_of("pumps") / "data.duckdb"
    aside = database.rename(store.home / "aside")
    add(store, readings(30, 30), "pumps")
    operator.sees(operator.entry("state").get_by_text("error"))
    operator.sees(operator.entry("rule_1").get_by_text("restart_rule"))
    operator.photograph("details-in-error")
    operator.entry("rule_1").get_by_role("link").click()
    operator.sees("Failed in")
    operator.photograph("rule-in-error")

    aside.rename(database)
    operator.launch("restart_rule", "{dataset: pumps, rule: 1}")
    eventually(lambda: lp.status(store, "pumps")[0].tiers[1].held.rows == 22)

    operator.launch("deactivate", "{dataset: pumps}")
    operator.confirm("unassign_and_archive", "dataset: pumps, archive: old_pumps")
    eventually(lambda: "old_pumps/archive" in server.assets())
    operator.open("/assets/overview")
    operator.sees(operator.entry("orphan").get_by_role("link", name="old_pumps"))
    assert select(store, "SELECT count(*), sum(_rows), sum(flow_SUM) FROM archive", "old_pumps") == [
        (28, 672, 28 * 276)
    ]
    assert_law(store, "pumps")
