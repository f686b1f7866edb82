"""INCREASE, RATE, INTEGRAL and TAVG equal a plain walk over the raw steps, wherever the rows are."""

import random
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.engine import merging, summarising, time_ranges
from lifecycle_pipeline.engine.steps import reading
from lifecycle_pipeline.model.errors import DefinitionError, UnconfirmedError
from lifecycle_pipeline.rollup import grouping
from lifecycle_pipeline.rollup.steps import cutting
from lifecycle_pipeline.store.segments import files, packing
from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.support import add, at, define, definitions, select

FOUR = list(oracle.STEP_OPERATIONS)
RULES = ("2 days: 1 hour", "5 days: 1 day")


def meter(store, rules=RULES, zone="UTC", kind="float", operations=FOUR, **settings):
    fields = {"k": {"type": "text"}, "v": {"type": kind, "operations": [*operations, "COUNT"]} | settings}
    define(store, rules, fields, timezone=zone)


def readings(*points, k="a"):
    return [{"t": at(time), "k": k, "v": value} for time, value in points]


def expected(rows, grain, keys=("k",), zone="UTC", *, crossed=True, split_weeks=False, **how):
    since, until = how.get("since"), how.get("until")
    held = [row for row in rows if (not since or row["t"] >= since) and (not until or row["t"] < until)]
    plain = oracle.aggregate(held, grain, {"v_COUNT": ("v", "COUNT")}, keys, zone, split_weeks=split_weeks)
    walked = oracle.walk(rows, "v", grain, ("k",), keys, zone, split_weeks=split_weeks, **how)
    return oracle.with_steps(plain, walked, "v", crossed=crossed)


def assert_query(store, rows, grain, keys=("k",), zone="UTC", *, asks=False, **how):
    span = {"start": how.get("since"), "end": how.get("until")} if asks else {}
    found = lp.query(store, "d", grain, keys=keys, **span)
    oracle.assert_rows(found, expected(rows, grain, keys, zone, **how), keys)


def increases(store, grain="1 hour"):
    return lp.query(store, "d", grain)["v_INCREASE"].to_list()


HARD_CASES = {
    "a reset at the edge": ([("01-01 10:30", 500), ("01-01 11:00", 20), ("01-01 11:30", 50)], [20, 30]),
    "two resets": ([("01-01 10:00", 90), ("01-01 10:10", 5), ("01-01 10:20", 40), ("01-01 10:30", 2)], [42]),
    "a small dip": ([("01-01 10:00", 110), ("01-01 10:10", 99), ("01-01 10:20", 120)], [10]),
    "a step over an edge": ([("01-01 10:45", 0), ("01-01 12:15", 60)], [10, 40, 10]),
    "equal times": ([("01-01 10:00", 9), ("01-01 10:00", 1), ("01-01 11:00", 12), ("01-01 11:00", 10)], [9, 2]),
    "missing values": ([("01-01 10:00", 0), ("01-01 11:30", None), ("01-01 12:00", 8)], [4, 4, None]),
    "one value": ([("01-01 10:30", 7)], [None]),
}


def test_the_hard_cases_give_the_figures_worked_out_by_hand(store, clock):
    meter(store, RULES[:1])
    add(store, rows := [row for name, (points, _) in HARD_CASES.items() for row in readings(*points, k=name)])
    for now in ("01-02", "01-10"):
        clock.now = at(now)
        lp.run(store, "d")
        found = lp.query(store, "d", "1 hour")
        for name, (_, amounts) in HARD_CASES.items():
            assert found.filter(k=name)["v_INCREASE"].to_list() == pytest.approx(amounts), name
        oracle.assert_rows(found, expected(rows, "1 hour"), ["k"])


@pytest.fixture
def small_limits(monkeypatch):
    """So that a few rows are packed, sorted, shelved and cut into many pieces."""
    limits = [(files, "SMALL_SEGMENT", 20), (packing, "_SAMPLE_ROWS", 20), (time_ranges, "_MOST_ROWS", 60)]
    limits += [(merging, "_PIECE_BYTES", 4000), (reading, "_HELD_BYTES", 0), (cutting, "_MOST_PARTS", 300)]
    for module, name, value in (*limits, (summarising, "SLICE_BYTES", 9000), (grouping, "_WORTH_ARRANGING", 20)):
        monkeypatch.setattr(module, name, value)


