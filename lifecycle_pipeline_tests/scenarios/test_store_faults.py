"""Use cases that meet: each of these once lost rows, doubled them, or did other than its plan said."""

import fcntl
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from subprocess import PIPE

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.ageing.cycle import run_rules
from lifecycle_pipeline.engine.summarising import summarise_here
from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline_tests.soak import covering
from lifecycle_pipeline_tests.soak.searching import files_holding
from lifecycle_pipeline_tests.support import add, at, define, definitions, select, write_rows
from lifecycle_pipeline_tests.viewing import define_view, history, paused_load

TEXT, SUMMED = {"type": "text"}, {"type": "integer", "operations": ["SUM"]}
FIELDS = {"host": TEXT, "v": SUMMED}
WITHOUT_HOST = FIELDS | {"host": TEXT | {"drop_at_rule": 1}}
DAILY = ["7 days: 1 day"]


def row(host, v, day="01-01", **others):
    return {"t": at(day), "host": host, "v": v} | others


def test_a_field_added_during_a_cycle_keeps_its_values_through_the_clean_up(store):
    define(store, DAILY, FIELDS)
    for number in range(15):
        add(store, [row("a", number, "2025-05-31")])
    cycle = run_rules(store, "d")
    next(cycle)
    lp.apply(store, definitions(DAILY, FIELDS | {"w": SUMMED}))
    add(store, [row("b", 1, "2025-05-31", w=7)])
    list(cycle)
    assert lp.verify(store)[0].segments == 1
    assert select(store, "SELECT sum(w) FROM collected") == [(7,)]


@pytest.mark.parametrize("later_where", ["host = $h", "host = 'b'", None])
def test_retracting_rows_that_a_view_turned_down_leaves_its_history(store, later_where):
    define(store, (), FIELDS)
    define_view(store, ["day"], where="host = $h", fields={"d": ["v"]})
    [loaded], [turned_down] = add(store, [row("a", 10)]), add(store, [row("b", 99)])
    lp.run_view(store, "n", parameters={"h": "a"})
    define_view(store, ["day"], where=later_where, fields={"d": ["v"]})
    lp.retract(store, "d", turned_down.batch, yes=True)
    assert history(store, "day", "v") == [10]
    lp.retract(store, "d", loaded.batch, yes=True)
    assert history(store, "day", "v") == []


def test_each_batch_leaves_a_history_by_the_parameters_that_it_was_loaded_with(store):
    define(store, (), FIELDS)
    define_view(store, ["day"], where="host = $h", fields={"d": ["v"]})
    for host, value in (("a", 1), ("b", 4), ("a", 16)):
        add(store, [row("a", value), row("b", 2 * value)])
        lp.run_view(store, "n", parameters={"h": host})
    assert history(store, "day", "v") == [1 + 8 + 16]
    lp.retract(store, "d", 1, yes=True)
    assert history(store, "day", "v") == [8 + 16]
    lp.verify(store)


@pytest.mark.parametrize("later_rows", [0, 1])
def test_a_batch_loaded_without_a_key_is_not_retracted_by_that_key(store, later_rows):
    define(store, (), FIELDS)
    define_view(store, ["day"], fields={"d": ["v"]})
    add(store, [row("a", 10)])
    lp.run_view(store, "n")
    define_view(store, ["day"], fields={"d": ["host", "v"]})
    if later_rows:
        add(store, [row("a", 1)])
        lp.run_view(store, "n")
    with pytest.raises(RefusedError, match="rebuild"):
        lp.retract(store, "d", 1, yes=True)
    lp.rebuild_view(store, "n", yes=True)
    lp.retract(store, "d", 1, yes=True)
    add(store, [row("a", 10)])
    lp.run_view(store, "n")
    assert history(store, "day", "host, v") == [("a", 10 + later_rows)]


@pytest.mark.parametrize("lost_by", ["a child that keeps it again", "a child that drops it", "the view"])
def test_a_key_that_a_history_never_got_is_not_taken_for_a_missing_one(store, lost_by):
    define(store, DAILY, FIELDS if lost_by == "the view" else WITHOUT_HOST)
    add(store, [row("a", 10)])
    lp.run(store, "d")
    if lost_by == "a child that keeps it again":
        define(store, DAILY, FIELDS)
    define_view(store, ["day"], fields={"d": ["v"]} if lost_by == "the view" else {})
    lp.run_view(store, "n")
    define_view(store, ["day"])
    erased = lp.erase(store, "d", where="host IS NULL", yes=True)
    assert (erased.rows, erased.places, history(store, "day", "v")) == (0, {}, [10])
    lp.verify(store)


