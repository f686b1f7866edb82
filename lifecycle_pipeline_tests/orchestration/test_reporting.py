import re
from base64 import b64decode
from datetime import timedelta
from xml.etree import ElementTree

import dagster as dg
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.orchestration import reporting
from lifecycle_pipeline.orchestration.markdown import escaped
from lifecycle_pipeline_tests.orchestration.driving import launch, materialize, materialized, plain, tick
from lifecycle_pipeline_tests.support import add, define

OLD = [("01-01 10:05", 1), ("01-01 10:10", 2)]


@pytest.fixture(autouse=True)
def unthrottled(monkeypatch):
    monkeypatch.setattr(reporting, "_LEAST_BETWEEN", 0)
    monkeypatch.setattr(reporting, "_TICK_SECONDS", timedelta(hours=1).seconds)


def history(instance, key):
    records = instance.fetch_materializations(dg.AssetKey(key.split("/")), 99).records
    return [plain(record.asset_materialization.metadata) for record in records]


def verdict(instance, key, check):
    record = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(dg.AssetKey(key.split("/")), check))
    return record.status.value


def test_work_done_outside_is_recorded_once_and_work_done_inside_is_not_doubled(store, instance):
    define(store)
    add(store, OLD)
    lp.run(store, "d")
    tick(instance, "report_changes")
    assert tick(instance, "report_changes").skip_message == "Nothing has changed."
    [collected], [aged] = history(instance, "d/collected"), history(instance, "d/rule_1")
    assert (collected["rows_in"], collected["rows_held"], aged["rows_in"], aged["rows_out"]) == (2, 0, 2, 1)
    assert f"outside Dagster, by {escaped(store.who)}" in aged["outcome"] and "| 3 | 1.5 | 2 |" in aged["sample"]
    add(store, [("01-02 10:00", 4)])
    materialize(instance, "d/rule_1")
    tick(instance, "report_changes")
    assert [each["rows_in"] for each in history(instance, "d/rule_1")] == [1, 2]
    key = dg.AssetKey(["d", "rule_1"])
    checked = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(key, "rule_works")).evaluation
    assert (
        checked.target_materialization_data.storage_id == instance.fetch_materializations(key, 1).records[0].storage_id
    )


def test_a_datasets_page_has_its_tiers_statistics_and_log(store, instance):
    define(store)
    add(store, OLD)
    tick(instance, "report_changes")
    shown = history(instance, "Datasets/d")[0]
    assert "ready · [older than 7 days: aggregate to 1 hour](/assets/d/rule_1)" in shown["rule_1"]
    assert "2 rows" in shown["collected"] and "| v | float | SUM, AVG |" in shown["fields"]
    assert "Activated." in shown["log"]
    charts = dict(re.findall(r"!\[(.*?)\]\(data:image/svg\+xml;base64,(.*?)\)", shown["statistics"]))
    assert set(charts) == {"rows held", "space used", "rows collected", "rows moved", "run time"}
    before, now = (re.findall(r"v-(\d+)", path.get("d")) for path in ElementTree.XML(b64decode(charts["rows held"])))
    assert set(before) == {"1"} and now[-1] == "36"


def test_the_overview_lists_the_worst_first_and_a_rule_that_failed_outside_turns_red(store, instance):
    define(store, name="a_ready", tags=["x | y"])
    define(store, rules=(), name="b_orphan")
    define(store, name="c_error")
    define(store, name="d_unreadable")
    add(store, OLD, "c_error")
    tick(instance, "report_changes")
    assert verdict(instance, "c_error/rule_1", "rule_works") == "SUCCEEDED"
    store.execute("UPDATE definitions SET body = '{}' WHERE kind = 'datasets' AND name = 'd_unreadable'")
    next((store.folder_of("c_error") / "collected").iterdir()).unlink()
    with pytest.raises(lp.LifecycleError):
        lp.run(store, "c_error")
    tick(instance, "report_changes")
    listed = history(instance, "overview")[0]["all_datasets"]
    assert re.findall(r"(\w+) \| \[(\w+)\]", listed) == [
        ("error", "d_unreadable"),
        ("error", "c_error"),
        ("ready", "a_ready"),
        ("orphan", "b_orphan"),
    ]
    assert r"| x \| y | /datasets/a_ready/query |" in listed
    assert verdict(instance, "c_error/rule_1", "rule_works") == "FAILED"
    assert verdict(instance, "c_error/collected", "nothing_overdue") == "FAILED"
    assert verdict(instance, "c_error/collected", "law_holds") == "SUCCEEDED"
    assert "restart_rule" in history(instance, "Datasets/c_error")[0]["rule_1"]


def test_the_pages_can_be_materialized_too(store, instance):
    define(store)
    shown = materialized(launch(instance, "__ASSET_JOB", assets=["overview", "Datasets/d"]))
    assert (shown["overview"]["datasets"], shown["Datasets/d"]["strategy"]) == (1, "d")


def test_checks_run_with_their_assets(store, instance):
    define(store, expect_every="1 hour")
    run = materialize(instance, "d/collected")
    assert {each.check_name: each.passed for each in run.get_asset_check_evaluations()} == {
        "law_holds": True,
        "nothing_overdue": True,
        "few_rejected": True,
        "data_arrives": False,
    }


@pytest.mark.parametrize(
    ("text", "markdown"),
    [
        ("cpu_AVG", "cpu_AVG"),
        ("_rows_", r"\_rows\_"),
        ("a\n# b", r"a \# b"),
        ("- `x` &amp; \\", r"\- \`x\` \&amp; \\"),
        ("1. first", r"1\. first"),
    ],
)
def test_text_stays_text(text, markdown):
    assert escaped(text) == markdown
