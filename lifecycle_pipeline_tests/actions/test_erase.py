from datetime import date, timedelta
from functools import partial

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.recovering.backup import backup
from lifecycle_pipeline.actions.recovering.erase import erase
from lifecycle_pipeline.actions.recovering.undo import undo
from lifecycle_pipeline.actions.recovering.verify import verify
from lifecycle_pipeline.model.errors import DamageError, InputError, RefusedError
from lifecycle_pipeline_tests.soak.searching import files_holding
from lifecycle_pipeline_tests.support import add, at, define, offer, select

FIELDS = {"user": {"type": "text"}, "v": {"type": "float", "operations": ["SUM"]}}
RULES = ["7 days: 1 hour", "30 days: 1 day", "90 days: delete"]
# Long enough that no file of random bytes holds it by chance.
TELLING = "Qx7-Lm4-Vb9-Tz2-Hn8"
SECRET = f"Zoë-{TELLING}"


def rows(*triples):
    return [{"t": at(time), "user": user, "v": value} for time, user, value in triples]


def test_no_file_holds_the_text_afterwards(store, tmp_path):
    define(store, RULES, FIELDS, publish=str(tmp_path / "out"))
    times = [at("01-01") + timedelta(minutes=40 * step) for step in range(4000)]
    unreadable = rows(("02-01", SECRET, "x"), ("02-01", f"{SECRET[:-2]}y", "x"))
    add(store, [{"t": time, "user": user, "v": 1} for time in times for user in (SECRET, "ann")] + unreadable)
    lp.run(store, "d", as_of="2024-04-21")
    backup(store, tmp_path / "backup")
    others = lp.query(store, "d", "1 day", where="user = 'ann'")
    assert {"data.duckdb", "d-2024-04.parquet"} <= set(files_holding(TELLING, store.home, tmp_path / "out"))
    with pytest.raises(lp.UnconfirmedError, match="rule_2"):
        erase(store, "d", where=f"user = '{SECRET}'")
    erased = erase(store, "d", where=f"user = '{SECRET}'", yes=True)
    assert files_holding(TELLING, store.home, tmp_path / "out") == []
    assert str(tmp_path / "backup") in str(erased)
    assert erased.rows == others["_rows"].sum()
    assert lp.query(store, "d", "1 day").equals(others)
    assert len(select(store, "FROM rejected")) == 1
    undo(store, "d")
    assert select(store, "SELECT user, count(*) FROM collected GROUP BY ALL") == [("ann", 4000)]
    assert [(each.accepted, each.deleted) for each in verify(store)] == [(8000, 4000)]


def test_a_range_that_cuts_a_bucket_is_refused_with_the_nearest(store):
    define(store, RULES, FIELDS, timezone="Asia/Kolkata")
    add(store, rows(("01-01 10:00", "a", 1), ("01-02 10:00", "a", 2), ("01-03 10:00", "b", 4)))
    lp.run(store, "d", as_of="2024-03-01")
    with pytest.raises(RefusedError, match="covers it is start='2024-01-01T18:30:00Z', end='2024-01-03T18:30:00Z'"):
        erase(store, "d", start="2024-01-02T12:00", end="2024-01-03T12:00", yes=True)
    assert erase(store, "d", where="user = 'a'", start="2024-01-02", end="2024-01-03T12:00", yes=True).rows == 1
    assert select(store, "SELECT v FROM rule_2 ORDER BY t") == [(1,), (4,)]


def test_the_two_parts_of_a_week_across_a_months_end_are_buckets_of_their_own(store):
    define(store, ["7 days: 1 week"], FIELDS)
    add(store, rows(("01-31", "a", 1), ("02-01", "a", 2)))
    lp.run(store, "d")
    erase(store, "d", start="2024-02-01", yes=True)
    assert select(store, "SELECT v FROM rule_1") == [(1,)]


