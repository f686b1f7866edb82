import shutil

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.querying.keep_published import keep_published
from lifecycle_pipeline_tests.support import add, define


def failing(store):
    return {each.name: each.message for each in lp.checks(store) if not each.passed}


def test_a_copy_follows_without_dagster_and_its_failure_is_a_check_until_it_is_written(store, tmp_path):
    copy, versions = tmp_path / "copy", {}
    define(store, (), publish=str(copy))
    add(store, [("01-01", 1)])
    keep_published(store, versions)
    assert pl.read_parquet(copy / "*.parquet").height == 1
    (tmp_path / "file").touch()
    with pytest.raises(lp.LifecycleError):
        lp.publish(store, "d", tmp_path / "file")
    assert not failing(store)
    shutil.rmtree(copy)
    copy.touch()
    with pytest.raises(lp.LifecycleError):
        lp.publish(store, "d")
    keep_published(store, versions)
    assert str(copy) in failing(store)["publishing_works"]
    copy.unlink()
    keep_published(store, versions)
    assert not failing(store)
    add(store, [("01-02", 1)])
    keep_published(store, versions)
    assert pl.read_parquet(copy / "*.parquet").height == 2


def test_a_moved_store_says_that_its_copy_is_left_alone(store, tmp_path):
    define(store, (), publish=str(tmp_path / "copy"))
    add(store, [("01-01", 1)])
    lp.publish(store, "d")
    moved = lp.Store(shutil.copytree(store.home, tmp_path / "moved"))
    add(moved, [("01-02", 1)])
    keep_published(moved, {})
    assert pl.read_parquet(tmp_path / "copy/*.parquet").height == 1
    assert "takes it over" in failing(moved)["publishing_works"]
    lp.publish(moved, "d")
    assert not failing(moved)
