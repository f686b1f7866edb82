import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.orchestration.factory import build_definitions
from lifecycle_pipeline_tests.orchestration.driving import (
    addresses,
    confirmed,
    follow,
    launch,
    launchpad,
    links,
    logged,
    page,
    tick,
)
from lifecycle_pipeline_tests.support import add, define, select, write_rows

OLD = [("01-01 10:05", 1), ("01-01 10:10", 2)]
DATASET = """
datasets:
  d:
    time_field: t
    fields:
      t: {type: datetime}
      host: {type: text}
      v: {type: float}
      spare: {type: float}
"""


@pytest.fixture
def job(instance):
    def run(job_name, **config):
        result = launch(instance, job_name, config)
        assert result.success, logged(instance, result)
        return logged(instance, result)

    return run


def test_everything_can_be_defined_and_removed_with_jobs(tmp_path, monkeypatch, job):
    monkeypatch.setenv("LIFECYCLE_HOME", str(tmp_path / "new"))
    assert "create dataset d" in job("apply_definitions", yaml=DATASET)
    store = lp.Store()
    lp.apply(store, {"tags": {"lab": {"description": "Test rigs"}}})
    job("define_tag", name="lab")
    assert "Test rigs" in lp.export(store)
    job("define_rule", name="purge", older_than="90 years", delete=True)
    job("define_strategy", name="s", rules=["7 days: 1 hour", "1 year: 1 day", "purge"])
    job("assign_strategy", dataset="d", strategy="s", timezone="Asia/Kolkata", operations={"v": ["SUM", "MAX"]})
    job("set_tags", dataset="d", tags=["lab"])
    job("set_indexes", dataset="d", fields=[])
    job("rename_field", dataset="d", field="v", to="load")
    job("remove_field", dataset="d", field="spare")
    job("set_rule_fields", dataset="d", rule=2, fields=["t", "load"])
    assert lp.sql(store, "d", "FROM rule_2").columns == ["t", "load_SUM", "load_MAX", "_rows"]
    job("reset_rule_fields", dataset="d")
    assert "host" in lp.sql(store, "d", "FROM rule_2").columns
    definition = lp.status(store, "d")[0].dataset.definition
    assert (definition.timezone, definition.tags, definition.indexes) == ("Asia/Kolkata", ("lab",), ())
    assert job("export_definitions") == lp.export(store)
    assert "strategy" in job("show_usages", name="purge")
    job("define_rule", name="unused", older_than="1 day", aggregate="1 hour")
    job("remove", kind="rule", name="unused")
    assert "unused" not in lp.export(store)


@pytest.mark.parametrize(
    ("name", "config", "planned"),
    [
        ("activate", {}, "aggregate 2 rows"),
        ("unassign_and_archive", {"archive": "kept"}, "kept"),
        ("unassign_and_delete", {}, "2"),
        ("remove_field", {"field": "v"}, "lost for good"),
    ],
)
def test_a_destructive_job_only_logs_its_plan_until_it_is_confirmed(store, instance, job, name, config, planned):
    define(store, fields={"v": {"type": "float"}, "w": {"type": "float"}}, active=False)
    add(store, OLD)

    def state():
        return lp.export(store), [(each.state, each.rows) for each in lp.status(store)]

    before = state()
    log = job(name, dataset="d", **config)
    assert planned in log and "Nothing was changed" in log
    assert state() == before
    job(name, **confirmed(instance, name, {"dataset": "d"} | config))
    assert state() != before


