import re
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import dagster as dg
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.orchestration import reporting
from lifecycle_pipeline.orchestration.factory import build_definitions
from lifecycle_pipeline.orchestration.markdown import escaped
from lifecycle_pipeline_tests.orchestration.driving import (
    addresses,
    launch,
    launchpad,
    materialize,
    materialized,
    page,
    plain,
    read,
    tick,
)
from lifecycle_pipeline_tests.support import Clock, add, define
from lifecycle_pipeline_tests.viewing import define_view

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
    defs = build_definitions()
    tick(instance, "report_changes", defs=defs)
    assert tick(instance, "report_changes", defs=defs).skip_message == "Nothing has changed."
    [collected], [aged] = history(instance, "d/collected"), history(instance, "d/rule_1")
    assert (collected["rows_in"], collected["rows_held"], aged["rows_in"], aged["rows_out"]) == (2, 0, 2, 1)
    assert f"2 rows, by {escaped(store.who)}" in aged["outcome"]
    add(store, [("01-02 10:00", 4)])
    materialize(instance, "d/rule_1", defs=defs)
    tick(instance, "report_changes", defs=defs)
    assert [each["rows_in"] for each in history(instance, "d/rule_1")] == [1, 2]
    add(store, [(f"01-03 1{hour}:00", 4) for hour in range(3)])
    launch(instance, "run_cycle", {"dataset": "d"}, defs=defs)
    tick(instance, "report_changes", defs=defs)
    assert [each["rows_in"] for each in history(instance, "d/rule_1")] == [3, 1, 2]


def test_every_tier_equals_the_store_after_each_kind_of_change(store, instance):
    def assert_true_pages():
        tick(instance, "report_changes", defs=defs)
        for status in lp.status(store):
            name = status.dataset.name
            for tier in status.tiers:
                rows, shown = lp.sql(store, name, f"FROM {tier.name}"), page(instance, f"{name}/{tier.name}")
                if shown or rows.height:
                    assert shown["rows_held"] == shown["dagster/row_count"] == rows.height
                    assert [each.name for each in shown["dagster/column_schema"].columns] == rows.columns
                assert f"{tier.name}: {rows.height} row" in read(page(instance, "overview")[name])
                assert f" {rows.height} row" in read(page(instance, f"Datasets/{name}")[tier.name])

    define(store, fields={"v": {"type": "float"}, "w": {"type": "float"}})
    defs = build_definitions()
    add(store, OLD)
    add(store, [("01-02", 4)])
    for change in (
        lambda: materialize(instance, "d/rule_1", defs=defs),
        lambda: lp.undo(store, "d"),
        lambda: lp.retract(store, "d", 2, yes=True),
        lambda: (lp.rename_field(store, "d", "v", "x", yes=True), lp.remove_field(store, "d", "w", yes=True)),
        lambda: lp.erase(store, "d", start="2024-01-01 10:10", yes=True),
        lambda: lp.unassign(store, "d", archive="kept", yes=True),
    ):
        change()
        assert_true_pages()
    assert page(instance, "kept/archive")["rows_held"] == 1 and page(instance, "d/rule_1") is None
    lp.remove(store, "dataset", "kept", yes=True)
    assert_true_pages()
    assert page(instance, "kept/archive") is page(instance, "Datasets/kept") is None


def test_a_record_that_a_run_brings_late_is_put_right(store, instance):
    define(store)
    add(store, OLD)
    defs = build_definitions()
    tick(instance, "report_changes", defs=defs)
    materialize(instance, "d/collected", defs=defs)
    instance.report_runless_asset_event(dg.AssetMaterialization(["d", "collected"], metadata={"rows_held": 7}))
    tick(instance, "report_changes", defs=defs)
    assert page(instance, "d/collected")["rows_held"] == 2


def test_a_datasets_page_needs_no_dialog_and_each_link_is_a_filled_in_launchpad(store, instance):
    name = "n" * 100
    fields = {"no": {"type": "text"}, "a (b) & c": {"type": "float", "description": "100% #1 + [x]"}}
    define(store, fields=fields, name=name, tags=["17:30"], sources=[{"kind": "stream"}], timezone="Asia/Kolkata")
    define_view(store, datasets=[name], schedules=["17:30"])
    add(store, [{"t": "2024-01-01T00:00:00Z"}], name)
    lp.run(store, name)
    defs = build_definitions()
    tick(instance, "report_changes", defs=defs)
    shown = page(instance, f"Datasets/{name}")
    pages = [shown, *(page(instance, key) for key in ("overview", "sources", f"{name}/rule_1", f"{name}/history_n"))]
    assert [key for each in pages for key, value in each.items() if isinstance(value, str) and len(value) >= 1000] == []
    launchpads = [launchpad(link) for each in pages for link in addresses(each).values() if "/jobs/" in link]
    repository = defs.get_repository_def()
    for job, config in launchpads:
        dg.validate_run_config(repository.get_job(job), config)
    configs = dict(launchpads)
    assert configs["set_tags"] == {"dataset": name, "tags": ["17:30"]}
    assert configs["set_rule_fields"]["fields"] == ["t", *fields]
    assert (configs["assign_strategy"]["timezone"], configs["remove_schedule"]["schedule"]) == ("Asia/Kolkata", "17:30")
    assert {"deactivate", "undo", "pause_source", "load_view_n"} <= configs.keys() and "activate" not in configs
    exported, (_, edit) = lp.export(store), launchpad(addresses(shown)["edit it as YAML"])
    assert launch(instance, "apply_definitions", edit, defs=defs).success and lp.export(store) == exported
    assert addresses(shown)["rejected"] == f"/lifecycle/{name}/rejected"

    chart = re.search(r"base64,(.*?)\)", shown["rows_held"])[1]
    before, now = (re.findall(r"v-(\d+)", path.get("d")) for path in ElementTree.XML(b64decode(chart)))
    assert (before, now) == (["1"] * 7, [*["1"] * 6, "32"])


