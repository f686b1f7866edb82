import subprocess
import sys

import dagster as dg
import polars as pl
import pytest
from dagster._core.events import EngineEventData
from dagster._core.test_utils import create_run_for_test

import lifecycle_pipeline as lp
from lifecycle_pipeline.orchestration import build_definitions, published
from lifecycle_pipeline_tests.orchestration.driving import addresses, follow, launch, links, page, tick
from lifecycle_pipeline_tests.support import add, define
from lifecycle_pipeline_tests.test_docs import blocks
from lifecycle_pipeline_tests.viewing import define_view


def test_a_published_copy_follows_collecting(store, instance, tmp_path, monkeypatch):
    def published_rows():
        assert [run.success for run in follow(instance, "publish_new_rows", "publish_copies", defs=defs)] == [True]
        return pl.read_parquet(tmp_path / "out/*.parquet")["_rows"].sum()

    def is_due():
        return bool(tick(instance, "publish_new_rows", defs=defs).run_requests)

    define(store, (), publish=str(tmp_path / "out"))
    defs = build_definitions()
    assert not is_due()
    add(store, [("01-01", 1)])
    assert published_rows() == 1
    add(store, [("01-02", 1)])
    assert not is_due()
    monkeypatch.setattr(published, "LEAST_SECONDS_BETWEEN", 0)
    assert published_rows() == 2
    tick(instance, "report_changes", defs=defs)
    assert page(instance, "d/published")["written"] == 1
    assert not is_due()

    add(store, [("01-03", 1)])
    monkeypatch.setenv("LIFECYCLE_HOME", str(tmp_path / "copy"))
    lp.backup(store, tmp_path / "backup")
    lp.restore(tmp_path / "backup", tmp_path / "copy")
    assert not is_due()


def test_the_copy_of_a_dataset_that_was_archived_is_left_alone(store, instance, tmp_path):
    define(store, active=False, publish=str(tmp_path / "out"))
    add(store, [("01-01", 1)])
    defs = build_definitions()
    assert tick(instance, "publish_new_rows", defs=defs).run_requests
    lp.unassign(store, "d", archive="old", yes=True)
    assert not tick(instance, "publish_new_rows").run_requests


def test_two_stores_merge_into_a_project_with_names_like_ours(instance, tmp_path, monkeypatch):
    @dg.asset
    def overview(): ...

    @dg.op
    def collect_step(): ...

    @dg.job
    def collect():
        collect_step()

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LIFECYCLE_HOME", raising=False)
    first, second = lp.Store(create=True), lp.Store("second", create=True)
    fields = {"temp": {"type": "float", "operations": ["MIN", "MAX"]}}
    for store, folder in ((first, "published"), (second, "other")):
        define(store, fields=fields, name="weather", publish=folder)
    define(second)
    define_view(second)
    add(first, [{"t": "2024-01-01", "temp": 21.5}], "weather")
    add(second, [("01-01", 1)])
    exec(blocks("docs/dagster.md", "python")[0], manual := {})
    own = dg.Definitions(assets=[overview], jobs=[collect], executor=dg.multiprocess_executor)
    defs = dg.Definitions.merge(manual["defs"], own, build_definitions("second", "b"))
    monkeypatch.setenv("LIFECYCLE_HOME", "nowhere")
    repository = defs.get_repository_def()
    repository.load_all_definitions()
    executors = {job.name: job.executor_def.name for job in repository.get_all_jobs()}
    assert {name for name, executor in executors.items() if executor != "in_process"} == {"collect", "__ASSET_JOB"}
    assert all(each.name.startswith(("b_", "lifecycle_")) for each in defs.sensors)

    assert [
        run.success for run in follow(instance, "lifecycle_age_due_rows", "lifecycle_collect_and_age", defs=defs)
    ] == [True]
    assert lp.status(first)[0].tiers[1].held.rows == 1
    both = launch(instance, "__ASSET_JOB", assets=["lifecycle/weather/published", "warmest_day"], defs=defs)
    assert both.output_for_node("warmest_day") == 21.5
    assert launch(instance, "b_load_view_n", defs=defs).success
    assert launch(instance, "b_run_cycle", {"dataset": "d"}, defs=defs).success
    assert links(launch(instance, "b_undo", {"dataset": "d"}, defs=defs))["Confirm this plan"].startswith(
        "/guess/b_undo/"
    )
    for prefix in ("lifecycle", "b"):
        tick(instance, f"{prefix}_report_changes", defs=defs)
    assert addresses(page(instance, "b/overview"))["d"] == "/assets/b/Datasets/d"
    assert {key.path[0] for key in instance.get_asset_keys()} == {"lifecycle", "b", "warmest_day"}

    gone = subprocess.Popen([sys.executable, "-c", ""])
    gone.wait()
    for job in ("collect", "b_collect"):
        run = create_run_for_test(
            instance, job, status=dg.DagsterRunStatus.STARTED, tags=repository.get_job(job).run_tags
        )
        instance.report_engine_event("Started.", run, EngineEventData.in_process(gone.pid))
    tick(instance, "b_fail_dead_runs", defs=defs)
    assert {run.job_name: run.status.value for run in instance.get_runs(limit=2)} == {
        "collect": "STARTED",
        "b_collect": "FAILURE",
    }


def test_a_prefix_must_suit_dagster():
    with pytest.raises(lp.LifecycleError, match="prefix"):
        build_definitions(prefix="a-b")