def test_a_code_confirms_only_the_plan_that_showed_it_and_only_once(store, instance):
    for name in ("d", "other"):
        define(store, name=name, active=False)
        add(store, OLD, name)
    deleting = confirmed(instance, "unassign_and_delete", {"dataset": "d"})
    for config in (deleting | {"dataset": "other"}, deleting | {"confirm": True}):
        refused = launch(instance, "unassign_and_delete", config)
        assert not refused.success
        assert f"remove dataset {config['dataset']}" in logged(instance, refused)
    assert f"'confirm: {deleting['confirm']}'" in logged(instance, refused)
    assert launch(instance, "unassign_and_delete", deleting).success

    lp.activate(store, "other", yes=True)
    for day in ("02-01", "03-01"):
        add(store, [(day, 1)], "other")
        lp.run(store, "other")
    undoing = confirmed(instance, "undo", {"dataset": "other"})
    assert [launch(instance, "undo", undoing).success for _ in range(2)] == [True, False]
    assert [each.undone for each in lp.cycles(store, "other")] == [False, True]


def test_links_lead_from_an_empty_store_to_aged_rows(store, instance, tmp_path):
    def open_link(address, **typed):
        job, config = launchpad(address)
        return launch(instance, job, config | typed)

    (tmp_path / "pump [1].csv").write_text("time,flow\n" + "".join(f"01/02/2024 10:{m}0,1.5\n" for m in range(6)))
    tick(instance, "report_changes")
    asked = open_link(addresses(page(instance, "overview"))["add one from a file"], file="pump [1].csv", name="d")
    assert (
        not asked.success and "fields.time.format=" in logged(instance, asked) and "--" not in logged(instance, asked)
    )
    [day_first] = (address for label, address in links(asked).items() if "%d/%m" in label)
    inferred = open_link(day_first)
    assert "lifecycle " not in logged(instance, inferred) and lp.status(store) == []
    applied = open_link(links(inferred)["Look it over and apply it"])
    follow(instance, "collect_new_rows")
    assert open_link(links(open_link(links(applied)["Activate d"]))["Confirm this plan"]).success
    follow(instance, "age_due_rows")
    assert sum(tier.held.raw_rows for tier in lp.status(store)[0].tiers[1:]) == 6


def test_an_error_links_to_its_cure(store, instance):
    define(store)
    refused = launch(instance, "rename_field", {"dataset": "d", "field": "v", "to": "w"})
    assert launchpad(links(refused)["deactivate"]) == ("deactivate", {"dataset": "d"})


def test_jobs_that_only_look(store, job):
    define(store)
    add(store, OLD)
    assert "aggregate 2 rows" in job("show_plan", dataset="d")
    assert "rows collected: 2" in job("show_statistics", dataset="d", period="1 day")
    job("deactivate", dataset="d")
    notice, newest = job("show_log", dataset="d", limit=1).splitlines()
    assert "Older entries are left out" in notice and "(Dagster (run " in newest
    assert "left out" not in job("show_log", dataset="d")
    assert job("show_log", level="ERROR") == "Nothing was logged in that time."
    assert select(store, "SELECT count(*) FROM collected") == [(2,)]


def test_a_refusal_fails_the_run_with_its_message(store, instance):
    define(store)
    run = launch(instance, "apply_definitions", {"yaml": DATASET.replace("float", "flaot", 1)})
    assert not run.success and "yaml:8: datasets.d.fields.v.type" in logged(instance, run)
    [failure] = run.get_step_failure_events()
    assert failure.step_failure_data.error.cause is None


def test_the_launchpad_offers_datasets_and_strategies(store):
    define(store, name="a")
    define(store, name="b")
    fields = build_definitions().resolve_job_def("assign_strategy").run_config_schema.config_type.fields
    assert fields["dataset"].config_type.config_values == fields["strategy"].config_type.config_values == ["a", "b"]


def test_the_job_collect_takes_a_choice_for_an_overlap(store, instance, job):
    define(store)
    add(store, OLD)
    corrected = {"dataset": "d", "files": [str(write_rows(store, [("01-01 10:05", 7)]))]}
    refused = launch(instance, "collect", corrected)
    assert not refused.success and 'overlap: "replace"' in logged(instance, refused)
    assert launch(instance, *launchpad(links(refused)["overlap: replace"])).success
    assert select(store, "SELECT v FROM collected ORDER BY t") == [(7,), (2,)]
