from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.watching.statistics import stats
from lifecycle_pipeline.orchestration.factory import build_definitions
from lifecycle_pipeline.orchestration.pruning import prune
from lifecycle_pipeline_tests.orchestration.driving import confirmed, launch, logged, materialize, page, tick
from lifecycle_pipeline_tests.support import add, define, write_rows

pytestmark = pytest.mark.server  # each sets up a whole Dagster home

KEY = dg.AssetKey(["d", "rule_1"])
PAGE = dg.AssetKey(["Datasets", "d"])


def dagster_at(home):
    home.mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    return dg.DagsterInstance.from_config(str(home))


def two_cycles(store, instance):
    define(store)
    runs = []
    for day in (1, 2):
        add(store, [(f"01-0{day} 10:00", 1)])
        runs.append(materialize(instance, "d/rule_1").run_id)
    return runs


def in_days(days):
    return datetime.now(UTC) + timedelta(days=days)


def test_old_runs_go_with_their_files_while_the_latest_and_our_statistics_stay(store):
    with dagster_at(store.home / "dagster") as instance:
        first, last = two_cycles(store, instance)
        for _ in range(5):
            instance.report_runless_asset_event(dg.AssetMaterialization(PAGE))
        assert prune(instance, in_days(13)) == 0
        assert len(instance.fetch_materializations(PAGE, 9).records) == 3
        assert list(store.home.rglob(f"{first}*"))
        assert prune(instance, in_days(15)) == 1
        assert instance.get_run_ids() == [last]
        assert len(instance.fetch_materializations(PAGE, 9).records) == 1
        assert not list(store.home.rglob(f"{first}*"))
        assert [each.run_id for each in instance.fetch_materializations(KEY, 9).records] == [last]
    assert {each.name: each.value for each in stats(store, "d").of("rule_1")}["rows moved"] == 2


def test_another_dagster_home_is_left_alone(store, tmp_path):
    with dagster_at(tmp_path / "shared") as instance:
        two_cycles(store, instance)
        assert prune(instance, in_days(15)) == 0
        assert len(instance.get_run_ids()) == 2


def traces(store):
    return [file.name for file in (store.home / "dagster").rglob("*.db*") if b"Marguerite" in file.read_bytes()]


def test_no_row_enters_dagster_and_a_filter_leaves_it_with_the_erasure(store, capfd):
    with dagster_at(store.home / "dagster") as instance:
        define(store, fields={"who": {"type": "text"}})
        rows = [{"t": f"2024-01-0{day}T00:00:00Z", "who": "Marguerite"} for day in (1, 2)]
        add(store, rows)
        defs, config = build_definitions(), {"dataset": "d", "where": "who = 'Marguerite'"}
        tick(instance, "report_changes", defs=defs)
        again = {"dataset": "d", "files": [str(write_rows(store, rows[:1]))]}
        assert "counted twice" in logged(instance, launch(instance, "collect", again, defs=defs))
        materialize(instance, "d/rule_1", defs=defs)
        assert traces(store) == []

        mistyped = launch(instance, "erase", config | {"where": "who = Marguerite"}, defs=defs)
        assert "single quotes" in logged(instance, mistyped)
        confirming = confirmed(instance, "erase", config, defs=defs)
        assert instance.get_run_by_id(confirming["where_of_run"]).run_config == config
        assert "Erased 2 accepted rows" in logged(instance, launch(instance, "erase", confirming, defs=defs))
        assert traces(store) == []
        for repeated in (confirming, instance.get_run_by_id(mistyped.run_id).run_config):
            refused = launch(instance, "erase", repeated, defs=defs)
            assert not refused.success and "filter is gone" in logged(instance, refused)

        add(store, rows)
        launch(instance, "erase", config, defs=defs)
        assert traces(store)
        lp.erase(store, "d", where=config["where"], yes=True)
        tick(instance, "report_changes", defs=defs)
        assert traces(store) == []
    assert "Marguerite" not in str(capfd.readouterr())


def test_the_sample_rows_of_the_first_release_are_removed_once(store):
    sampled = {"rows_held": 1, "sample": dg.MetadataValue.md("| Marguerite |")}

    @dg.asset(key=KEY)
    def old_tier():
        return dg.MaterializeResult(metadata=sampled)

    with dagster_at(store.home / "dagster") as instance:
        define(store)
        add(store, [("01-01", 1)])
        dg.materialize([old_tier], instance=instance)
        other = launch(instance, "show_plan", {"dataset": "d"})
        instance.report_runless_asset_event(dg.AssetMaterialization(["d", "collected"], metadata=sampled))
        assert traces(store)
        tick(instance, "report_changes")
        assert (traces(store), instance.get_run_ids()) == ([], [other.run_id])
        assert page(instance, "d/collected")["rows_held"] == 1