def test_a_keyed_file_and_rejected_rows_are_collected_at_once(store, monkeypatch):
    define(store, (), FIELDS | {"v": SUMMED | {"max": 5}}, keys=["host"])
    add(store, [row("a", 1), row("b", 9)])
    define(store, (), FIELDS, keys=["host"])
    both_hold_a_lock, describe = threading.Barrier(2, timeout=1), Lock.describe

    def meeting(lock, activity):
        describe(lock, activity)
        with suppress(threading.BrokenBarrierError):
            both_hold_a_lock.wait()

    monkeypatch.setattr(Lock, "describe", meeting)
    uses = (partial(add, store, [row("c", 2)]), partial(lp.collect_rejected, store, "d"))
    threads = [threading.Thread(target=use, daemon=True) for use in uses]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(20)
    assert select(store, "SELECT sum(v) FROM collected") == [(12,)]


@pytest.mark.server
def test_yes_does_not_confirm_a_plan_that_changed_while_the_question_stood(store):
    define(store, DAILY, FIELDS, active=False)
    add(store, [row("a", 1)])
    arguments = [sys.executable, "-m", "lifecycle_pipeline.cli", "activate", "d"]
    environment = os.environ | {"LIFECYCLE_HOME": str(store.home)}
    with subprocess.Popen(arguments, stdin=PIPE, stderr=PIPE, env=environment) as asking:
        first_plan = b""
        while b"[y/N]" not in first_plan:
            first_plan += asking.stderr.read1() or pytest.fail(f"It did not ask: {first_plan}")
        lp.define_strategy(store, "d", ["7 days: delete"])
        _, second_plan = asking.communicate(b"y\n")
    assert b"aggregate 1 row" in first_plan and b"DELETE 1 row" in second_plan
    assert lp.status(store)[0].state == "inactive"


def test_a_correction_acknowledged_during_a_draining_load_counts(store):
    define(store, (), FIELDS, keys=["host"])
    define_view(store, ["day"], drain=True)
    add(store, [row("a", 1)])
    with paused_load(store):
        assert add(store, [row("a", 2)])[0].replacing == 1
    assert (history(store, "day", "v"), select(store, "FROM rejected"), select(store, "FROM collected")) == (
        [2],
        [],
        [],
    )
    lp.verify(store)


@contextmanager
def paused_cycle(store):
    """Its first rule has summarised the due rows, and commits when the block ends."""
    summarised, go_on = threading.Event(), threading.Event()

    def slowly(tasks):
        summaries = list(summarise_here(tasks))
        summarised.set()
        go_on.wait()
        return iter(summaries)

    with ThreadPoolExecutor() as pool:
        cycle = pool.submit(list, run_rules(store, "d", summariser=slowly))
        try:
            assert summarised.wait(60)
            yield
        finally:
            go_on.set()
        cycle.result()


def test_a_correction_acknowledged_during_a_cycle_counts(store):
    define(store, DAILY, FIELDS, keys=["host"])
    add(store, [row("a", 1)])
    with paused_cycle(store):
        assert add(store, [row("a", 2)])[0].replacing == 1
    assert (select(store, "SELECT v FROM rule_1"), select(store, "FROM rejected")) == ([(2,)], [])


@pytest.mark.soak
@pytest.mark.parametrize(
    ("dropped", "where"), covering([{}, {"disk": TEXT | {"drop_at_rule": 1}}], ["host = 'a'", "site = 'north'"])
)
def test_erased_records_can_be_collected_again_and_no_others(store, clock, where, dropped):
    define(store, DAILY, FIELDS | {"disk": TEXT, "site": TEXT} | dropped, keys=["host", "disk"])
    records = [row("a", 1, disk="x", site="north"), row("a", 2, disk="y", site="north")]
    records.append(row("b", 4, disk="x", site="south"))
    add(store, records)
    for _ in range(2):
        lp.run(store, "d")
        clock.now += timedelta(days=2)
    lp.erase(store, "d", where=where, yes=True)
    [report] = add(store, [record | {"v": 8 * record["v"]} for record in records])
    assert (report.rows, report.rejected) == (2, 1)
    assert lp.query(store, "d", "all", keys="")["v"].to_list() == [8 + 16 + 4]


def test_a_record_whose_total_an_erasure_leaves_is_still_known_as_aged(store):
    define(store, DAILY, WITHOUT_HOST, keys=["host"])
    add(store, [row("a", 1)])
    lp.run(store, "d")
    lp.erase(store, "d", where="host = 'a'", yes=True)
    assert add(store, [row("a", 2)])[0].rejected == 1


def test_a_removed_field_leaves_no_value_in_any_file(store, tmp_path):
    secret = "a text too long to turn up by chance"
    define(store, DAILY, FIELDS | {"note": TEXT}, publish=str(tmp_path / "out"))
    times = [at("2025-05-20") + timedelta(minutes=5 * step) for step in range(3000)]
    lp.collect(store, "d", pl.DataFrame({"t": times, "host": "a", "v": 1, "note": secret}))
    lp.run(store, "d")
    assert files_holding(secret, store.home)
    lp.deactivate(store, "d")
    lp.remove_field(store, "d", "note", yes=True)
    lp.free_space(store, yes=True)
    assert files_holding(secret, store.home, tmp_path / "out") == []
    assert lp.query(store, "d", "all")["v"].to_list() == [3000]


