import gc
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.ageing.clean_up import clean_up
from lifecycle_pipeline.actions.ageing.cycle import run_rules
from lifecycle_pipeline.actions.collecting import keyed_records
from lifecycle_pipeline.actions.querying.browse import browse
from lifecycle_pipeline.engine.summarising import summarise_here
from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.reading import frames
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.maintenance.clean_up import needs_clean_up
from lifecycle_pipeline_tests.support import Clock, add, assert_law, at, define, select, write_rows

FIELDS = {"k": {"type": "text"}, "v": {"type": "integer", "operations": ["SUM"]}}
OLD, NEW = at("2025-05-01"), at("2025-05-31")


def records(*rows):
    return [{"k": k, "t": t, "v": v} for k, t, v in rows]


def held(store):
    return select(store, "SELECT k, t, v FROM collected ORDER BY ALL")


def counts(store):
    [status] = lp.status(store, "d")
    return status.accepted, status.deleted


@pytest.fixture
def keyed(store):
    define(store, fields=FIELDS, keys=["k"])
    return store


def test_a_repeat_counts_once_and_a_change_replaces(keyed):
    add(keyed, records(("a", NEW, 0), ("a", NEW, 1), ("b", NEW, 2), (None, NEW, 3)))
    [report] = add(keyed, records(("a", NEW, 1), ("b", NEW, None), (None, NEW, 30), ("", NEW, 4)))
    assert (report.rows, report.skipped, report.replacing) == (1, 1, 2)
    assert held(keyed) == [("", NEW, 4), ("a", NEW, 1), ("b", NEW, None), (None, NEW, 30)]
    assert counts(keyed) == (6, 2)
    assert_law(keyed)


def test_a_collected_frame_is_let_go_at_once(keyed):
    frame = pl.DataFrame(records(("a", NEW, 0)))
    alive = weakref.ref(frame)
    gc.disable()
    try:
        lp.collect(keyed, "d", frame)
        del frame
        assert alive() is None
    finally:
        gc.enable()


def test_the_last_version_wins_across_files_and_chunks(keyed, monkeypatch):
    monkeypatch.setattr(keyed_records, "_ROWS_IN_MEMORY", 1)
    lp.collect(
        keyed, "d", [write_rows(keyed, records(("a", NEW, v), (f"k{n}", NEW, 0))) for n, v in enumerate([1, 2, 1])]
    )
    assert held(keyed)[0] == ("a", NEW, 1)
    monkeypatch.setattr(frames, "CELLS_PER_CHUNK", 3000)
    lp.collect(keyed, "d", pl.DataFrame({"k": [f"x{n % 1000}" for n in range(2500)], "t": NEW, "v": range(2500)}))
    assert select(keyed, "SELECT count(*), sum(v) FROM collected WHERE k LIKE 'x%'") == [(1000, sum(range(1500, 2500)))]
    assert_law(keyed)


@pytest.mark.parametrize("days_later", [0, 2])
def test_an_aged_record_is_rejected_and_a_late_one_is_not(keyed, clock, days_later):
    add(keyed, records(("a", OLD, 1), ("a", NEW, 2)))
    lp.run(keyed, "d")
    clock.now += timedelta(days=days_later)
    clean_up(keyed, "d")
    [report] = add(keyed, records(("a", OLD, 10), ("b", OLD, 4), ("a", OLD + timedelta(seconds=1), 8), ("a", NEW, 16)))
    assert (report.rows, report.rejected, report.replacing) == (2, 1, 1)
    assert "already aged" in select(keyed, "SELECT reason FROM rejected")[0][0]
    assert lp.query(keyed, "d", "all", keys="")["v"].item() == 1 + 4 + 8 + 16
    assert_law(keyed)


def test_deleted_records_are_remembered_as_a_range_until_erased(store, clock):
    define(store, ["7 days: delete"], FIELDS, keys=["k"])
    add(store, records(("a", OLD, 1)))
    lp.run(store, "d")
    clock.now += timedelta(days=2)
    clean_up(store, "d")
    assert store.value("SELECT count(records) FROM aged_records") == 0
    assert add(store, records(("a", OLD, 2)))[0].rejected == 1
    lp.erase(store, "d", end="2026", yes=True)
    assert add(store, records(("a", OLD, 3)))[0].rows == 1


def test_a_change_does_not_wait_for_a_busy_dataset(keyed):
    add(keyed, records(("a", OLD, 1)))
    with Lock(keyed, "d", "work").exclusive("a load"):
        add(keyed, records(("a", OLD, 2)))
        add(keyed, records(("b", NEW, 0), ("a", OLD, 1)))
        add(keyed, records(("a", OLD, 3)))
        assert held(keyed)[0] == ("a", OLD, 1)
    assert needs_clean_up(keyed, load_dataset(keyed, "d"))
    lp.run(keyed, "d")
    assert select(keyed, "SELECT v FROM rule_1") == [(3,)]
    assert counts(keyed) == (5, 3)


