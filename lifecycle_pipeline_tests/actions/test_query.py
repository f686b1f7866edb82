from datetime import date

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lifecycle_pipeline as lp
from lifecycle_pipeline.engine import merging, range_rows, time_ranges
from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.drawing import FIELDS, KEYS, RESULTS, ZONES, cycle_times, rule_chains, seeds, some_rows
from lifecycle_pipeline_tests.soak import examples
from lifecycle_pipeline_tests.support import Clock, add, at, define

HOST_FIELDS = {
    "host": {"type": "text"},
    "core": {"type": "integer", "operations": ["GROUPBY"], "drop_at_rule": 2},
    "v": {"type": "float", "operations": ["SUM", "MAX"]},
    "extra": {"type": "float", "drop_at_rule": 2},
}


@pytest.fixture(scope="module")
def aged(tmp_path_factory):
    """January is monthly, February daily, March raw. A late row for January is still in collected."""
    store = lp.Store(tmp_path_factory.mktemp("aged") / "store", create=True, clock=Clock(at("03-08")))
    define(store, ["7 days: 1 day", "1 month: 1 month"], HOST_FIELDS)
    samples = [
        ("01-05", "a", 1),
        ("01-31", None, 2),
        ("02-01", "a", 4),
        ("02-10 12:00", "b", 8),
        ("03-02 10:30", "a", 16),
    ]
    add(store, [{"t": at(t), "host": host, "core": 0, "v": v, "extra": v} for t, host, v in samples])
    lp.run(store, "d")
    add(store, [{"t": at("01-20"), "host": "a", "core": 1, "v": 32, "extra": 32}])
    return store


def ask(store, by, *columns, **options):
    return lp.query(store, "d", by, **options).select(columns).rows()


@pytest.mark.soak
@examples(quick=3, long=12)
@given(rule_chains(deleting=False), st.sampled_from(ZONES), seeds, cycle_times, st.sampled_from([KEYS, ["k"], []]))
def test_cycles_never_change_the_answer_at_the_coarsest_grain(tmp_path_factory, rules, zone, seed, times, keys):
    store = lp.Store(tmp_path_factory.mktemp("query") / "store", create=True, clock=Clock(at("2026-01-01")))
    define(store, rules, FIELDS, timezone=zone, weight_field="n")
    rows, coarsest = some_rows(seed), rules[-1].split(": ")[1]
    expected = oracle.aggregate(rows, coarsest, RESULTS, keys, zone, weight="n", split_weeks=False)
    add(store, rows[::2])
    lp.run(store, "d", as_of=times[0])
    add(store, rows[1::2])
    for now in times[1:]:
        oracle.assert_rows(lp.query(store, "d", coarsest, keys=keys), expected, keys)
        lp.run(store, "d", as_of=now)
    oracle.assert_rows(lp.query(store, "d", coarsest, keys=keys), expected, keys)
    assert lp.query(store, "d", "20 minutes")["_rows"].sum() == len(rows)


def test_rows_come_at_the_grain_that_is_left_late_ones_too(aged):
    assert ask(aged, "1 hour", "t", "v_SUM", "_grain", keys="") == [
        (at("01-01"), 35, "1 month"),
        (at("02-01"), 4, "1 day"),
        (at("02-10"), 8, "1 day"),
        (at("03-02 10:00"), 16, "1 hour"),
    ]


def test_week_that_a_stored_month_cuts_starts_at_the_cut(aged):
    assert ask(aged, "week", "t", "v_SUM", keys="")[:3] == [(at("01-01"), 35), (at("02-01"), 4), (at("02-05"), 8)]


def test_buckets_that_overlap_the_range_come_whole(aged):
    assert ask(aged, "day", "v_SUM", keys="", start="2024-01-30", end="2024-02-10") == [(35,), (4,)]
    assert ask(aged, "month", "v_SUM", keys="", start=date(2024, 2, 20), end=at("03-01 00:01")) == [(12,), (16,)]


def test_one_total(aged):
    assert lp.query(aged, "d", "all", keys="", columns="v").to_dicts() == [
        {"v_SUM": 63, "v_MAX": 32, "_rows": 6, "_grain": "all"}
    ]
    assert ask(aged, "all", "v_SUM", keys="", start="2024-01-25", end="2024-03-02 10:30") == [(47,)]


def test_keys_default_to_those_of_the_whole_range(aged):
    assert lp.query(aged, "d", "day").columns == ["t", "host", "v_SUM", "v_MAX", "extra", "_rows", "_grain"]
    assert "core" in lp.query(aged, "d", "day", start="2024-02-01").columns


def test_result_that_only_part_of_a_bucket_can_supply_is_missing(aged):
    assert ask(aged, "month", "extra", keys="") == [(None,), (6,), (16,)]
    assert ask(aged, "year", "extra", "v_SUM", keys="") == [(None, 63)]


@pytest.mark.parametrize(
    ("where", "start", "total"),
    [
        ("host = 'a'", None, 53),
        ("HOST IS NULL OR host LIKE 'b%'", None, 10),
        ("host <> 'a' -- a note", None, 8),
        ("host = 'a' AND core = 0", "2024-02-01", 20),
    ],
)
def test_filter_on_keys(aged, where, start, total):
    assert ask(aged, "all", "v_SUM", keys="", where=where, start=start) == [(total,)]


