import subprocess
import sys
import threading
import time
from datetime import date, timedelta

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.ageing.clean_up import clean_up
from lifecycle_pipeline.actions.load_views.control import stop_view, view_log, view_status
from lifecycle_pipeline.actions.load_views.rollback import rollback_view
from lifecycle_pipeline.actions.load_views.running import rebuild_view, run_view
from lifecycle_pipeline.actions.recovering.erase import erase
from lifecycle_pipeline.actions.recovering.retract import retract
from lifecycle_pipeline.engine import summarising
from lifecycle_pipeline.engine.histories import loading
from lifecycle_pipeline.model.errors import DefinitionError, InputError, NotFoundError, RefusedError
from lifecycle_pipeline.store.catalog import load_runs
from lifecycle_pipeline_tests.support import add, assert_law, at, define, select
from lifecycle_pipeline_tests.viewing import define_view, history, paused_load

KEYED = {"k": {"type": "text"}, "v": {"type": "float", "operations": ["SUM", "MIN"]}}


def keyed(*rows):
    return [{"t": at(time), "k": key, "v": value} for time, key, value in rows]


def segment_files(store):
    return list(store.folder_of("d").glob("collected/*"))


def a_day_passes(store, clock):
    clock.now += timedelta(hours=25)
    clean_up(store, "d")


def test_rows_that_were_deleted_before_the_load_reach_every_scope_and_then_leave_the_disk(store, clock):
    define(store, ["7 days: delete"])
    define_view(store)
    add(store, [("01-01 10:05", 1), ("01-01 10:10", 2), ("01-01 11:00", 4), ("01-02", 8)])
    lp.run(store, "d")
    a_day_passes(store, clock)
    run = run_view(store, "n", parameters={"ticket": "A-1"})
    assert (run.read, run.loaded, run.written, run.parameters) == (4, 4, 6, {"ticket": "A-1"})
    assert [history(store, scope) for scope in ("hour", "day", "month")] == [[3, 4, 8], [7, 8], [15]]
    assert run_view(store, "n", all_rows=True).read == 0
    assert segment_files(store)
    a_day_passes(store, clock)
    assert not segment_files(store)
    with pytest.raises(RefusedError, match="undo window"):
        rollback_view(store, "n", yes=True)


def test_old_runs_are_forgotten_once_they_cannot_be_taken_back(store, clock, monkeypatch):
    monkeypatch.setattr(load_runs, "KEPT_RUNS", 2)
    define(store, [])
    define_view(store, ["year"])
    add(store, [("01-01", 1)])
    for _ in range(4):
        run_view(store, "n")
    assert [run.run for run in view_status(store, "n").runs] == [4, 3, 1]
    a_day_passes(store, clock)
    run_view(store, "n")
    assert [store.value(f"SELECT min(run) FROM {table}") for table in ("load_runs", "load_log", "loads")] == [
        4,
        4,
        None,
    ]


def test_ranges_never_count_a_row_twice_or_leave_one_out(store):
    define(store, [], timezone="Asia/Kolkata")
    define_view(store, ["year"])
    add(store, [("01-01", 1), ("01-02", 2), ("01-03", 4)])
    add(store, [("01-02 19:00", 8), ("01-02 18:00", 16)])
    assert run_view(store, "n", start="2024-01-02", end="2024-01-03").read == 2
    assert history(store, "year") == [18]
    assert run_view(store, "n", batch=1).read == 2
    add(store, [("01-02", 32)])
    assert [run_view(store, "n").read for _ in range(2)] == [2, 0]
    assert history(store, "year") == [63]


@pytest.mark.parametrize(
    ("asked", "refusal"),
    [
        ({"batch": 7}, "has a batch 7"),
        ({"start": "soon"}, "not a time"),
        ({"all_rows": True, "batch": 1}, "not both"),
        ({"parameters": {"a b": "c"}}, "parameter's name"),
    ],
)
def test_a_bad_request_is_no_run(store, asked, refusal):
    define(store, [])
    define_view(store)
    with pytest.raises((InputError, NotFoundError), match=refusal):
        run_view(store, "n", **asked)
    assert view_status(store, "n").runs == []


