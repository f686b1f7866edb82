import dagster as dg
import pytest
from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext, DefinitionsLoadType
from dagster._core.definitions.repository_definition import RepositoryLoadData

import lifecycle_pipeline as lp
from lifecycle_pipeline.orchestration.blueprint import load_blueprint
from lifecycle_pipeline.orchestration.factory import build_definitions
from lifecycle_pipeline_tests.orchestration.driving import deliver, logged, materialize, materialized
from lifecycle_pipeline_tests.support import add, define, select

RULES = ["7 days: 1 hour", "30 days: 1 day", "100 years: delete"]
CHAIN = ["d/collected", "d/rule_1", "d/rule_2", "d/rule_3"]
ROWS = [("01-01 10:05", 1), ("01-01 10:10", 2), ("01-20 09:00", 4), ("01-31 09:00", 8)]


def test_a_dataset_is_a_group_of_assets_in_a_chain(store):
    define(store, RULES)
    specs = [spec for spec in build_definitions().resolve_all_asset_specs() if spec.group_name == "d"]
    parents = {spec.key.to_user_string(): [dep.asset_key.to_user_string() for dep in spec.deps] for spec in specs}
    assert parents == {name: CHAIN[:number][-1:] for number, name in enumerate(CHAIN)}


def test_materializations_say_what_moved_and_what_is_held_at_the_end(store, instance):
    define(store, RULES)
    add(store, ROWS)
    run = materialize(instance, *CHAIN, tags={"lifecycle/as_of": "2024-02-01"})
    found = materialized(run)
    assert [(found[key]["rows_in"], found[key]["rows_out"], found[key]["dagster/row_count"]) for key in CHAIN] == [
        (0, 0, 1),
        (3, 2, 1),
        (1, 1, 1),
        (0, 0, 0),
    ]
    hourly = found["d/rule_1"]
    assert hourly["cutoff"] == "2024-01-25T00:00:00Z"
    assert hourly["time_range"] == "2024-01-20T09:00:00Z to 2024-01-20T09:00:00Z"
    assert hourly["bytes_held"] > 0
    assert [column.name for column in hourly["dagster/column_schema"].columns] == ["t", "v_SUM", "v_AVG", "_rows"]
    assert "(/lifecycle/d/log?rule=1)" in hourly["look_at"]
    assert "Rule 1 aggregated 3 rows of collected" in logged(instance, run)


def test_a_rule_of_an_inactive_dataset_moves_nothing_and_says_why(store, instance):
    define(store, active=False)
    add(store, ROWS)
    run = materialize(instance, "d/rule_1")
    assert run.success and materialized(run) == {}
    assert "'d' is inactive" in logged(instance, run)
    assert select(store, "SELECT count(*) FROM collected") == [(4,)]


def test_a_refused_file_fails_the_run_but_rules_still_run(store, instance, tmp_path):
    define(store, sources=[{"kind": "files", "path": str(tmp_path / "*.csv")}])
    add(store, ROWS)
    deliver(tmp_path / "new.csv", "t,v,surprise\n2024-01-01T00:00:00Z,1,2\n")
    run = materialize(instance, "d/collected", "d/rule_1")
    assert not run.success and list(materialized(run)) == ["d/rule_1"]
    assert "surprise" in logged(instance, run)


def test_a_future_as_of_is_refused(store, instance):
    define(store)
    add(store, ROWS)
    run = materialize(instance, "d/rule_1", tags={"lifecycle/as_of": "2999-01-01"})
    assert not run.success and "in the future" in logged(instance, run)
    assert select(store, "SELECT count(*) FROM collected") == [(4,)]


@pytest.mark.parametrize("with_store", [True, False])
def test_definitions_load_with_nothing_in_them(store, monkeypatch, tmp_path, with_store):
    monkeypatch.setenv("LIFECYCLE_HOME", str(store.home if with_store else tmp_path / "none"))
    dg.Definitions.validate_loadable(build_definitions())
    assert not (tmp_path / "none").exists()


def test_a_worker_gets_the_blueprint_that_its_run_was_launched_from(store, tmp_path):
    fields = {"v": {"type": "decimal", "from": ["a", "b"], "min": 0}}
    define(store, RULES, fields, sources=[{"kind": "files", "path": str(tmp_path)}], input={"overlap": "keep"})
    view = {"datasets": ["d"], "scopes": ["day"], "schedules": ["05:00"]}
    lp.apply(store, {"datasets": {"cpu": {"structure": "SYSCPU"}}, "load_views": {"nightly": view}})
    with DefinitionsLoadContext.scoped(DefinitionsLoadContext(DefinitionsLoadType.INITIALIZATION)) as launching:
        launched = load_blueprint()
    define(store, RULES[:1], fields)
    pinned = RepositoryLoadData(reconstruction_metadata=launching.get_pending_reconstruction_metadata())
    with DefinitionsLoadContext.scoped(DefinitionsLoadContext(DefinitionsLoadType.RECONSTRUCTION, pinned)):
        assert load_blueprint() == launched
    assert load_blueprint() != launched


def test_no_name_tag_or_broken_definition_stops_the_code_location(store, instance):
    for name in ("class", "config", "overview", "default", "activate", "broken"):
        define(store, name=name, tags=["air quality"], description="![x](//example.invalid/x) <b>")
    store.execute("UPDATE definitions SET body = '{}' WHERE kind = 'datasets' AND name = 'broken'")
    defs = build_definitions()
    dg.Definitions.validate_loadable(defs)
    described = {spec.key.to_user_string(): spec.description for spec in defs.resolve_all_asset_specs()}
    assert "cannot be read" in described["broken/collected"]
    assert described["class/collected"].startswith(r"!\[x\](//example.invalid/x) \<b\>")
    add(store, ROWS, "class")
    assert materialize(instance, "class/rule_1", defs=defs).success
    assert lp.status(store, "class")[0].tiers[1].held.rows == 3
