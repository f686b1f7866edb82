"""The pages in Chromium, served without Dagster."""

import polars as pl
import pytest
from playwright.sync_api import expect

import lifecycle_pipeline as lp
from lifecycle_pipeline.pages.app import build_pages
from lifecycle_pipeline_tests.scenarios.browser import needs_chromium
from lifecycle_pipeline_tests.support import add, at, define
from lifecycle_pipeline_tests.tabs import tab_on

pytestmark = [pytest.mark.server, needs_chromium]


def column(page, name):
    place = page.locator("thead th").all_inner_texts().index(name)
    return page.locator(f"tbody td:nth-child({place + 1})").all_inner_texts()


def test_by_keyboard_the_pages_follow_each_change_of_the_store(store):
    define(store, ["7 days: 1 day"], {"host": {"type": "text"}, "v": {"type": "float", "operations": ["SUM", "MAX"]}})
    add(store, [{"t": at(f"01-01 0{v}:00"), "host": host, "v": v} for v, host in enumerate("aab", start=1)])
    with tab_on(build_pages(lambda: store)) as page:
        page.goto("/lifecycle/d/data")
        for change, sums in [
            (lambda: None, ["1", "2", "3"]),
            (lambda: lp.run(store, "d"), ["3", "3"]),
            (lambda: lp.undo(store, "d"), ["1", "2", "3"]),
            (lambda: add(store, [{"t": at("01-01 04:00"), "host": "b", "v": 4}, {"t": "never"}]), ["1", "2", "3", "4"]),
            (lambda: lp.erase(store, "d", start="2024-01-01 01:00", end="2024-01-01 02:00", yes=True), ["2", "3", "4"]),
        ]:
            change()
            page.reload()
            assert column(page, "v_SUM") == sums

        page.get_by_label("From").focus()
        for key in ("Tab", "Tab", "End", "Tab", "Space", "Tab"):
            page.keyboard.press(key)
        page.keyboard.type("host = 'b'\n")
        page.wait_for_url("**where=host*")
        assert page.locator("tbody td").all_inner_texts() == ["7", "4", "2", "all"]
        with page.expect_download() as download:
            page.get_by_role("link", name="Download CSV").press("Enter")
        assert pl.read_csv(download.value.path()).rows() == [(7, 4, 2, "all")]

        for name, text in {"Statistics": "Rows held", "Log": "Undid cycle", "Rejected": '{"t": "never"}'}.items():
            page.get_by_role("link", name=name, exact=True).press("Enter")
            expect(page.get_by_text(text).first).to_be_visible(timeout=60_000)


def test_long_names_fit_in_light_and_dark_and_nothing_is_blocked(store):
    name, key = "a_long_name_" * 8, "The name of a key " * 5 + "<b>"
    fields = {key: {"type": "text"}} | {f"metric number {number}": {"type": "float"} for number in range(20)}
    define(store, fields=fields, name=name)
    rows = [{"t": at(f"01-0{day}"), key: f"{n}" * 200, "metric number 0": n} for n in range(12) for day in (1, 2)]
    add(store, [*rows, {"t": "x" * 3000}], name)
    complaints, backgrounds = [], set()
    with tab_on(build_pages(lambda: store)) as page:
        page.on("console", lambda message: "favicon" in message.location["url"] or complaints.append(message.text))
        for each in ("data", "statistics", "log", "rejected"):
            page.goto(f"/lifecycle/{name}/{each}")
            assert page.evaluate("document.documentElement.scrollWidth") <= 1280
            table = page.get_by_role("region").last
            assert each == "data" or table.evaluate("table => table.scrollWidth <= table.clientWidth")
            for scheme in ("dark", "light"):
                page.emulate_media(color_scheme=scheme)
                backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (complaints, len(backgrounds)) == ([], 2)