def test_loaded_and_waiting_batches_may_share_a_segment(store):
    define(store, [])
    define_view(store, ["day"])
    for number in range(20):
        lp.collect(store, "d", pl.DataFrame({"t": [at("01-01")], "v": [2.0**number]}), overlap="keep")
        if number == 4:
            run_view(store, "n")
    clean_up(store, "d")
    assert len(segment_files(store)) <= 5
    assert (run_view(store, "n", batch=8).read, history(store, "day")) == (1, [31 + 128])
    retract(store, "d", 2, yes=True)
    assert (run_view(store, "n").read, history(store, "day")) == (14, [2**20 - 1 - 2])


def test_a_view_added_later_starts_from_what_each_tier_could_supply_then(store):
    define(store, ["7 days: 1 day", "1 year: delete"])
    add(store, [("01-01", 100), ("2025-05-01 01:00", 1), ("2025-05-01 02:00", 2), ("2025-05-22 03:00", 4)])
    lp.run(store, "d", as_of="2025-05-20")
    define_view(store)
    lp.run(store, "d")
    for _ in range(2):
        assert run_view(store, "n").read == 3
        assert [history(store, scope) for scope in ("hour", "day", "month")] == [[4], [3, 4], [7]]
        rollback_view(store, "n")
        assert history(store, "month") == []
    assert any("can no longer supply each hour" in line.message for line in view_log(store, "n"))


def test_a_new_scope_comes_from_a_finer_one_and_a_view_made_again_starts_afresh(store, clock):
    define(store, [])
    define_view(store, ["day"], drain=True)
    add(store, [("01-31", 1), ("02-01", 2)])
    run_view(store, "n")
    a_day_passes(store, clock)
    add(store, [("02-02", 4)])
    define_view(store, ["day", "week", "month"])
    run_view(store, "n")
    assert [history(store, scope) for scope in ("day", "week", "month")] == [[1, 2, 4], [7], [1, 6]]
    define_view(store, ["year"])
    run_view(store, "n")
    assert history(store, "year") == [4]


def test_where_binds_parameters_as_text(store):
    define(store, [], KEYED)
    define_view(store, ["day"], where="k = $which OR k = '$which'", fields={"d": ["v"]}, parameters={"which": "a"})
    add(store, keyed(("01-01", "a", 1), ("01-01", "b", 2), ("01-01", "$which", 4), ("01-01", "' OR '' = '", 8)))
    run = run_view(store, "n", parameters={"which": "' OR '' = '"})
    assert (run.read, run.loaded, history(store, "day")) == (4, 2, [12])
    rebuild_view(store, "n", yes=True)
    assert history(store, "day") == [5]
    assert lp.sql(store, "d", "FROM history_n").columns == ["scope", "t", "v_SUM", "v_MIN", "_rows"]


def test_keep_removes_whole_buckets_of_its_scope_only(store, clock):
    define(store, [])
    define_view(store, ["day", "year"], keep={"day": "10 days"})
    add(store, [("2025-05-01", 1), ("2025-05-22 01:00", 2), ("2025-05-30", 4)])
    run_view(store, "n")
    assert history(store, "day") == [2, 4]
    clock.now += timedelta(days=1)
    run_view(store, "n")
    assert (history(store, "day"), history(store, "year")) == ([4], [7])


def test_drain_waits_for_every_view_and_a_rollback_brings_the_rows_back(store):
    define(store, [])
    define_view(store, drain=True)
    define_view(store, name="other")
    add(store, [("01-01", 1), ("01-02", 2)])
    run_view(store, "n")
    assert lp.status(store)[0].deleted == 0
    run_view(store, "other")
    assert (select(store, "FROM collected"), lp.status(store)[0].deleted) == ([], 2)
    rollback_view(store, "other")
    assert (len(select(store, "FROM collected")), lp.status(store)[0].deleted) == (2, 0)
    run_view(store, "other")
    rebuild_view(store, "other", yes=True)
    assert history(store, "month", view="other") == [3]
    assert_law(store)