def test_a_history_leaves_out_the_buckets_that_it_cannot_have_whole(store):
    define(store, ["7 days: 1 month"], FIELDS)
    add(store, [row("a", 1, "01-30"), row("a", 2, "02-01"), row("a", 4, "02-05")])
    lp.run(store, "d", as_of="2024-02-20")
    define_view(store, ["week", "month"])
    lp.run_view(store, "n")
    assert (history(store, "week", "v"), history(store, "month", "v")) == ([4], [1, 6])
    add(store, [row("a", 8, "01-10")])
    lp.run_view(store, "n")
    assert (history(store, "week", "v"), history(store, "month", "v")) == ([4], [9, 6])
    lp.verify(store)


def test_a_bucket_that_keep_has_removed_does_not_come_back_in_part(store):
    define(store, (), FIELDS)
    define_view(store, ["day"], keep={"day": "30 days"})
    add(store, [row("a", 1)])
    lp.run_view(store, "n")
    define_view(store, ["day"])
    add(store, [row("a", 2)])
    lp.run_view(store, "n")
    assert history(store, "day", "v") == []
    lp.rebuild_view(store, "n", yes=True)
    assert history(store, "day", "v") == [3]


@pytest.mark.parametrize(
    "kept_as", [{"operations": []}, {"operations": ["COUNT"]}, {"operations": ["LAST"], "drop_at_rule": 1}]
)
def test_a_field_that_only_raw_rows_have_is_erased_wherever_it_exists(store, kept_as):
    address, fields = "2001:db8:85a3::8a2e:370:7334", FIELDS | {"ip": TEXT | kept_as}
    define(store, DAILY, fields)
    rows = [row("a", 1, ip=address), row("a", 2, "2025-05-31", ip=address), row("a", 4, "2025-05-31", ip="other")]
    add(store, [*rows, row("a", "bad", ip=address)])
    lp.run(store, "d")
    erased = lp.erase(store, "d", where=f"ip = '{address}'", yes=True)
    assert erased.places == {"collected": 1, "rejected": 1, "undo files": 1}
    assert "rule_1" in str(erased)
    assert files_holding(address, store.home) == []
    assert lp.query(store, "d", "all")["v"].to_list() == [5]
    lp.verify(store)


def test_a_value_that_summaries_hold_is_not_said_to_be_erased(store):
    define(store, DAILY, FIELDS | {"ip": TEXT | {"operations": ["LAST"]}})
    with pytest.raises(InputError, match="summaries"):
        lp.erase(store, "d", where="ip = '10.0.0.1'", yes=True)


def test_activation_names_what_the_sources_have_yet_to_deliver(store, tmp_path):
    file = write_rows(store, [("01-01", 1)])
    define(store, ["7 days: delete"], active=False, sources=[{"kind": "files", "path": str(file)}])
    with pytest.raises(lp.UnconfirmedError, match=r"1 file.* not collected yet.*DELETE.*before 2025-05-25"):
        lp.activate(store, "d")


@pytest.mark.parametrize("dry_run", [False, True])
def test_collecting_says_how_many_rows_the_delete_rule_will_take(store, dry_run):
    define(store, ["7 days: 1 day", "30 days: delete"])
    old, new = (
        write_rows(store, [("01-01", 1), ("01-02", 2), ("2025-05-31", 4)]),
        write_rows(store, [("2025-05-20", 1)]),
    )
    said_of_old, said_of_new = map(str, lp.collect(store, "d", [old, new], dry_run=dry_run))
    assert "2 rows" in said_of_old and "DELETE" in said_of_old
    assert "DELETE" not in said_of_new


def test_macos_is_asked_to_write_through_its_drives_cache(store, monkeypatch):
    real, asked = fcntl.fcntl, []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(
        fcntl, "fcntl", lambda file, order, *rest: asked.append(file) if order == 51 else real(file, order, *rest)
    )
    monkeypatch.setattr("os.fsync", lambda file: pytest.fail("fsync alone is not durable there"))
    define(store)
    add(store, [("01-01", 1)])
    lp.run(store, "d")
    lp.publish(store, "d", store.home.parent / "out")
    assert asked
    assert store.value("PRAGMA fullfsync") == 1


@pytest.mark.server
def test_a_system_without_file_locks_gets_a_plain_message(tmp_path):
    script = "import sys; sys.modules['fcntl'] = None; from lifecycle_pipeline.cli.main import main; main()"
    ended = subprocess.run([sys.executable, "-c", script, "status"], capture_output=True, text=True, cwd=tmp_path)
    assert ended.returncode == 1
    assert "Windows" in ended.stderr and "fcntl" not in ended.stderr
