"""Load views beside deletions, `erase`, `retract` and `rollback`."""

from datetime import timedelta

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.model.errors import RefusedError, UnconfirmedError
from lifecycle_pipeline_tests.scenarios.test_store_faults import DAILY, FIELDS, SUMMED, TEXT, row
from lifecycle_pipeline_tests.support import add, at, define, select
from lifecycle_pipeline_tests.viewing import define_view, history


def age_for_good(store):
    lp.run(store, "d")
    store.clock.now += timedelta(days=2)
    lp.run(store, "d")


@pytest.mark.parametrize("start", [None, "2024-01-01 12:00"])
def test_only_the_erased_records_can_be_collected_again(store, start):
    define(store, DAILY, FIELDS | {"status": TEXT}, keys=["host"])
    good = row("a", 10, "01-01 18:00", status="ok")
    add(store, [good, row("a", 999, "01-02", status="bad")])
    age_for_good(store)
    lp.erase(store, "d", where="status = 'bad'", start=start, yes=True)
    [report] = add(store, [good, row("a", 5, "01-02", status="ok")])
    assert (report.rows, report.rejected) == (1, 1)
    assert lp.query(store, "d", "all", keys=[])["v"].to_list() == [15]


@pytest.mark.parametrize("has_aged", [False, True])
def test_a_record_whose_total_stays_in_a_history_is_not_collected_again(store, has_aged):
    define(store, DAILY, FIELDS, keys=["host"])
    define_view(store, ["day"], fields={"d": ["v"]})
    add(store, [row("a", 10)])
    lp.run_view(store, "n")
    if has_aged:
        age_for_good(store)
    lp.erase(store, "d", where="host = 'a'", yes=True)
    assert add(store, [row("a", 11)])[0].rejected == 1
    lp.run_view(store, "n")
    assert history(store, "day", "v") == [10]


def test_a_filter_that_a_child_knows_in_part_leaves_no_chosen_text_there(store):
    define(store, DAILY, FIELDS | {"ip": TEXT | {"operations": []}})
    add(store, [row("ann", 1, ip="x"), row("ann", 1, "2025-05-31", ip="x")])
    lp.run(store, "d")
    with pytest.raises(RefusedError, match="Erase by 'host' first"):
        lp.erase(store, "d", where="host = 'ann' OR ip = 'x'", yes=True)
    assert lp.erase(store, "d", where="host = 'ann' AND ip = 'x'", yes=True).rows == 1


def test_a_filter_that_spells_no_value_is_judged_on_rejected_rows(store):
    define(store, DAILY, FIELDS)
    add(store, [row(None, 1), {"t": "never"}])
    assert lp.erase(store, "d", where="host IS NULL", yes=True).rows == 1


@pytest.mark.parametrize("rules", [["100 days: delete"], [*DAILY, "100 days: delete"]])
def test_a_new_view_starts_after_the_buckets_that_have_lost_rows(store, rules):
    define(store, rules, FIELDS)
    add(store, [row("a", 1, f"2025-{day}") for day in ("01-31", "02-02", "02-27", "03-01")])
    lp.run(store, "d")
    define_view(store, ["day", "month", "year"])
    lp.run_view(store, "n")
    assert [history(store, scope, "t") for scope in ("month", "year")] == [[at("2025-03-01")], []]
    assert history(store, "day", "v") == [1, 1]


def test_a_scope_added_to_a_draining_view_starts_at_a_whole_bucket(store):
    define(store, (), FIELDS)
    define_view(store, ["month"], drain=True)
    add(store, [row("a", 1, "06-04")])
    lp.run_view(store, "n")
    define_view(store, ["week", "month"], drain=True)
    add(store, [row("a", 2, "06-08"), row("a", 4, "06-10")])
    lp.run_view(store, "n")
    assert (history(store, "week", "v"), history(store, "month", "v")) == ([4], [7])


@pytest.mark.parametrize("removed_by", ["keep", "rebuild"])
def test_rollback_brings_no_retracted_row_back(store, removed_by):
    define(store, (), FIELDS)
    define_view(store, ["day"], where="host = $h", parameters={"h": "a"}, keep={"day": "7 days"})
    [wrong] = add(store, [row("a", 10, "2025-05-30")])
    lp.run_view(store, "n")
    if removed_by == "keep":
        store.clock.now += timedelta(days=8)
        lp.run_view(store, "n")
    else:
        lp.rebuild_view(store, "n", parameters={"h": "b"}, yes=True)
    lp.retract(store, "d", wrong.batch, yes=True)
    with pytest.raises(RefusedError, match="retracted since"):
        lp.rollback_view(store, "n", yes=True)
    assert history(store, "day", "v") == []


def test_a_rebuild_is_no_reason_to_refuse_a_retraction(store):
    define(store, DAILY, FIELDS | {"w": SUMMED | {"drop_at_rule": 1}})
    [wrong] = add(store, [row("a", 5, "2025-05-31")])
    add(store, [row("b", 1, "2025-05-03", w=1)])
    lp.run(store, "d")
    define_view(store, ["day", "month"])
    lp.run_view(store, "n")
    lp.rebuild_view(store, "n", yes=True)
    lp.retract(store, "d", wrong.batch, yes=True)
    assert history(store, "month", "v") == [1]


def test_a_retraction_that_a_history_cannot_follow_is_refused_before_it_asks(store):
    define(store, (), FIELDS)
    define_view(store, ["day"], fields={"d": ["v"]})
    [first] = add(store, [row("a", 10)])
    lp.run_view(store, "n")
    define_view(store, ["day"])
    with pytest.raises(RefusedError, match="under other keys") as refusal:
        lp.retract(store, "d", first.batch)
    assert not isinstance(refusal.value, UnconfirmedError)
    assert select(store, "SELECT v FROM collected") == [(10,)]