def test_rebuild_asks_first_and_keeps_what_the_tiers_have_lost(store):
    define(store, ["7 days: 1 day", "1 year: delete"], KEYED)
    define_view(store, where="k = 'a'")
    times = ["01-01", "2025-05-01", "2025-05-30"]
    add(store, keyed(*((time, key, 1) for time in times for key in "ab")))
    run_view(store, "n")
    lp.run(store, "d")
    add(store, keyed(("01-01 00:30", "a", 1)))
    define_view(store)
    with pytest.raises(lp.UnconfirmedError, match="by hour: from 2025-05-02T00:00:00Z on is replaced"):
        rebuild_view(store, "n")
    rebuild_view(store, "n", yes=True)
    assert history(store, "hour", "k, v_SUM") == [("a", 2), ("a", 1), ("a", 1), ("b", 1)]
    assert history(store, "month", "k, v_SUM") == [("a", 2), ("a", 2), ("b", 2)]
    rollback_view(store, "n")
    assert history(store, "month", "k, v_SUM") == [("a", 1), ("a", 2)]


def test_rebuild_keeps_a_field_that_a_child_once_dropped(store):
    define(store, fields={"v": KEYED["v"] | {"drop_at_rule": 1}})
    define_view(store)
    add(store, [("01-01", 1), ("2025-05-31", 2)])
    run_view(store, "n")
    lp.run(store, "d")
    for _ in range(2):
        assert (rebuild_view(store, "n", yes=True).read, history(store, "day")) == (1, [1, 2])
        define(store, fields={"v": KEYED["v"]})


def test_going_back_past_the_latest_run_needs_confirming(store):
    define(store, [])
    define_view(store)
    for value in (1, 2):
        add(store, [("01-01", value)])
        run_view(store, "n")
    rollback_view(store, "n")
    with pytest.raises(lp.UnconfirmedError, match="takes back run 1"):
        rollback_view(store, "n")
    assert history(store, "day") == [1]
    rollback_view(store, "n", yes=True)
    assert (history(store, "day"), run_view(store, "n").read) == ([], 2)


def test_added_renamed_and_removed_fields_carry_through(store):
    define(store, [], KEYED)
    define_view(store, ["day"])
    add(store, keyed(("01-01", "a", 1), ("01-01", "b", 2)))
    run_view(store, "n")
    define(store, [], {"w": KEYED["v"] | {"renamed_from": "v"}, "new": {"type": "float"}})
    add(store, [{"t": at("01-01"), "w": 4, "new": 8}])
    run_view(store, "n")
    assert lp.sql(store, "d", "SELECT * EXCLUDE (scope, t) FROM history_n").to_dicts() == [
        {"w_SUM": 7, "w_MIN": 1, "new": 8, "_rows": 3}
    ]


def test_a_date_field_and_a_load_too_large_for_memory(store, monkeypatch):
    monkeypatch.setattr(loading, "SLICE_BYTES", 1)
    monkeypatch.setattr(summarising, "SLICE_BYTES", 1)
    define(store, [], {"t": {"type": "date"}, "v": KEYED["v"]})
    define_view(store, ["week", "month"])
    for day in (date(2024, 1, 31), date(2024, 2, 1), date(2024, 2, 5)):
        add(store, [{"t": day, "v": day.day}])
    run_view(store, "n")
    assert history(store, "week", "t, v_SUM") == [(date(2024, 1, 29), 32), (date(2024, 2, 5), 5)]
    assert history(store, "month") == [31, 6]


def test_rows_arrive_during_a_load_and_another_view_waits_for_it(store):
    define(store, [])
    define_view(store)
    define_view(store, name="other")
    add(store, [("01-01", 1)])
    with paused_load(store):
        add(store, [("01-01", 2)])
        waiting = threading.Thread(target=run_view, args=(store, "other"))
        waiting.start()
        while view_status(store, "other").state != "STARTING":
            time.sleep(0.01)
        found = view_status(store, "n")
        assert (found.state, found.task, history(store, "day", view="other")) == ("STARTED", "Reading 'd'", [])
    waiting.join()
    assert (history(store, "day"), history(store, "day", view="other")) == ([1], [3])


def test_a_stopped_run_leaves_its_rows_to_the_next(store):
    define(store, [])
    define_view(store)
    add(store, [("01-01", 1)])
    with paused_load(store):
        stop_view(store, "n", wait=False)
        assert view_status(store, "n").state == "STOPPING"
    assert (view_status(store, "n").state, history(store, "day")) == ("STOPPED", [])
    assert run_view(store, "n").read == 1


