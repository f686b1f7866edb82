from datetime import date, timedelta

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.ageing.clean_up import clean_up
from lifecycle_pipeline.actions.watching.status import due_rules
from lifecycle_pipeline.engine import summarising, time_ranges
from lifecycle_pipeline.store.maintenance.clean_up import needs_clean_up
from lifecycle_pipeline_tests.support import add, assert_law, at, define, definitions, select


def segment_files(store):
    return list((store.folder_of("d") / "collected").iterdir())


def test_activation_shows_the_first_cycle_and_waits(store):
    define(store, ["7 days: 1 day", "1 year: delete"], active=False)
    add(store, [("01-01", 1), ("2025-01-01", 2), ("2025-05-31", 3)])
    with pytest.raises(lp.UnconfirmedError, match=r"(?s)aggregate 2 rows to 1 day.*DELETE 1 row"):
        lp.activate(store, "d")
    with pytest.raises(lp.LifecycleError, match="is inactive"):
        lp.run(store, "d")
    assert select(store, "SELECT count(*) FROM collected") == [(3,)]


def test_future_is_refused(store):
    define(store)
    with pytest.raises(lp.LifecycleError, match="in the future"):
        lp.run(store, "d", as_of="2025-06-02")


def test_delete_on_collected_is_not_rounded(store):
    define(store, ["1 day: delete"])
    add(store, [("01-01 10:14:59.999999", 1), ("01-01 10:15", 2)])
    lp.run(store, "d", as_of=at("01-02 10:15"))
    assert select(store, "SELECT v FROM collected") == [(2,)]
    assert lp.status(store)[0].deleted == 1


def test_a_date_is_deleted_only_when_all_of_it_is_old_enough(store):
    define(store, ["1 day: delete"], {"t": {"type": "date"}})
    add(store, [{"t": date(2024, 1, day)} for day in (1, 2)])
    lp.run(store, "d", as_of=at("01-03 12:00"))
    assert select(store, "FROM collected") == [(date(2024, 1, 2),)]


def test_delete_takes_whole_weeks(store):
    define(store, ["1 day: 1 week", "7 days: delete"])
    add(store, [("01-28", 1), ("01-31", 2), ("02-02", 4)])
    lp.run(store, "d", as_of=at("02-10"))
    assert select(store, "SELECT sum(v_SUM) FROM rule_1") == [(6,)]


def test_backlog_moves_in_slices_and_a_field_may_arrive_meanwhile(store, monkeypatch):
    monkeypatch.setattr(summarising, "SLICE_BYTES", 1)
    monkeypatch.setattr(time_ranges, "_SEGMENTS_IN_A_BUNDLE", 1)
    define(store)
    for value in (1, 2, 4):
        add(store, [("01-01 10:00", value), (f"01-0{value} 11:00", value)])
    widened = definitions(fields={"v": {"type": "float", "operations": ["SUM", "AVG"]}, "k": {"type": "text"}})
    states = []

    def on_progress(message):
        states.append(lp.status(store)[0].state)
        if lp.apply(store, widened).changes:
            add(store, [{"t": at("01-01 10:00"), "v": 8, "k": "new"}])

    store.notify = on_progress
    assert lp.run(store, "d")[0].rows_in == 7
    assert states[0] == "running"
    assert select(store, "SELECT k, v_SUM FROM rule_1 WHERE hour(t) = 10 ORDER BY k") == [("new", 8), (None, 7)]
    assert_law(store)


def test_scattered_rows_are_merged_before_they_are_stored(store, monkeypatch):
    hours = [at("01-01") + timedelta(hours=hour) for hour in range(100)]
    monkeypatch.setattr(summarising, "SLICE_BYTES", 1)
    monkeypatch.setattr(time_ranges, "_MOST_ROWS", 200)
    define(store, ["1 day: 1 hour"], {"v": {"type": "float", "operations": ["COUNT"]}})
    for value in range(6):
        add(store, [{"t": hour, "v": value} for hour in hours])
    assert lp.run(store, "d")[0].rows_out == 100
    assert select(store, "SELECT DISTINCT _rows FROM rule_1") == [(6,)]


def test_automatic_cycles_honour_every(store, clock):
    define(store, ["7 days: 1 hour", "1 month: 1 day"])
    dataset = lp.status(store)[0].dataset
    assert due_rules(store, dataset) == []
    add(store, [("01-01", 1)])
    assert due_rules(store, dataset) == [1, 2]
    lp.run(store, "d")
    add(store, [("01-02", 1)])
    assert due_rules(store, dataset) == []
    clock.now += timedelta(hours=1)
    assert due_rules(store, dataset) == [1, 2]


def test_space_comes_back_after_the_undo_window_and_not_before(store, clock):
    define(store)
    add(store, [("01-01", 1)])
    add(store, [("01-02", 123456), ("2025-05-31", 3)])
    lp.run(store, "d")
    dataset, before = lp.status(store)[0].dataset, segment_files(store)
    clock.now += timedelta(hours=23)
    clean_up(store, "d")
    assert segment_files(store) == before
    clock.now += timedelta(hours=1)
    assert needs_clean_up(store, dataset)
    clean_up(store, "d")
    [trimmed] = segment_files(store)
    assert trimmed not in before
    assert select(store, "SELECT v FROM collected") == [(3,)]
    clock.now += timedelta(days=2)
    assert not needs_clean_up(store, dataset)


def test_database_shrinks_once_a_backlog_has_passed_through(store, clock):
    define(store, ["7 days: 1 minute", "1 month: 1 month"])
    minutes = pl.datetime_range(at("01-01"), at("06-01"), "1m", eager=True)
    lp.collect(store, "d", pl.DataFrame({"t": minutes}).with_columns(v=pl.col("t").hash() / 7))
    lp.run(store, "d")
    path, months = store.folder_of("d") / "data.duckdb", select(store, "FROM rule_2 ORDER BY t")
    before = path.stat().st_size
    clock.now += timedelta(days=1)
    clean_up(store, "d")
    assert path.stat().st_size < before / 4
    assert select(store, "FROM rule_2 ORDER BY t") == months


def test_newer_store_is_refused_untouched(store):
    store.execute("PRAGMA user_version = 3")
    store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    before = (store.home / "catalog.sqlite").read_bytes()
    with pytest.raises(lp.LifecycleError, match="has format 3"):
        lp.Store(store.home, create=True)
    assert (store.home / "catalog.sqlite").read_bytes() == before
