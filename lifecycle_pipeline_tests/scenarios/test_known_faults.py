"""Kinds of fault that other systems have shipped, each with the right answer."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.paths import segment_folder
from lifecycle_pipeline_tests.support import add, assert_law, at, command, define, select, write_rows

HOURLY_THEN_DAILY = ["7 days: 1 hour", "30 days: 1 day"]


@pytest.fixture(autouse=True, params=["UTC", "America/Chicago"])
def host_zone(request, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


def block_child(store):
    """A folder stands where data.duckdb should be."""
    path = store.folder_of("d") / "data.duckdb"
    path.mkdir()
    return path


@pytest.mark.parametrize(("as_of", "child"), [("01-10", "rule_1"), ("03-01", "rule_2")])
def test_late_row_joins_its_bucket(store, as_of, child):
    define(store, HOURLY_THEN_DAILY)
    for rows in ([("01-01 10:05", 10), ("01-01 10:10", 20)], [("01-01 10:15", 60)]):
        add(store, rows)
        lp.run(store, "d", as_of=at(as_of))
    assert select(store, f"SELECT _rows, v_AVG FROM {child}") == [(3, 30)]


def test_averages_are_not_averaged(store):
    define(store, HOURLY_THEN_DAILY)
    add(store, [("01-01 01:00", 1), ("01-01 01:10", 1), ("01-01 01:20", 1), ("01-01 02:00", 9)])
    lp.run(store, "d")
    assert select(store, "SELECT v_AVG, _rows FROM rule_2") == [(3, 4)]


def test_batches_are_not_averaged_pairwise(store):
    define(store)
    for value in range(1, 6):
        add(store, [("01-01 10:00", value)])
        lp.run(store, "d")
    assert select(store, "SELECT v_AVG FROM rule_1") == [(3,)]


def test_cutoff_never_cuts_a_bucket(store):
    define(store, ["7 days: 1 day"])
    add(store, [("01-01 06:00", 1), ("01-01 18:00", 2)])
    assert lp.run(store, "d", as_of=at("01-08 12:00"))[0].rows_in == 0
    lp.run(store, "d", as_of=at("01-09 12:00"))
    assert select(store, "SELECT v_SUM FROM rule_1") == [(3,)]


def test_repeated_hour_is_two_buckets_of_one_day(store):
    define(store, HOURLY_THEN_DAILY, timezone="America/Chicago")
    add(store, [("2022-11-06 06:30", 1), ("2022-11-06 07:30", 2), ("2022-11-07 05:59", 4), ("2022-11-07 06:00", 8)])
    lp.run(store, "d", as_of=at("2022-11-20"))
    hours = select(store, "SELECT t, v_SUM FROM rule_1 ORDER BY t LIMIT 2")
    assert hours == [(at("2022-11-06 06:00"), 1), (at("2022-11-06 07:00"), 2)]
    lp.run(store, "d")
    days = select(store, "SELECT t, v_SUM FROM rule_2 ORDER BY t")
    assert days == [(at("2022-11-06 05:00"), 7), (at("2022-11-06 05:00") + timedelta(hours=25), 8)]


def test_day_without_a_midnight(store):
    define(store, ["7 days: 1 day"], timezone="Asia/Amman")
    add(store, [("2021-03-25 21:45", 15), ("2021-03-25 22:00", 5)])
    lp.run(store, "d")
    days = select(store, "SELECT t, v_SUM FROM rule_1 ORDER BY t")
    assert days == [(at("2021-03-24 22:00"), 15), (at("2021-03-25 22:00"), 5)]


def test_cutoff_in_the_skipped_hour(store):
    define(store, timezone="America/New_York")
    add(store, [("03-10 06:59", 1), ("03-10 07:00", 2)])
    lp.run(store, "d", as_of="2024-03-17 02:30")
    assert select(store, "SELECT v_SUM FROM rule_1") == [(1,)]


def test_hours_follow_the_local_clock(store):
    define(store, HOURLY_THEN_DAILY, timezone="Asia/Kolkata")
    add(store, [("01-01 18:15", 1), ("01-01 18:45", 2)])
    lp.run(store, "d")
    days = select(store, "SELECT t, v_SUM FROM rule_2 ORDER BY t")
    assert days == [(at("2023-12-31 18:30"), 1), (at("01-01 18:30"), 2)]


def test_weeks_do_not_spill_into_the_wrong_month(store):
    define(store, ["7 days: 1 week", "3 months: 1 month"])
    add(store, [("01-31", 1), ("02-01", 2)])
    lp.run(store, "d", as_of=at("03-01"))
    assert select(store, "SELECT t, v_SUM FROM rule_1 ORDER BY t") == [(at("01-29"), 1), (at("02-01"), 2)]
    lp.run(store, "d")
    assert select(store, "SELECT t, v_SUM FROM rule_2 ORDER BY t") == [(at("01-01"), 1), (at("02-01"), 2)]


def test_long_ages_delete_nothing(store, clock):
    for years in (100, 1000):
        define(store, [f"{years} years: delete"])
        add(store, [{"t": clock.now, "v": years}])
        lp.run(store, "d")
    with pytest.raises(lp.LifecycleError, match="longer than the limit"):
        define(store, ["10000 years: delete"])
    assert select(store, "SELECT count(*) FROM collected") == [(2,)]


def test_file_sent_again_after_ageing_counts_once(store):
    define(store)
    file = write_rows(store, [("01-01 10:00", 1), ("01-01 10:30", 2)])
    lp.collect(store, "d", [file])
    lp.run(store, "d")
    assert lp.collect(store, "d", [file])[0].repeat
    lp.run(store, "d")
    assert select(store, "SELECT v_SUM FROM rule_1") == [(3,)]


def test_equal_rows_are_all_real(store):
    define(store)
    add(store, [("01-01 10:00", 1)] * 3)
    lp.run(store, "d")
    assert select(store, "SELECT v_SUM FROM rule_1") == [(3,)]


def test_failed_write_keeps_the_source(store):
    define(store)
    add(store, [("01-01 10:00", 1), ("01-01 11:00", 2)])
    obstacle = block_child(store)
    with pytest.raises(lp.LifecycleError, match=r"(?s)Rule 1 of 'd' failed.*stay in collected.*restart.store, 'd', 1"):
        lp.run(store, "d")
    obstacle.rmdir()
    assert lp.status(store)[0].state == "error"
    assert select(store, "SELECT count(*) FROM collected") == [(2,)]


def test_stuck_rule_stops_deletion_until_restarted(store):
    define(store, [*HOURLY_THEN_DAILY, "35 days: delete"])
    add(store, [("01-01 10:00", 1)])
    obstacle = block_child(store)
    with pytest.raises(lp.LifecycleError, match="failed"):
        lp.run(store, "d", as_of=at("02-10"))
    obstacle.rmdir()
    with pytest.raises(lp.LifecycleError, match="is in error"):
        lp.run(store, "d", as_of=at("02-10"))
    assert select(store, "SELECT count(*) FROM collected") == [(1,)]
    assert lp.restart(store, "d", "rule_1")
    lp.run(store, "d", as_of=at("02-03"))
    assert select(store, "SELECT v_SUM FROM rule_2") == [(1,)]


@pytest.mark.parametrize("first_rule", ["7 days: 1 hour", "7 days: delete"])
def test_damaged_segment_stops_its_rule(store, first_rule):
    define(store, [first_rule])
    add(store, [("01-01 10:00", 1)])
    dataset = lp.status(store)[0].dataset
    path = segment_folder(store, dataset) / catalog.segments.live(store, dataset)[0].file
    path.write_bytes(path.read_bytes().replace(b"PAR1", b"PAR2", 1))
    with pytest.raises(lp.LifecycleError, match="does not match its checksum"):
        lp.run(store, "d")
    assert lp.status(store)[0].tiers[0].held.rows == 1


def test_keys_do_not_collide(store):
    define(
        store, fields={"a": {"type": "text"}, "b": {"type": "text"}, "v": {"type": "integer", "operations": ["SUM"]}}
    )
    keys = [("ab", "c"), ("a", "bc"), (None, "x"), ("", "x")]
    for value in (1, 10):
        add(store, [{"t": at("01-01 10:00"), "a": a, "b": b, "v": value} for a, b in keys])
        lp.run(store, "d")
    assert set(select(store, "SELECT a, b, v, _rows FROM rule_1")) == {(a, b, 11, 2) for a, b in keys}
    assert select(store, "SELECT count(*) FROM rule_1") == [(4,)]


@pytest.mark.server
def test_two_cycles_race_with_a_collector(store):
    define(store)
    add(store, [("01-01 10:00", 1), ("01-01 10:01", 2), ("01-01 10:02", 3)])
    late, start = write_rows(store, [("01-01 10:03", 4)]), threading.Barrier(3)

    def together(arguments):
        start.wait()
        return command(store, *arguments)

    with ThreadPoolExecutor(3) as pool:
        finished = list(pool.map(together, [("run", "d"), ("run", "d"), ("collect", "d", late)]))
    assert [each.returncode for each in finished] == [0, 0, 0], [each.stderr for each in finished]
    lp.run(store, "d")
    assert select(store, "SELECT v_SUM FROM rule_1") == [(10,)]
    assert_law(store)


def test_new_field_is_not_averaged_over_old_rows(store):
    define(store, fields={"cpu": {"type": "float"}})
    add(store, [{"t": at("01-01 10:00"), "cpu": 1}])
    lp.run(store, "d")
    define(store, fields={"cpu": {"type": "float"}, "mem": {"type": "float"}})
    add(store, [{"t": at("01-01 10:30"), "cpu": 3, "mem": 8}])
    lp.run(store, "d")
    assert select(store, "SELECT cpu, mem FROM rule_1") == [(2, 8)]


def test_changing_an_age_changes_no_value(store):
    define(store, ["28 days: 1 day"])
    add(store, [(f"01-{day:02} 10:00", day) for day in range(1, 11)])
    lp.run(store, "d", as_of=at("02-03"))
    before = select(store, "FROM rule_1 ORDER BY t")
    define(store, ["29 days: 1 day"])
    lp.run(store, "d", as_of=at("02-03"))
    assert select(store, "FROM rule_1 ORDER BY t") == before
    assert len(before) == 5
    assert_law(store)


def test_empty_group_is_missing_not_zero(store):
    define(store, HOURLY_THEN_DAILY)
    add(store, [("01-01 01:00", None), ("01-01 01:30", None), ("01-01 02:00", 4)])
    lp.run(store, "d", as_of=at("01-10"))
    assert select(store, "SELECT v_SUM, v_AVG FROM rule_1 ORDER BY t") == [(None, None), (4, 4)]
    lp.run(store, "d")
    assert select(store, "SELECT v_AVG, _rows FROM rule_2") == [(4, 3)]
