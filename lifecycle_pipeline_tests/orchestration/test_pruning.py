from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.watching.statistics import stats
from lifecycle_pipeline.orchestration import reporting
from lifecycle_pipeline.orchestration.factory import build_definitions
from lifecycle_pipeline.orchestration.pruning import prune
from lifecycle_pipeline_tests.orchestration.driving import confirmed, launch, logged, materialize, tick
from lifecycle_pipeline_tests.support import add, define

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


def test_a_tiers_latest_sample_does_not_stay_for_good(store, monkeypatch):
    def samples():
        records = instance.fetch_materializations(dg.AssetKey(["d", "collected"]), 9).records
        return [each.asset_materialization.metadata["sample"].value for each in records]

    with dagster_at(store.home / "dagster") as instance:
        define(store, ["1 day: delete"])
        add(store, [("01-01", 4711)])
        tick(instance, "report_changes")
        assert "4711" in samples()[0]
        lp.run(store, "d")
        monkeypatch.setenv("LIFECYCLE_KEEP_RUNS_DAYS", "0")
        monkeypatch.setattr(reporting, "_LEAST_BETWEEN", 0)
        tick(instance, "report_changes")
        prune(instance, in_days(0))
        assert samples() == ["no rows"]


def test_another_dagster_home_is_left_alone(store, tmp_path):
    with dagster_at(tmp_path / "shared") as instance:
        two_cycles(store, instance)
        assert prune(instance, in_days(15)) == 0
        assert len(instance.get_run_ids()) == 2


@pytest.mark.parametrize("removal", ["delete", "erase"])
def test_sample_rows_and_the_filter_leave_dagster_with_the_rows(store, removal, capfd):
    def traces():
        return [file.name for file in (store.home / "dagster").rglob("*.db*") if b"Marguerite" in file.read_bytes()]

    with dagster_at(store.home / "dagster") as instance:
        define(store, fields={"who": {"type": "text"}})
        add(store, [{"t": "2024-01-01T00:00:00Z", "who": "Marguerite"}])
        tick(instance, "report_changes")
        materialize(instance, "d/rule_1")
        assert traces()
        if removal == "erase":
            defs, config = build_definitions(), {"dataset": "d", "where": "who = 'Marguerite'"}
            mistyped = launch(instance, "erase", config | {"where": "who = Marguerite"}, defs=defs)
            assert "single quotes" in logged(instance, mistyped)
            erased = launch(instance, "erase", confirmed(instance, "erase", config, defs=defs), defs=defs)
            assert "Erased 1 accepted row" in logged(instance, erased)
            assert not launch(instance, "erase", instance.get_run_by_id(erased.run_id).run_config, defs=defs).success
        else:
            lp.deactivate(store, "d")
            lp.unassign(store, "d", delete=True, yes=True)
        tick(instance, "report_changes")
        assert traces() == []
    assert "Marguerite" not in str(capfd.readouterr())
