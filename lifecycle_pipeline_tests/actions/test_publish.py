import shutil

import duckdb
import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.support import add, at, define

FIELDS = {"k": {"type": "text", "drop_at_rule": 2}, "v": {"type": "float"}}
ROWS = [
    {"t": at(t), "k": k, "v": v}
    for t, k, v in [
        ("01-31", "a", 1),
        ("01-31", "b", None),
        ("02-01", "a", 2),
        ("03-20 10:05", "a", 6),
        ("04-09", "b", 7),
    ]
]


def outside_reader(folder, select):
    return duckdb.connect().sql(f"SELECT {select} FROM '{folder}/*.parquet'").pl().rows()


def test_other_tools_read_each_row_once_with_its_weight(store, clock, tmp_path):
    clock.now, folder = at("04-10"), tmp_path / "out"
    define(store, ["7 days: 1 hour", "1 month: 1 week"], FIELDS, publish=str(folder))
    add(store, ROWS)
    lp.run(store, "d")
    assert outside_reader(folder, "sum(v * v_COUNT) / sum(v_COUNT), sum(_rows)::INT") == [(4, 5)]
    assert pl.read_parquet(folder).sort("t").select("t", "k", "_grain").rows() == [
        (at("01-29"), None, "1 week"),
        (at("02-01"), None, "1 week"),
        (at("03-20 10:00"), "a", "1 hour"),
        (at("04-09"), "b", "raw"),
    ]


def test_only_periods_that_changed_are_rewritten(store, clock, tmp_path):
    clock.now, folder = at("04-10"), tmp_path / "out"
    define(store, ["7 days: 1 day", "5 months: delete"], FIELDS)
    add(store, ROWS)
    lp.run(store, "d")
    assert len(lp.publish(store, "d", folder).written) == 4
    (folder / "notes.txt").write_text("not ours")
    add(store, [{"t": at("02-15"), "k": "a", "v": 9}])
    assert lp.publish(store, "d", folder).written == ("d-2024-02.parquet",)
    lp.run(store, "d")
    (folder / "d-2024-03.parquet").unlink()
    assert lp.publish(store, "d", folder).written == ("d-2024-02.parquet", "d-2024-03.parquet")
    clock.now = at("07-01")
    lp.run(store, "d")
    assert lp.publish(store, "d", folder).removed == ("d-2024-01.parquet",)
    assert outside_reader(folder, "sum(_rows)::INT") == [(4,)]
    assert (folder / "notes.txt").exists()


def test_a_file_of_someone_else_is_never_replaced(store, tmp_path):
    define(store)
    add(store, [("01-01", 1), ("02-01", 2)])
    (source := tmp_path / "d-2024-01.parquet").write_text("the original export")
    with pytest.raises(lp.LifecycleError, match="did not publish, such as d-2024-01"):
        lp.publish(store, "d", tmp_path)
    assert source.read_text() == "the original export"
    source.unlink()
    assert lp.publish(store, "d", tmp_path).written == (source.name,)


def test_months_give_way_to_years(store, tmp_path):
    define(store, ["7 days: 1 hour", "1 month: 1 day"], FIELDS, publish=str(tmp_path / "out"))
    add(store, ROWS)
    lp.run(store, "d")
    define(store, ["7 days: 1 hour", "1 month: 1 year"], FIELDS, publish=str(tmp_path / "out"))
    lp.run(store, "d")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["d-2024.parquet"]
    assert outside_reader(tmp_path / "out", "_rows") == [(5,)]


def test_a_copy_of_the_store_leaves_the_originals_files_alone(store, clock, tmp_path):
    define(store, publish=str(tmp_path / "out"))
    add(store, [("01-01", 1)])
    lp.run(store, "d")
    copy = lp.Store(shutil.copytree(store.home, tmp_path / "copy"), clock=clock)
    add(copy, [("01-02", 2)])
    lp.run(copy, "d")
    assert outside_reader(tmp_path / "out", "sum(v_SUM)") == [(1,)]
    lp.publish(copy, "d")
    assert outside_reader(tmp_path / "out", "sum(v_SUM)") == [(3,)]
