"""Clean-up gives segments and tables their smallest form, and changes no answer."""

import resource
from datetime import timedelta
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.ageing.clean_up import clean_up
from lifecycle_pipeline.engine import packed_sample
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.maintenance import table_packing
from lifecycle_pipeline.store.maintenance.clean_up import needs_clean_up
from lifecycle_pipeline.store.maintenance.segment_packing import loose_segments
from lifecycle_pipeline.store.segments import tight_packing
from lifecycle_pipeline.store.segments.tight_packing import pack_tightly, unpack
from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.drawing import FIELDS, KEYS, RESULTS, some_rows
from lifecycle_pipeline_tests.support import REAL_DATA, add, assert_law, at, define, needs_real_data, select

TEXT = {"type": "text"}


def size(store, pattern="*"):
    return sum(path.stat().st_size for path in store.folder_of("d").rglob(pattern) if path.is_file())


def series(count, **values):
    """One row a minute for each name."""
    times = pl.Series([at("01-01") + timedelta(minutes=minute) for minute in range(count)])
    return pl.concat(pl.DataFrame({"t": times, "k": name, "v": each}) for name, each in values.items()).sort("t", "k")


def test_rows_that_packing_would_enlarge_stay_as_they_are(store, monkeypatch):
    monkeypatch.setattr(tight_packing, "_LEVEL", -1000)
    rows = series(1500, a=np.zeros(1500), b=np.ones(1500)).with_columns(note=pl.format("line {}", pl.int_range(3000)))
    define(store, ["9 years: 1 day"], {"k": TEXT, "v": {"type": "float"}, "note": TEXT | {"operations": []}})
    lp.collect(store, "d", rows)
    loose = size(store)
    clean_up(store, "d")
    assert size(store) == loose and not loose_segments(store, load_dataset(store, "d"))
    assert_frame_equal(lp.sql(store, "d", "FROM collected ORDER BY t, k"), rows, check_exact=True)


def test_each_kind_of_series_comes_back_exactly(store):
    random, count = np.random.default_rng(0), 4000
    steps = random.integers(0, 900, count).cumsum()
    rows = series(
        count,
        seconds=steps / 100,
        pages=steps * 4096.0,
        nanoseconds=steps * 1e-9,
        disturbed=steps * 0.1,
        constant=np.full(count, 2.0**64),
        noise=random.normal(size=count),
        outliers=np.where(random.random(count) < 0.05, random.choice([1e308, -5e-324, 2.0**53 + 2], count), -steps),
        gaps=pl.Series(np.where(random.random(count) < 0.5, np.nan, steps / 8)).fill_nan(None),
    )
    define(store, ["1 day: 1 year"], {"k": TEXT, "v": {"type": "float", "operations": ["MAX", "COUNT"]}})
    lp.collect(store, "d", rows)
    loose = size(store)
    clean_up(store, "d")
    assert size(store) < 0.7 * loose
    assert_frame_equal(lp.sql(store, "d", "FROM collected ORDER BY t, k"), rows, check_exact=True)
    lp.run(store, "d")
    expected = rows.group_by("k").agg(pl.max("v"), n=pl.count("v")).sort("k").rows()
    assert select(store, "SELECT k, v_MAX, v_COUNT FROM rule_1 ORDER BY k") == expected


@given(st.data(), st.sampled_from([pl.Float64, pl.Int64, pl.Decimal(38, 2), pl.Date]))
@settings(max_examples=150)
def test_any_numbers_come_back_from_a_packed_segment(data, dtype):
    whole = st.integers(-(2**63), 2**63 - 1) | st.integers(-5, 5) | st.integers(-99, 99).map(lambda each: each * 4096)
    numbers = {
        pl.Float64: st.floats(allow_nan=False, allow_infinity=False) | whole.map(lambda each: each / 100),
        pl.Int64: whole,
        pl.Date: st.dates(),
    }.get(dtype, whole.map(lambda each: Decimal(each) / 100))
    patterns = data.draw(st.lists(st.lists(st.none() | numbers, min_size=1, max_size=6), min_size=1, max_size=4))
    rows = series(60, **{f"k{at}": pl.Series((each * 60)[:60], dtype=dtype) for at, each in enumerate(patterns)})
    packed, content = pack_tightly(rows, ["k"], "t")
    back = unpack(pq.ParquetFile(pa.BufferReader(content)), rows.columns).cast({"k": pl.String}).sort("t", "k")
    if "v" in packed.places:
        back = back.with_columns(v=back["v"].to_numpy() / 10.0 ** packed.places["v"]).fill_nan(None)
    assert_frame_equal(back, rows, check_exact=True)


def test_packed_tables_answer_as_before_and_can_be_undone(store, clock):
    define(store, ["1 day: 1 hour", "6 months: 1 month"], FIELDS, timezone="Asia/Kathmandu", weight_field="n")
    add(store, rows := some_rows(3))
    lp.run(store, "d", as_of=at("06-01"))
    first, file = lp.sql(store, "d", "FROM rule_1 ORDER BY ALL"), (store.folder_of("d") / "data.duckdb").stat().st_ino
    lp.run(store, "d")
    clean_up(store, "d")
    assert (store.folder_of("d") / "data.duckdb").stat().st_ino != file
    expected = oracle.aggregate(rows, "1 month", RESULTS, KEYS, weight="n", zone="Asia/Kathmandu")
    oracle.assert_rows(lp.query(store, "d", "1 month"), expected, KEYS)
    lp.undo(store, "d", yes=True)
    assert_frame_equal(lp.sql(store, "d", "FROM rule_1 ORDER BY ALL"), first, check_exact=True)
    assert_law(store)


