from datetime import timedelta

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.recovering.cycle_history import cycles
from lifecycle_pipeline.actions.recovering.undo import undo
from lifecycle_pipeline.actions.recovering.verify import verify
from lifecycle_pipeline.model.errors import DamageError, NotFoundError, RefusedError
from lifecycle_pipeline_tests.support import add, define, select

RULES = ["7 days: 1 hour", "30 days: 1 day", "90 days: delete"]
ROWS = [("01-01 10:05", 1), ("01-01 10:10", 2), ("03-01 10:00", 4), ("04-01 10:00", 8), ("04-20", 16)]


def tiers(store):
    found = [sorted(select(store, f"FROM {tier}")) for tier in ("collected", "rule_1", "rule_2")]
    return found, verify(store)[0].deleted


def test_rows_return_in_full_detail_and_later_batches_stay(store):
    define(store, RULES)
    add(store, ROWS[:-1])
    lp.run(store, "d", as_of="2024-04-21")
    add(store, ROWS[-1:])
    undone = undo(store, "d")
    assert (undone.collected, undone.undeleted) == (4, 2)
    assert select(store, "SELECT v FROM collected ORDER BY t") == [(1,), (2,), (4,), (8,), (16,)]
    assert [(each.state, each.deleted, each.rows) for each in lp.status(store)] == [("inactive", 0, 5)]
    with pytest.raises(RefusedError, match="left to undo"):
        undo(store, "d")


def test_several_cycles_go_back_one_by_one_or_at_once(store):
    define(store, RULES)
    add(store, ROWS)
    lp.run(store, "d", as_of="2024-01-10")
    add(store, [("01-01 10:15", 32)])
    states = []
    for now in ("2024-01-11", "2024-03-20", "2024-04-21"):
        states.append(tiers(store))
        lp.run(store, "d", as_of=now)
    lp.run(store, "d", as_of="2024-04-21")
    assert undo(store, "d").cycles == (4,)
    assert tiers(store) == states[2]
    with pytest.raises(lp.UnconfirmedError, match="cycle 2"):
        undo(store, "d", to=2)
    assert undo(store, "d", to=2, yes=True).cycles == (2, 3)
    assert tiers(store) == states[0]
    assert [each.undone for each in cycles(store, "d")] == [False, True, True, True]
    with pytest.raises(NotFoundError):
        undo(store, "d", to=3, yes=True)


def test_the_window_ends_and_restored_rows_outlast_it(store, clock):
    define(store, RULES)
    add(store, ROWS)
    lp.run(store, "d", as_of="2024-01-10")
    clock.now += timedelta(hours=20)
    before = tiers(store)
    lp.run(store, "d", as_of="2024-04-21")
    clock.now += timedelta(hours=5)
    with pytest.raises(RefusedError, match="oldest that can is cycle 2"):
        undo(store, "d", to=1, yes=True)
    undo(store, "d")
    lp.activate(store, "d", yes=True)
    for _ in range(2):
        clock.now += timedelta(hours=20)
        lp.run(store, "d", as_of="2024-01-10")
        assert tiers(store) == before


def test_a_damaged_undo_file_is_not_brought_back(store):
    define(store, RULES)
    add(store, ROWS)
    lp.run(store, "d", as_of="2024-05-21")
    next(store.home.rglob("*.parquet")).unlink()
    with pytest.raises(DamageError, match="missing"):
        undo(store, "d")
    assert lp.status(store)[0].state == "ready"


def test_an_open_query_of_the_same_thread_is_named_instead_of_waited_for(store):
    define(store, RULES)
    add(store, ROWS)
    lp.run(store, "d", as_of="2024-03-20")
    reading = lp.query_batches(store, "d", "1 hour")
    next(reading)
    with pytest.raises(RefusedError, match="still using"):
        undo(store, "d")