def test_a_cycle_ends_though_corrections_keep_coming_and_takes_each_that_was_acknowledged(keyed):
    acknowledged, attempts = [], []

    def correct():
        [report] = add(keyed, records(("a", OLD, value := 10 + len(attempts))))
        acknowledged.extend([value] * report.replacing)

    def correcting_meanwhile(tasks):
        attempts.append(pool.submit(correct))
        wait(attempts[-1:], timeout=30 if len(attempts) < 3 else 0.3)
        return summarise_here(tasks)

    add(keyed, records(("a", OLD, 1), ("a", NEW, 2)))
    with ThreadPoolExecutor() as pool:
        list(run_rules(keyed, "d", summariser=correcting_meanwhile))
    assert (len(attempts), len(acknowledged)) == (3, 2)
    assert select(keyed, "SELECT v FROM rule_1") == [(acknowledged[-1],)]
    assert len(select(keyed, "FROM rejected")) == 1
    assert_law(keyed)


def test_a_correction_that_a_cycle_overtakes_while_it_is_read_is_rejected_at_once(keyed, monkeypatch):
    def ageing_meanwhile(judge):
        monkeypatch.undo()
        with ThreadPoolExecutor() as pool:
            pool.submit(lp.run, keyed, "d").result()

    add(keyed, records(("a", OLD, 1)))
    monkeypatch.setattr(keyed_records._RecordFilter, "finish", ageing_meanwhile, raising=False)
    [report] = add(keyed, records(("a", OLD, 10)))
    assert (report.replacing, report.rejected, select(keyed, "SELECT v FROM rule_1")) == (0, 1, [(1,)])


def test_a_replacement_reaches_a_load_view_and_outlasts_undo(keyed):
    def history():
        return select(keyed, "SELECT sum(v), sum(_rows) FROM history_n")

    lp.apply(keyed, {"load_views": {"n": {"datasets": ["d"], "scopes": ["day"]}}})
    add(keyed, records(("a", OLD, 1), ("a", NEW, 2)))
    lp.run_view(keyed, "n")
    lp.run(keyed, "d")
    add(keyed, records(("b", NEW, 4), ("a", NEW, 20)))
    [correcting] = add(keyed, records(("b", NEW, 40)))
    lp.run_view(keyed, "n")
    assert history() == [(1 + 20 + 40, 3)]
    with pytest.raises(RefusedError):
        lp.retract(keyed, "d", correcting.batch, yes=True)
    lp.undo(keyed, "d", yes=True)
    assert held(keyed) == [("a", OLD, 1), ("a", NEW, 20), ("b", NEW, 40)]
    assert not lp.verify(keyed)[0].damage


def test_erased_keys_may_be_collected_again(keyed, clock):
    add(keyed, records(("a", OLD, 1), ("b", OLD, 2)))
    lp.run(keyed, "d")
    clock.now += timedelta(days=2)
    clean_up(keyed, "d")
    lp.erase(keyed, "d", where="k = 'a'", yes=True)
    [report] = add(keyed, records(("a", OLD, 10), ("b", OLD, 20)))
    assert (report.rejected, held(keyed)) == (1, [("a", OLD, 10)])


RECORD = st.tuples(st.sampled_from(["a", "b", None]), st.integers(0, 3), st.integers(0, 2))


@settings(max_examples=8)
@given(st.lists(st.lists(RECORD, min_size=1, max_size=4, unique=True) | st.none(), max_size=7))
def test_any_deliveries_and_cycles_leave_one_version_of_each_record(tmp_path_factory, steps):
    clock = Clock(OLD + timedelta(days=6))
    store = lp.Store(tmp_path_factory.mktemp("keyed") / "store", create=True, clock=clock)
    define(store, fields=FIELDS, keys=["k"])
    expected, aged = {}, set()
    for number, step in enumerate(steps):
        if step is None:
            clock.now += timedelta(days=2)
            lp.run(store, "d")
            aged |= {record for record in expected if record[1] < clock.now - timedelta(days=7)}
            continue
        rows = [*((k, OLD + timedelta(days=day), v) for k, day, v in step), (f"only{number}", NEW, 0)]
        add(store, records(*rows))
        expected |= {(k, t): v for k, t, v in rows if (k, t) not in aged}
    found = lp.query(store, "d", "day")
    assert {(k, t): (v, n) for k, t, v, n in found["k", "t", "v", "_rows"].rows()} == {
        r: (v, 1) for r, v in expected.items()
    }


def test_browse_gives_the_newest_records_of_a_key(store):
    define(store, fields=FIELDS | {"n": {"type": "integer"}}, keys=["k", "n"])
    for part in (1, 2, 0):
        numbers = pl.int_range(part * 3000, part * 3000 + 3000, eager=True)
        times = (numbers * 10**6).cast(pl.Datetime("us", "UTC"))
        lp.collect(
            store,
            "d",
            pl.DataFrame({"t": times, "k": "k=" + (numbers % 1000).cast(str), "n": numbers % 3, "v": numbers}),
        )
    assert browse(store, "d", ["k=k=7"], limit=4)["v"].to_list() == [8007, 7007, 6007, 5007]
    assert browse(store, "d", {"k": "k=7", "n": 1})["v"].to_list() == [6007, 3007, 7]
    assert browse(store, "d", limit=1)["v"].to_list() == [8999]
    assert browse(store, "d", {"k": "' OR true"}).columns == ["t", "k", "v", "n"]
    for key, cause in [("v=1", "not a key"), ("k", "not a key and its value"), ("n=1.5", "not a value")]:
        with pytest.raises(InputError, match=cause):
            browse(store, "d", [key])