def test_empty_result_keeps_its_columns(aged):
    nothing = lp.query(aged, "d", "day", where="host = 'nobody'")
    assert nothing.is_empty()
    assert nothing.schema == lp.query(aged, "d", "day").schema


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "7 minutes"}, "The nearest is '6 minutes'"),
        ({"by": "1 dya"}, "Did you mean 'day'"),
        ({"keys": "hots"}, "Did you mean 'host'"),
        ({"keys": "v"}, "'v' is a metric"),
        ({"keys": "core"}, "exists from 2024-02-01T00:00:00Z on"),
        ({"where": "core = 1"}, "exists from 2024-02-01T00:00:00Z on"),
        ({"where": "v_SUM > 1"}, "'v_SUM' is a metric"),
        ({"where": "t > '2024-01-01'"}, "start='TIME' and end='TIME'"),
        ({"where": 'host = "a"'}, "single quotes"),
        ({"where": "host ="}, "cannot be read"),
        ({"where": "true) UNION SELECT (host"}, "cannot be read"),
        ({"where": "host IN (FROM read_text('x'))"}, "subquery"),
        ({"where": "host = 1"}, "The SQL failed"),
        ({"columns": "v_SOM"}, "Did you mean 'v_SUM'"),
        ({"start": "2024-02-01", "end": "2024-01-01"}, "reversed"),
        ({"start": "01/02/2024"}, "is not a time"),
    ],
)
def test_refusals_name_the_cause(aged, options, message):
    with pytest.raises(lp.LifecycleError, match=message):
        lp.query(aged, "d", **{"by": "1 day"} | options)


def test_streamed_answer_keeps_to_one_moment_while_a_cycle_runs(store, monkeypatch):
    monkeypatch.setattr(merging, "_PIECE_BYTES", 0)
    define(store, ["7 days: 1 hour", "1 month: 1 day"], undo_window="0 minutes")
    for day in range(1, 9):
        add(store, [(f"01-0{day} 10:00", day), (f"01-0{day + 1} 09:00", 100)])
    lp.run(store, "d", as_of=at("01-10"))
    whole = lp.query(store, "d", "1 day")
    pieces = lp.query_batches(store, "d", "1 day")
    first = next(pieces)
    lp.run(store, "d")
    assert first.height < whole.height == 9
    assert pl.concat([first, *pieces]).equals(whole)


@pytest.mark.parametrize("by", ["raw", "1 day"])
def test_rows_that_overlap_in_time_are_not_all_held_at_once(store, monkeypatch, by):
    define(store, ["7 days: 1 hour", "1 year: 1 day"], HOST_FIELDS)
    for host in ("b", None, "a"):
        add(store, [{"t": at(f"01-{day:02} 10:00"), "host": host, "core": 0, "v": day} for day in range(1, 13)])
        lp.run(store, "d", as_of=at("01-11"))
    monkeypatch.setattr(merging, "_PIECE_BYTES", 0)
    monkeypatch.setattr(time_ranges, "_MOST_ROWS", 6)
    monkeypatch.setattr(range_rows, "HELD_BYTES", 100)
    pieces = list(lp.query_batches(store, "d", by))
    assert max(map(len, pieces)) < 27  # the rows of collected
    expected = [(day, host, day, 1) for day in range(1, 13) for host in ("a", "b", None)]
    assert pl.concat(pieces).select(pl.col("t").dt.day(), "host", "v_SUM", "_rows").rows() == expected


def test_dates_stay_dates(store):
    lp.apply(
        store,
        {
            "strategies": {"s": {"rules": [{"older_than": "1 month", "aggregate": "1 week"}]}},
            "datasets": {
                "d": {
                    "time_field": "day",
                    "strategy": "s",
                    "fields": {"day": {"type": "date", "operations": ["MAX"]}, "v": {"type": "integer"}},
                }
            },
        },
    )
    lp.activate(store, "d", yes=True)
    add(
        store,
        [{"day": date(2024, 1, 30), "v": 1}, {"day": date(2024, 2, 2), "v": 3}, {"day": date(2025, 5, 30), "v": 5}],
    )
    lp.run(store, "d")
    assert lp.sql(store, "d", "SELECT day FROM rule_1 ORDER BY 1")["day"].to_list() == [
        date(2024, 1, 29),
        date(2024, 2, 1),
    ]
    assert ask(store, "day", "day", "day_MAX", "v") == [
        (date(2024, 1, 29), date(2024, 2, 2), 2),
        (date(2025, 5, 30), date(2025, 5, 30), 5),
    ]
    with pytest.raises(lp.LifecycleError, match="is a date"):
        lp.query(store, "d", "1 hour")


def test_chart_names_each_grain_and_keeps_text_as_text(store, tmp_path):
    define(store, ["7 days: 1 day"], {"host": {"type": "text"}, "v": {"type": "float"}})
    add(store, [{"t": at(t), "host": "<script>$x$", "v": 1} for t in ("01-01", "2025-05-30 10:00", "2025-05-30 11:00")])
    lp.run(store, "d")
    lp.draw_chart(store, "d", lp.query(store, "d", "hour"), tmp_path / "chart.html")
    page = (tmp_path / "chart.html").read_text()
    assert all(text in page for text in (">by 1 day<", ">by 1 hour<", "&lt;script&gt;$x$"))
    with pytest.raises(lp.LifecycleError, match=r"\.svg, \.png or \.html"):
        lp.draw_chart(store, "d", lp.query(store, "d", "hour"), tmp_path / "chart.gif")