@pytest.mark.parametrize("where", [None, "user = 'a'"])
def test_a_corrected_file_can_be_collected(store, where):
    define(store, RULES, FIELDS)
    wrong = rows(("01-01 10:00", "a", 1), ("01-01 11:00", "a", 999), ("01-01 12:00", "a", 4))
    add(store, wrong)
    lp.run(store, "d", as_of="2024-03-01")
    erase(store, "d", where=where, start="2024-01-01", end="2024-01-02", yes=True)
    offer(store, [wrong[0], wrong[1] | {"v": 2}, wrong[2]])
    assert lp.query(store, "d", "all")["v"].to_list() == [7]


def test_totals_without_the_key_stay_and_are_named(store):
    define(store, RULES[:2], FIELDS | {"user": {"type": "text", "drop_at_rule": 2}})
    add(store, rows(("01-01", "a", 1), ("01-01", None, 2), ("02-20", "a", 4), ("02-20", None, 8)))
    lp.run(store, "d", as_of="2024-03-01")
    assert "rule_2 does not keep that key" in str(erase(store, "d", where="user = 'a'", yes=True))
    define(store, RULES[:2], FIELDS)
    assert "made without 'user'" in str(erase(store, "d", where="user IS NULL", yes=True))
    assert lp.query(store, "d", "all")["v"].to_list() == [3]
    undo(store, "d")
    assert [(each.held, each.deleted) for each in verify(store)] == [(0, 4)]


def test_rejected_rows_go_by_the_values_and_times_that_they_show(store):
    define(store, RULES, FIELDS, input={"max_rejected": 1})
    bad = rows(("01-01", "web-1", "x"), ("01-01", "web-10", "x"), ("03-01", "web-1", "x"), ("03-01", "web-2", "x"))
    add(store, [*bad, {"t": "never", "user": "web-1"}, *rows(("01-01", "other", 1))])
    erase(store, "d", where="user = 'web-1'", end="2024-02-01", yes=True)
    assert select(store, "SELECT line FROM rejected ORDER BY 1") == [(2,), (3,), (4,)]
    erase(store, "d", start="2024-02-01", yes=True)
    assert select(store, "SELECT line FROM rejected") == [(2,)]


def test_dates_and_keys_of_other_types(store):
    fields = {"t": {"type": "date"}, "id": {"type": "integer", "operations": ["GROUPBY"]}, "on": {"type": "boolean"}}
    define(store, ["7 days: 1 day"], fields)
    days = [date(2024, 1, day) for day in (1, 2, 20)]
    add(store, [{"t": day, "id": id, "on": on} for day in days for id, on in ((7, True), (7, None), (8, True))])
    lp.run(store, "d", as_of="2024-01-15")
    assert erase(store, "d", where='id = 7 AND "on" IS NULL', start="2024-01-01T12:00", yes=True).rows == 2
    assert verify(store)[0].held == 7


@pytest.mark.parametrize("where", [None, "", "v > 1", "true"])
def test_an_erasure_must_say_what_it_means(store, where):
    define(store, RULES, FIELDS)
    add(store, rows(("01-01", "a", 1)))
    with pytest.raises(InputError):
        erase(store, "d", where=where, yes=True)
    assert verify(store)[0].held == 1


def test_the_other_keys_rows_are_still_recognised_in_a_file_sent_again(store):
    define(store, RULES, FIELDS)
    add(store, rows(("01-01 10:00", "a", 1), ("01-01 11:00", "b", 2)))
    lp.run(store, "d", as_of="2024-03-01")
    erase(store, "d", where="user = 'a'", yes=True)
    with pytest.raises(InputError, match="overlaps"):
        offer(store, rows(("01-01 10:00", "a", 4), ("01-01 11:00", "b", 2)))


def test_a_missing_file_of_rejected_rows_is_named_as_damage(store):
    define(store, ())
    add(store, [("01-01", 1), ("01-02", "x")])
    [path] = store.home.glob("datasets/d/rejected/*")
    path.unlink()
    for use in (partial(erase, start="2024", yes=True), lp.collect_rejected, partial(lp.sql, text="FROM collected")):
        with pytest.raises(DamageError, match=f"{path.name}.* is missing"):
            use(store, "d")
