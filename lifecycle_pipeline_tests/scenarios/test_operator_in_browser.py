"""An operator takes a dataset through its whole life in Chromium, against a real `lifecycle up`.

With SCREENSHOTS=FOLDER, each page is saved there.
"""

import os
import re
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect, sync_playwright

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.orchestration.serving import eventually, serving
from lifecycle_pipeline_tests.support import add, assert_law, define, rule, select

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PATIENCE = 240_000  # milliseconds, for a busy machine

pytestmark = [pytest.mark.server, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")]


class Operator:
    def __init__(self, page, url):
        self.page, self.url = page, url
        page.set_default_timeout(PATIENCE)

    def open(self, path):
        self.page.goto(self.url + path)

    def sees(self, what):
        found = self.page.get_by_text(what) if isinstance(what, str | re.Pattern) else what
        expect(found.first).to_be_visible(timeout=PATIENCE)
        return found.first

    def entry(self, label):
        """The value of one key in an asset's metadata."""
        return self.page.locator(f"tr:has(> td:first-child :text-is('{label}')) > td:last-child")

    def window(self, label):
        self.entry(label).get_by_text("[Show Markdown]").click()
        return self.page.get_by_role("dialog")

    def launch(self, job, config):
        self.open(f"/locations/lifecycle/jobs/{job}/playground")
        self.page.locator(".CodeMirror").click()
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(config)
        self.sees("No errors")
        self.photograph(f"launchpad-{job}")
        self.page.get_by_role("button", name="Launch Run").click()
        self.page.wait_for_url(re.compile("/runs/"))
        self.sees(self.page.get_by_text("Success", exact=True))

    def photograph(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.wait_for_timeout(1000)
            self.page.screenshot(path=f"{folder}/{name}.png")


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
    with serving(store.home, "up") as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        eventually(lambda: server.has_materialized("Datasets", "pumps"))
        yield Operator(browser.new_page(viewport={"width": 1400, "height": 1000}), server.url), server


def test_from_orphan_to_archive(store, operator):
    operator, server = operator

    operator.open("/assets/overview")
    listed = operator.window("all_datasets")
    operator.sees(listed.get_by_role("row", name=re.compile("orphan pumps 1 custom")))
    listed.get_by_role("link", name="pumps").click()
    operator.sees(operator.entry("collected").get_by_text("624 rows"))

    operator.launch("assign_strategy", "{dataset: pumps, strategy: daily, operations: {flow: [SUM, MAX]}}")
    eventually(lambda: "pumps/rule_1" in server.assets())
    operator.launch("activate", "{dataset: pumps, confirm: true}")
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
    operator.launch("unassign_and_archive", "{dataset: pumps, archive: old_pumps, confirm: true}")
    eventually(lambda: "old_pumps/archive" in server.assets())
    operator.open("/assets/overview")
    operator.sees(operator.entry("orphan").get_by_role("link", name="old_pumps"))
    assert select(store, "SELECT count(*), sum(_rows), sum(flow_SUM) FROM archive", "old_pumps") == [
        (28, 672, 28 * 276)
    ]
    assert_law(store, "pumps")