def wandering(chance, start, kind):
    rows = []
    for key in ("a", "b", None):
        time, value = start + timedelta(minutes=chance.randrange(3000)), 1000
        for _ in range(70):
            time += timedelta(minutes=chance.choice([0, 1, 7, 20, 60, 60, 200, 200, 1500]))
            value = chance.choice([value + chance.randrange(400)] * 9 + [value - value // 20, chance.randrange(9)])
            typed = {"float": value / 10, "integer": value, "decimal": Decimal(value) / 8}[kind]
            rows.append({"t": time, "k": key, "v": None if chance.random() < 0.1 else typed})
    return rows


@pytest.mark.parametrize(
    ("zone", "start", "kind", "settings", "how"),
    [
        ("Europe/Berlin", "03-24", "float", {"interpolate": "linear"}, {"linear": True}),
        ("America/New_York", "10-27", "integer", {"max_gap": "3 hours"}, {"max_gap": timedelta(hours=3)}),
        ("Australia/Lord_Howe", "03-30", "decimal", {"reset_below": "100%"}, {"reset_below": Fraction(1)}),
    ],
)
def test_any_batching_zone_grain_and_keys_before_and_after_ageing(
    store, clock, small_limits, zone, start, kind, settings, how
):
    chance = random.Random(zone)
    meter(store, zone=zone, kind=kind, **settings)
    chance.shuffle(rows := wandering(chance, at(start), kind))
    for part in range(2):
        add(store, rows[part::2])
    assert_query(store, rows, "1 hour", zone=zone, **how)
    clock.now = at(start) + timedelta(days=12)
    assert all(each.rows_in for each in lp.run(store, "d"))
    assert_query(store, rows, "1 day", zone=zone, **how)
    assert_query(store, rows, "1 week", (), zone, **how)
    since, until = (oracle.bucket(at(start) + timedelta(days=days), "1 day", zone) for days in (8, 11))
    assert_query(store, rows, "2 hours", (), zone, asks=True, since=since, until=until, **how)
    [total] = oracle.walk(rows, "v", None, ("k",), (), since=since, until=until, **how).values()
    found = lp.query(store, "d", "all", keys=[], start=since, end=until).row(0, named=True)
    assert {name: found[f"v_{name}"] for name in FOUR} == pytest.approx(total, rel=1e-9)
    stored = lp.sql(store, "d", "FROM rule_2")
    days = expected(rows, "1 day", zone=zone, crossed=False, **how)
    oracle.assert_rows(stored, {group: row for group, row in days.items() if group[0] <= stored["t"].max()}, ["k"])
    [whole] = oracle.walk(rows, "v", None, ("k",), (), **how).values()
    sums = "SELECT sum(v_INCREASE), sum(v_TAVG * v_SECONDS) / sum(v_SECONDS) FROM all_tiers"
    assert select(store, sums) == [pytest.approx((whole["INCREASE"], whole["TAVG"]), rel=1e-9)]


def test_a_large_counter_keeps_its_last_digits_and_a_boolean_its_seconds(store, clock):
    fields = {
        "n": {"type": "integer", "operations": ["INCREASE"]},
        "on": {"type": "boolean", "operations": ["INTEGRAL"]},
    }
    define(store, RULES, fields)
    add(store, [{"t": at(f"01-01 {hour}:30"), "n": 2**62 + hour, "on": hour == 11} for hour in (10, 11, 12, 13)])
    clock.now = at("02-01")
    lp.run(store, "d")
    assert lp.query(store, "d", "1 day").select("n", "on").rows() == [(3, 3600)]


def test_dates_have_steps_too(store, clock):
    define(store, ["5 days: 1 month"], {"t": {"type": "date"}, "v": {"type": "float", "operations": ["INCREASE"]}})
    add(store, [{"t": date(2024, 1, 22), "v": 0}, {"t": date(2024, 2, 11), "v": 40}])
    clock.now = at("04-01")
    lp.run(store, "d")
    assert lp.query(store, "d", "1 month").select("t", "v").rows() == [(date(2024, 1, 1), 20), (date(2024, 2, 1), 20)]


def test_a_swapped_meter_is_a_series_of_its_own(store):
    meter(store)
    add(store, readings(("01-01 10:00", 9000), ("01-01 10:20", 9010), k="old"))
    add(store, readings(("01-01 10:30", 9500), ("01-01 10:50", 9505), k="new"))
    assert lp.query(store, "d", "1 hour", keys=[]).select("v_INCREASE", "v_RATE").rows() == [(15, 15 / 3000)]


def test_late_rows_on_both_sides_of_a_span_merge_exactly_and_one_inside_is_reported(store, clock):
    meter(store)
    lp.apply(store, {"load_views": {"h": {"datasets": ["d"], "scopes": ["hour", "month"]}}})
    rows = readings(("01-01 06:00", 10), ("01-01 18:00", 30), ("01-07 10:20", 70), ("01-07 10:40", 3))
    late = readings(("01-01 05:00", 5), ("01-01 19:00", 31), ("01-07 10:10", 60), ("01-07 10:50", 9))
    clock.now = at("01-10")

    def step(batch):
        add(store, batch)
        before = increases(store, "1 day")
        lp.run(store, "d")
        lp.run_view(store, "h")
        assert increases(store, "1 day") == pytest.approx(before)

    step(rows)
    step(late)
    assert_query(store, rows + late, "1 day")
    hours = lp.sql(store, "d", "FROM history_h WHERE scope = 'hour'")
    oracle.assert_rows(hours, expected(rows + late, "1 hour", crossed=False), ["k"])
    assert select(store, "SELECT v_INCREASE FROM history_h WHERE scope = 'month'") == [(None,)]
    assert "Late rows" in str(lp.view_log(store, "h"))
    lp.rebuild_view(store, "h", yes=True)
    assert select(store, "SELECT v_INCREASE FROM history_h WHERE scope = 'month'") == [(pytest.approx(74),)]
    whole = increases(store, "1 day")
    assert "Late rows" not in str([each for each in lp.logs(store, "d") if each.rule])
    step(readings(("01-07 10:30", 1)))
    assert increases(store, "1 day") == pytest.approx([*whole[:-1], None])
    assert "1 row of it, the first at 2024-01-07T10:00" in str([each for each in lp.logs(store, "d") if each.rule == 1])


SPARSE = readings(("01-01 12:00", 0), ("01-02 12:00", 24), ("01-06 12:00", 120), ("01-08 12:00", 168))


@pytest.mark.parametrize("rules", [["4 days: delete"], ["2 days: 1 day", "4 days: delete"]])
def test_a_delete_rule_leaves_the_next_bucket_as_it_was(store, clock, rules):
    meter(store, rules)
    add(store, SPARSE)
    clock.now = at("01-09")
    lp.run(store, "d")
    assert_query(store, SPARSE, "1 day", since=at("01-05"))
    lp.undo(store, "d")
    assert_query(store, SPARSE, "1 day")
    lp.activate(store, "d", yes=True)
    lp.run(store, "d")
    lp.free_space(store, yes=True)
    assert increases(store, "1 day") == [24, 24, 24, 12] and lp.verify(store, "d")
    clock.now = at("01-20")
    lp.run(store, "d")
    clock.now = at("03-01")
    lp.run(store, "d")
    # The last value is let go with the time in which a step from it could count.
    add(store, readings(("01-30 00:00", 1000)))
    assert increases(store, "1 day") == [None]


def test_an_archive_has_the_steps_of_its_source(store, clock):
    meter(store, ["2 days: 1 day", "4 days: delete"], max_gap="5 days")
    add(store, SPARSE)
    clock.now = at("01-09")
    lp.run(store, "d")
    before = lp.query(store, "d", "1 day")
    lp.deactivate(store, "d")
    assert lp.query(store, lp.unassign(store, "d", archive=True, yes=True).archive, "1 day").equals(before)


def test_erasing_joins_the_rows_that_remain_and_reaches_a_carried_value(store, clock):
    meter(store, ["4 days: delete"])
    add(store, SPARSE)
    clock.now = at("01-09")
    lp.run(store, "d")
    with pytest.raises(UnconfirmedError, match="Steps then join the rows that remain"):
        lp.erase(store, "d", start="2024-01-06", end="2024-01-07")
    lp.erase(store, "d", start="2024-01-06", end="2024-01-07", yes=True)
    assert_query(store, SPARSE[:2] + SPARSE[3:], "1 day", since=at("01-05"))
    lp.erase(store, "d", end="2024-01-03", yes=True)
    assert increases(store, "1 day") == [None]


def test_a_rule_that_drops_a_field_with_its_key_leaves_the_next_bucket_as_it_was(store, clock):
    fields = {"k": {"type": "text", "drop_at_rule": 1}, "v": {"type": "float", "operations": FOUR, "drop_at_rule": 1}}
    define(store, ["4 days: 1 day"], fields)
    add(store, SPARSE)
    clock.now = at("01-09")
    lp.run(store, "d")
    assert lp.query(store, "d", "1 day", keys=[])["v_INCREASE"].to_list() == [None, None, 24, 24, 24, 12]
    assert increases(store, "1 month") == [None]


def test_other_settings_lose_the_stored_results_and_those_that_lead_from_them(store, clock):
    meter(store, ["4 days: 1 day"], operations=["MAX"])
    add(store, SPARSE)
    clock.now = at("01-09")
    lp.run(store, "d")
    meter(store, ["4 days: 1 day"])
    assert lp.query(store, "d", "1 day", start="2024-01-06")["v_INCREASE"].to_list() == [None, 24, 12]
    lp.deactivate(store, "d")
    changed = {"k": {"type": "text"}, "v": {"type": "float", "operations": [*FOUR, "COUNT"], "reset_below": 0.5}}
    assert lp.apply(store, definitions(["4 days: 1 day"], changed), dry_run=True).losses == (
        "d: rule_1 loses the columns v_INCREASE, v_RATE",
    )


def test_a_history_that_keeps_few_days_has_the_step_into_the_first(store, clock):
    meter(store, None)
    view = {"datasets": ["d"], "scopes": ["day"], "keep": {"day": "3 days"}}
    lp.apply(store, {"load_views": {"h": view}})
    clock.now = at("01-09")
    first = add(store, SPARSE)[0].batch
    lp.run_view(store, "h")
    assert select(store, "SELECT v_INCREASE FROM history_h ORDER BY t") == [(24,), (12,)]
    second = add(store, readings(("01-05 12:00", 24)))[0].batch
    lp.run_view(store, "h")
    assert select(store, "SELECT v_INCREASE FROM history_h ORDER BY t") == [(60,), (12,)]
    lp.retract(store, "d", second, yes=True)
    clock.now = at("01-10")
    assert select(store, "SELECT v_INCREASE FROM history_h ORDER BY t") == [(24,), (12,)]
    lp.run_view(store, "h")
    assert select(store, "SELECT v_INCREASE FROM history_h") == [(12,)]
    lp.retract(store, "d", first, yes=True)
    assert select(store, "SELECT count(*) FROM history_h") == [(0,)]


def test_a_published_month_follows_its_neighbours(store, tmp_path):
    meter(store)
    add(store, rows := readings(("01-31 00:00", 0)))

    def months():
        lp.publish(store, "d", tmp_path / "copy")
        return [pl.read_parquet(path)["v_INCREASE"].sum() for path in sorted((tmp_path / "copy").glob("*.parquet"))]

    assert months() == [0]
    add(store, [rows[0] | {"t": at("03-02"), "v": 31}])
    assert months() == pytest.approx([1, 29, 1])


def test_apply_asks_whether_each_series_is_an_instrument(store):
    fields = {"meter": {"type": "text"}, "tariff": {"type": "text"}, "v": {"type": "float", "operations": ["INCREASE"]}}
    with pytest.raises(UnconfirmedError, match="each combination of meter, tariff by itself"):
        lp.apply(store, definitions(RULES, fields))
    lp.apply(store, definitions(RULES, fields), yes=True)
    lp.apply(store, definitions(RULES, fields, description="The same keys"))


@pytest.mark.parametrize(
    ("key", "value", "view", "message"),
    [
        ({"drop_at_rule": 2}, {}, {}, "rule 2 would drop the key 'k' and keep 'v'"),
        ({}, {}, {"fields": {"d": ["v"]}}, "the view would drop the key 'k' and keep 'v'"),
        ({}, {"reset_below": 90}, {}, "not a share"),
        ({}, {"interpolate": "linear"}, {}, "only for INTEGRAL, TAVG"),
        ({}, {"type": "boolean"}, {}, "INCREASE needs a number"),
    ],
)
def test_definitions_that_could_give_no_right_result_are_refused(store, key, value, view, message):
    fields = {"k": {"type": "text"} | key, "v": {"type": "float", "operations": ["INCREASE"]} | value}
    views = {"load_views": {"h": {"datasets": ["d"], "scopes": ["day"]} | view}}
    with pytest.raises(DefinitionError, match=message):
        lp.apply(store, definitions(RULES, fields) | views, yes=True)