def test_a_killed_run_shows_as_an_error_until_the_next(store):
    define(store, [])
    define_view(store)
    add(store, [("01-01", 1)])
    dying = (
        "import os, sys, lifecycle_pipeline as lp\n"
        "from lifecycle_pipeline.actions.load_views.running import run_view\n"
        "run_view(lp.Store(sys.argv[1]), 'n', summariser=lambda tasks: os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", dying, store.home]).returncode == 9
    assert view_status(store, "n").state == "ERROR"
    assert (run_view(store, "n").read, view_status(store, "n").state) == (1, "STOPPED")


def test_a_damaged_dataset_does_not_keep_the_others_from_loading(store):
    for name in "de":
        define(store, [], name=name)
        add(store, [("01-01", 1)], name)
    define_view(store, datasets="de")
    segment_files(store)[0].write_bytes(b"")
    with pytest.raises(RefusedError, match=r"'d' was not loaded.*checksum"):
        run_view(store, "n")
    assert (view_status(store, "n").state, history(store, "day", dataset="e")) == ("ERROR", [1])


def test_retract_takes_a_loaded_batch_out_of_every_scope(store, clock):
    define(store, ["7 days: 1 hour", "1 month: delete"], KEYED)
    define_view(store, ["hour", "week", "year"])
    add(store, keyed(("2025-01-01", "a", 8), ("2025-05-20", "a", 4), ("2025-05-31", "a", 16)))
    run_view(store, "n")
    lp.run(store, "d")
    a_day_passes(store, clock)
    add(store, keyed(("2025-05-20", "a", 1), ("2025-05-31", "a", 1), ("2025-05-31", None, 1)))
    add(store, keyed(("2025-01-01", "a", 2)))
    run_view(store, "n")
    with pytest.raises(RefusedError, match="rollback_view"):
        retract(store, "d", 3, yes=True)
    add(store, keyed(("2025-05-31", "a", 32)))
    retract(store, "d", 2, yes=True)
    assert history(store, "hour", "v_SUM, v_MIN") == [(10, 2), (4, 4), (16, 16)]
    assert history(store, "year", "v_SUM, v_MIN, _rows") == [(30, 2, 4)]
    with pytest.raises(RefusedError, match="changed since"):
        rollback_view(store, "n")
    run_view(store, "n")
    assert history(store, "year") == [62]


def test_erase_mends_the_buckets_that_it_cuts_from_a_finer_scope(store):
    define(store, [], KEYED)
    define_view(store, ["day", "week", "year"])
    add(store, keyed(("01-01", "a", 1), ("01-02", "a", 2), ("01-02", "b", 4), ("03-01", "a", 8)))
    run_view(store, "n")
    add(store, keyed(("01-02 01:00", "a", 16)))
    with pytest.raises(InputError, match="start='2024-01-02T00:00:00Z'"):
        erase(store, "d", start="2024-01-02 06:00", yes=True)
    erase(store, "d", where="k = 'a'", start="2024-01-02", end="2024-01-03", yes=True)
    run_view(store, "n")
    assert [history(store, scope) for scope in ("day", "week", "year")] == [[1, 4, 8], [1, 4, 8], [4, 9]]


@pytest.mark.parametrize(
    ("keys", "refusal"),
    [
        ({"drain": True}, "only an orphan"),
        ({"drain": True, "where": "k = 'a'"}, "must load every row"),
        ({"keep": {"week": "1 year"}}, "not one of the view's scopes"),
        ({"fields": {"d": ["vv"]}}, "Did you mean 'v'"),
        ({"scopes": ["day", "day"]}, "listed twice"),
        ({"schedules": ["25:00"]}, "not a schedule"),
        ({"schedules": ["0 0 31 2 1"]}, "day-of-month"),
        ({"schedules": ["0 0 */2 * 1"]}, "ambiguous"),
        ({"timezone": "+02:00"}, "named time zone"),
        ({"where": "v > 1"}, "not a key"),
        ({"where": "k = $k", "schedules": ["05:00"]}, "no value for \\$k"),
    ],
)
def test_a_view_that_cannot_work_is_refused(store, keys, refusal):
    define(store, fields=KEYED)
    with pytest.raises(DefinitionError, match=refusal):
        define_view(store, **keys)
