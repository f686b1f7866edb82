"""Text that looks like Markdown, HTML or SQL is planted wherever users can write, and looked for in Dagster's pages."""

import re
from datetime import UTC, datetime

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.orchestration.serving import eventually
from lifecycle_pipeline_tests.scenarios.browser import needs_chromium, operating
from lifecycle_pipeline_tests.support import at, rule, write_rows

pytestmark = [pytest.mark.server, pytest.mark.integration, needs_chromium]

SIGNS = r"""'"; -- *a* _b_ `c` <b>d</b> ![e](f) | &lt; \. ../ ~g~ $h$"""
ADDRESS = "http://127.0.0.1/planted"
# What each page must show, itself or in its windows.
PAGES = {
    "/assets/overview": {"tag"},
    "/assets/Datasets/d": {"dataset", "strategy", "source", "key", "metric", "unit", "field", "who"},
    "/assets/d/collected": {"dataset", "key", "metric", "unit", "field", "who"},
    "/assets/d/rule_1": {"rule", "key", "metric"},
    "/assets/d/history_h": {"view"},
    "/assets/sources": {"source"},
}


def planted(place):
    return f"«{place} {SIGNS}»"


@pytest.fixture
def store(tmp_path):
    store = lp.Store(tmp_path / "store", create=True, who=planted("who"))
    key, metric, strategy = planted("key"), planted("metric"), planted("strategy")
    described = {"unit": planted("unit"), "description": planted("field")}
    dataset = {
        "time_field": "t",
        "fields": {"t": {"type": "datetime"}, key: {"type": "text"}, metric: {"type": "float"} | described},
        "description": planted("dataset"),
        "strategy": strategy,
        "tags": [planted("tag")],
        "sources": [{"kind": "stream", "name": planted("source")}],
    }
    definitions = {
        "datasets": {"d": dataset},
        "strategies": {strategy: {"rules": [rule("7 days: 1 day") | {"description": planted("rule")}]}},
        "load_views": {"h": {"datasets": ["d"], "scopes": ["day"], "description": planted("view")}},
    }
    lp.apply(store, definitions)
    lp.activate(store, "d", yes=True)
    lp.pause(store, "d")
    times, values = (at("01-01"), datetime.now(UTC)), (planted("value"), ADDRESS)
    lp.collect(store, "d", write_rows(store, [{"t": t, key: value, metric: 1} for t in times for value in values]))
    lp.run(store, "d")
    return store


def places_in(part):
    """Interpreted text loses signs, or becomes a link."""
    found = re.findall("«(\\w+) ([^«»]*)»", part.inner_text())
    assert [(place, signs) for place, signs in found if signs != SIGNS] == []
    assert part.locator(f"a[href='{ADDRESS}']").count() == 0
    return {place for place, _ in found}


def places_on(operator, path):
    operator.open(path)
    page, name = operator.page, path.removeprefix("/assets/").replace("/", "-")
    windows = page.get_by_text("[Show Markdown]")
    operator.sees("«")
    operator.photograph(f"text-{name}")
    seen = places_in(page.locator("body"))
    for number, window in enumerate(windows.all()):
        shown = page.get_by_role("dialog").filter(has=page.locator("table, p"))
        # A click is lost while the page is still loading.
        eventually(lambda window=window, shown=shown: shown.is_visible() or window.dispatch_event("click"))
        if "«" in shown.inner_text():
            operator.photograph(f"text-{name}-{number}")
        seen |= places_in(shown)
        page.keyboard.press("Escape")
        shown.wait_for(state="hidden")
    return seen


def test_every_page_shows_it_as_it_was_written(store, subtests):
    with operating(store.home, height=1600) as (operator, server):
        page = operator.page
        for key in (["Datasets", "d"], ["d", "collected"], ["d", "rule_1"], ["sources"]):
            eventually(lambda key=key: server.has_materialized(*key))
        for path, expected in PAGES.items():
            with subtests.test(path):
                # The parts of a page load one after another.
                eventually(lambda path=path, expected=expected: places_on(operator, path) >= expected)
        operator.launch("show_log", "{dataset: d}")
        operator.sees("Paused the source")
        operator.photograph("text-run-log")
        assert places_in(page.locator("body")) >= {"source", "who"}