@pytest.mark.parametrize(
    ("kind", "small", "large"), [("integer", 1, 2**63 - 1), ("decimal", Decimal("0.01"), Decimal("9" * 19))]
)
def test_a_sum_outgrows_its_narrow_column(store, kind, small, large):
    define(store, ["1 day: 1 day"], {"v": {"type": kind, "operations": ["SUM", "MAX"]}})
    for rows in ([("01-01", small), ("01-02", small)], [("01-02 01:00", large), ("01-02 02:00", large)]):
        add(store, rows)
        lp.run(store, "d")
        clean_up(store, "d")
    assert select(store, "SELECT v_SUM FROM rule_1 ORDER BY t") == [(small,), (small + 2 * large,)]
    lp.undo(store, "d", yes=True)
    assert select(store, "SELECT v_SUM FROM rule_1 ORDER BY t") == [(small,), (small,)]


def test_a_small_dataset_takes_under_100_kb_and_is_then_left_alone(store, clock):
    define(store)
    add(store, [("01-01", 1)])
    assert "ageing so few rows saves no space" in str(lp.plan(store, "d"))
    lp.run(store, "d")
    clock.now += timedelta(hours=25)
    clean_up(store, "d")
    clock.now += timedelta(hours=25)
    assert size(store) < 100_000 and not needs_clean_up(store, lp.status(store)[0].dataset)


def test_small_whole_numbers_take_ten_bytes_and_the_plan_knows_it(store):
    random = np.random.default_rng(0)
    fields = {"k": TEXT, "v": {"type": "integer", "operations": ["SUM", "MIN", "MAX"]}}
    define(store, ["1 day: 5 minutes"], fields)
    lp.collect(store, "d", series(1500, **{f"queue-{each}": random.integers(0, 20, 1500) for each in range(200)}))
    planned = lp.plan(store, "d").tiers[1]
    lp.run(store, "d")
    lp.free_space(store, yes=True)
    assert size(store) <= 10 * planned.rows_after
    assert planned.bytes_after == pytest.approx(size(store), rel=0.25)
    lp.deactivate(store, "d")
    archive = store.folder_of(lp.unassign(store, "d", archive=True, yes=True).archive)
    assert (archive / "data.duckdb").stat().st_size <= 10 * planned.rows_after


@pytest.mark.parametrize(
    ("rules", "count", "as_of"),
    [
        (["1 hour: 1 hour", "1 day: 6 hours", "2 days: 1 day"], 6000, "01-05"),
        (["1 hour: 1 minute"], 24_000, "02-01"),
    ],
    ids=["several small children", "a child that is sampled"],
)
def test_the_plan_knows_the_size_of_children_that_hold_rows(store, monkeypatch, rules, count, as_of):
    monkeypatch.setattr(packed_sample, "_CELLS", 200_000)
    define(store, rules, {"k": TEXT, "v": {"type": "float", "operations": ["MIN", "MAX"]}})
    # The newest rows pack far worse than the others.
    values = np.random.default_rng(0).random((4, count)) * (np.arange(count) > 0.75 * count)
    lp.collect(store, "d", series(count, **dict(zip("abcd", values, strict=True))))
    lp.run(store, "d", as_of=at("01-04"))
    planned = lp.plan(store, "d", as_of=at(as_of)).tiers
    lp.run(store, "d", as_of=at(as_of))
    lp.free_space(store, yes=True)
    assert sum(tier.bytes_after for tier in planned) == pytest.approx(size(store), rel=0.25)


def test_a_table_of_many_periods_is_packed_without_free_blocks(store, monkeypatch):
    # Each period then has a little more than one row group.
    monkeypatch.setattr(table_packing, "row_group_rows", lambda dataset, is_packed: 30_720)
    define(store, ["1 day: 1 minute"], {"k": TEXT, "v": {"type": "float"}})
    lp.collect(
        store, "d", series(35_000, **dict(zip("abcd", np.random.default_rng(0).random((4, 35_000)), strict=True)))
    )
    lp.run(store, "d")
    clean_up(store, "d")
    with duckdb.connect(store.folder_of("d") / "data.duckdb", read_only=True) as packed:
        [(blocks, free)] = packed.sql("SELECT total_blocks, free_blocks FROM pragma_database_size()").fetchall()
    assert free <= 0.1 * blocks


def test_a_plan_needs_no_room_for_its_sample(store):
    define(store)
    add(store, [("01-01", 1)])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        planned = lp.plan(store, "d").tiers[1]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert planned.rows_after == 1 and 0 < planned.bytes_after < 100_000


def test_the_copy_of_a_killed_packing_goes_though_nothing_is_packed(store):
    define(store)
    add(store, [("01-01", 1)])
    lp.run(store, "d")
    lp.free_space(store, yes=True)
    (store.folder_of("d") / "unfinished.duckdb-32768").write_bytes(bytes(5000))
    assert lp.free_space(store).bytes == 5000


@needs_real_data
def test_real_metrics_take_less_than_in_victoria_metrics_and_a_rule_that_would_grow_them_is_named(store):
    fields = {"metric": TEXT, "labels": TEXT, "value": {"type": "float", "operations": ["AVG", "MIN", "MAX", "LAST"]}}
    define(store, ["1 day: 5 minutes"], fields)
    lp.collect(store, "d", rows := pl.read_parquet(REAL_DATA / "node_exporter.parquet").rename({"time": "t"}))
    assert "rule 1 would not shrink the data" in str(lp.plan(store, "d"))
    define(store, ["1 day: 1 hour"], fields)
    assert not lp.plan(store, "d").warnings
    clean_up(store, "d")
    assert size(store, "*.parquet") < 0.57 * rows.height
    back = lp.sql(store, "d", "FROM collected").sort(pl.all())
    assert_frame_equal(back, rows.sort(pl.all()), check_dtypes=False, check_exact=True)