def test_the_end_of_the_undo_window_takes_the_link_and_then_the_undo_files_off_the_page(store, instance, monkeypatch):
    clock = Clock(datetime.now(UTC))
    monkeypatch.setattr(reporting, "Store", lambda **options: lp.Store(clock=clock, **options))
    store.clock = clock
    define(store)
    add(store, OLD)
    lp.run(store, "d")
    defs, ran_at = build_definitions(), clock.now

    def shown_after(**later):
        clock.now = ran_at + timedelta(**later)
        tick(instance, "report_changes", defs=defs)
        shown = page(instance, "Datasets/d")
        return "undo" in addresses(shown), shown.get("also_held")

    assert shown_after(hours=24, seconds=-1) == (True, "undo files: 2 rows")
    assert shown_after(hours=24, seconds=1) == (False, "undo files: 2 rows")
    with pytest.raises(lp.LifecycleError, match="cannot be undone"):
        lp.undo(store, "d")
    lp.run(store, "d")
    assert shown_after(hours=24, seconds=2) == (False, None)


def test_the_overview_lists_the_worst_first_and_counts_failing_checks_as_trouble(store, instance):
    define(store, name="a_ready", tags=["x | y"])
    define(store, rules=(), name="b_orphan")
    define(store, name="c_error")
    define(store, name="d_unreadable")
    add(store, OLD, "c_error")
    defs = build_definitions()
    tick(instance, "report_changes", defs=defs)
    assert verdict(instance, "c_error/rule_1", "rule_works") == "SUCCEEDED"
    define(store, rules=(), name="e_silent", expect_every="1 hour")
    store.execute("UPDATE definitions SET body = '{}' WHERE kind = 'datasets' AND name = 'd_unreadable'")
    next((store.folder_of("c_error") / "collected").iterdir()).unlink()
    with pytest.raises(lp.LifecycleError):
        lp.run(store, "c_error")
    tick(instance, "report_changes", defs=defs)
    summary, *listed = [(name, read(entry)) for name, entry in page(instance, "overview").items()]
    assert "3 of 5 in trouble" in summary[1]
    assert [(name, entry.split()[0]) for name, entry in listed] == [
        ("d_unreadable", "error"),
        ("c_error", "error"),
        ("e_silent", "trouble"),
        ("a_ready", "ready"),
        ("b_orphan", "orphan"),
    ]
    assert "data_arrives" in listed[2][1] and "x | y" in listed[3][1]
    assert verdict(instance, "overview", "all_well") == "FAILED"
    assert verdict(instance, "c_error/rule_1", "rule_works") == "FAILED"
    assert verdict(instance, "c_error/collected", "nothing_overdue") == "FAILED"
    assert verdict(instance, "c_error/collected", "law_holds") == "SUCCEEDED"
    cure = addresses(page(instance, "Datasets/c_error"))["restart_rule"]
    assert launchpad(cure) == ("restart_rule", {"dataset": "c_error", "rule": 1})


def test_the_pages_can_be_materialized_too(store, instance):
    define(store)
    shown = materialized(launch(instance, "__ASSET_JOB", assets=["overview", "Datasets/d"]))
    assert ("1, all well" in shown["overview"]["All datasets"], shown["Datasets/d"]["strategy"]) == (True, "d")


def test_no_description_has_markdown_of_ours_as_lists_show_it_raw(store):
    define(store, name="a_b", sources=[{"kind": "stream"}])
    define_view(store, name="c_d", datasets=["a_b"], schedules=["05:00"])
    repository = build_definitions().get_repository_def()
    jobs = [job for job in repository.get_all_jobs() if job.name != "__ASSET_JOB"]
    described = [*repository.asset_graph.asset_nodes, *jobs, *repository.sensor_defs, *repository.schedule_defs]
    assert [each.description for each in described if re.search(r"[*`\\\[]", each.description)] == []


def test_checks_run_with_their_assets(store, instance):
    define(store, expect_every="1 hour")
    run = materialize(instance, "d/collected")
    passed = {each.check_name: each.passed for each in run.get_asset_check_evaluations()}
    assert passed == {each.name: each.name != "data_arrives" for each in lp.checks(store)}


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
