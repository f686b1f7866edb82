"""Large segments are packed, and their runs of rows are folded. Small ones, which most tests use, are neither."""

import random
from datetime import date, timedelta
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import lifecycle_pipeline as lp
from lifecycle_pipeline.engine import range_rows, time_ranges
from lifecycle_pipeline.rollup import grouping, runs
from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.support import at, define

VALUES = {
    "cents": ("float", [-327.68, 327.67, 0.01, None]),
    "wide": ("float", [-21474836.48, 1234567.89, None]),
    "noisy": ("float", [0.1 + 0.2, -1e300, None]),
    "small": ("integer", [-(2**31), 2**31 - 1, None]),
    "large": ("integer", [2**31, -(2**40)]),
    "absent": ("float", [None]),
}
OTHERS = {
    "huge": ("integer", [2**63 - 1, -(2**63), None]),
    "money": ("decimal", [Decimal("-1234567890123456789.01"), None]),
    "unsaid": ("text", [None]),
    "flag": ("boolean", [True, False, None]),
    "day": ("date", [date(1100, 1, 1), date(2999, 12, 31), None]),
    "moment": ("datetime", [at("1969-12-31 23:59:59.999999"), None]),
}


def drawn(values, count):
    """Each key's rows alternate between two hours in long stretches, so a group has several runs."""
    chance = random.Random(1)
    return [
        {"t": at("01-01") + timedelta(hours=number // 3000 % 2, microseconds=number)}
        | {"k": chance.choice(["a", "", None]), "n": chance.choice([7, None])}
        | {
            name: chance.choice(choices) if number % 6000 < 3000 else choices[-1]
            for name, (_, choices) in values.items()
        }
        for number in range(count)
    ]


def fields_of(values, operations):
    keys = {"k": {"type": "text"}, "n": {"type": "integer", "operations": ["GROUPBY"]}}
    return keys | {name: {"type": kind, "operations": operations} for name, (kind, _) in values.items()}


@pytest.mark.parametrize("is_cleaned_up", [False, True])
def test_every_value_comes_back_to_both_engines(store, is_cleaned_up):
    values = VALUES | OTHERS
    define(store, fields=fields_of(values, ["MAX"]) | {"note": {"type": "text", "operations": []}})
    rows = pl.DataFrame(drawn(values, 3000)).cast({"absent": pl.Float64, "unsaid": pl.String})
    rows = pl.concat([rows] * 12).with_columns(
        pl.col("t") + pl.duration(seconds=pl.int_range(pl.len()) // 3000),
        note=pl.format("é {}", pl.int_range(pl.len())),
    )
    lp.collect(store, "d", rows)
    if is_cleaned_up:
        lp.free_space(store, yes=True)
    assert_frame_equal(lp.sql(store, "d", "FROM collected ORDER BY t"), rows, check_dtypes=False, check_exact=True)
    # Erasing reads the segment and writes it again.
    lp.erase(store, "d", where="k = 'a'", yes=True)
    staying = rows.filter(pl.col("k").ne_missing("a"))
    assert_frame_equal(lp.sql(store, "d", "FROM collected ORDER BY t"), staying, check_dtypes=False, check_exact=True)


@pytest.mark.parametrize("more", [{}, {"huge": OTHERS["huge"]}])
def test_folded_runs_equal_the_rows(store, more):
    values, operations = VALUES | more, ["SUM", "MIN", "MAX", "COUNT"]
    define(store, fields=fields_of(values, operations), indexes=["k", "n"])
    rows = drawn(values, 21_000)
    lp.collect(store, "d", pl.DataFrame(rows).cast({"absent": pl.Float64}))
    lp.run(store, "d")
    results = {f"{name}_{operation}": (name, operation) for name in values for operation in operations}
    expected = oracle.aggregate(rows, "1 hour", results, ["k", "n"])
    oracle.assert_rows(lp.sql(store, "d", "FROM rule_1"), expected, ["k", "n"])


def test_sketches_of_runs_keep_to_their_own_rows(store):
    define(store, fields={"k": {"type": "text"}, "v": {"type": "float", "operations": ["MEDIAN", "DISTINCT"]}})
    rows = [
        {"t": at("01-01") + timedelta(seconds=n), "k": "ab"[n % 2], "v": float(n // 99 * (1 + n % 2))}
        for n in range(21_000)
    ]
    lp.collect(store, "d", pl.DataFrame(rows))
    lp.run(store, "d")
    expected = oracle.aggregate(rows, "1 hour", {f"v_{name}": ("v", name) for name in ("MEDIAN", "DISTINCT")}, ["k"])
    oracle.assert_rows(lp.sql(store, "d", "FROM rule_1"), expected, ["k"])


def test_scattered_rows_are_sorted_into_their_groups(store, monkeypatch):
    monkeypatch.setattr(grouping, "_WORTH_ARRANGING", 0)
    monkeypatch.setattr(runs, "_SAMPLE_ROWS", 100)
    monkeypatch.setattr(time_ranges, "_MOST_ROWS", 1000)
    monkeypatch.setattr(range_rows, "HELD_BYTES", 20_000)
    operations, chance = ["SUM", "MIN", "MEDIAN"], random.Random(2)
    define(store, fields={"k": {"type": "text"}, "v": {"type": "float", "operations": operations}})
    rows = [
        {"t": at("01-01") + timedelta(seconds=second), "k": chance.choice(["a", "b", None]), "v": float(second % 97)}
        for second in chance.sample(range(200_000), 6000)
    ]
    for part in (rows[:3000], rows[3000:]):
        lp.collect(store, "d", pl.DataFrame(part))
    lp.run(store, "d")
    expected = oracle.aggregate(rows, "1 hour", {f"v_{name}": ("v", name) for name in operations}, ["k"])
    oracle.assert_rows(lp.sql(store, "d", "FROM rule_1"), expected, ["k"])


def test_a_segment_holds_no_text_of_other_rows(store):
    define(store, fields={"k": {"type": "text"}, "v": {"type": "float"}})
    others = pl.Series(["confidential"]).cast(pl.Categorical)
    lp.collect(store, "d", pl.DataFrame({"t": at("01-01"), "k": ["public"] * 3000, "v": 1.0}))
    [segment] = store.home.rglob("*.parquet")
    content = segment.read_bytes()
    assert b"public" in content
    assert others[0].encode() not in content


def test_long_keys_and_values_that_do_not_compress_fit(store):
    define(store, fields={"k": {"type": "text"}, "v": {"type": "float"}, "n": {"type": "integer"}})
    chance = random.Random(2)
    keys = [chance.randbytes(4000).hex() for _ in range(300)]
    numbers = {
        "v": [float(chance.randrange(-(2**15), 2**15)) for _ in range(6000)],
        "n": [chance.getrandbits(63) for _ in range(6000)],
    }
    rows = pl.DataFrame({"t": at("01-01"), "k": keys * 20, **numbers})
    lp.collect(store, "d", rows)
    assert_frame_equal(lp.sql(store, "d", "FROM collected"), rows, check_row_order=False)


def test_rows_in_order_of_time_are_cut_between_buckets(store):
    define(store)
    seconds = pl.int_range(700_000, eager=True)
    rows = pl.DataFrame({"v": seconds}).select("v", t=pl.lit(at("01-01")) + pl.duration(seconds="v"))
    lp.collect(store, "d", rows)
    assert sorted(pl.read_parquet(path).height for path in store.home.rglob("*.parquet")) == [102_400, 597_600]
