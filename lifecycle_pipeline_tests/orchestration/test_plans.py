"""What plans, refusals and the log tell an operator."""

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.orchestration.driving import launch, links, logged
from lifecycle_pipeline_tests.support import add, define, select
from lifecycle_pipeline_tests.viewing import define_view


def test_the_plan_of_an_undo_gives_the_rows_that_each_tier_then_has(store):
    def rows():
        return [select(store, f"SELECT count(*) FROM {tier}")[0][0] for tier in ("collected", "rule_1")]

    define(store, ["7 days: 1 day", "1 year: delete"])
    add(store, [("01-01 10:00", 1), ("01-01 11:00", 1), ("01-02", 1), ("03-01", 1), ("03-02", 1)])
    lp.run(store, "d", as_of="2024-02-01")
    lp.run(store, "d", as_of="2025-02-01")
    add(store, [("04-01", 1)])
    with pytest.raises(lp.UnconfirmedError) as asked:
        lp.undo(store, "d", yes="")
    assert rows() == [1, 2]
    assert [line.strip() for line in asked.value.plan.splitlines()[-3:]] == [
        "collected: from 1 to 3 rows",
        "rule_1: from 2 to 2 rows",
        "no longer deleted: 3 accepted rows",
    ]
    assert lp.undo(store, "d", yes=asked.value.code).undeleted == 3 and rows() == [3, 2]


def test_erasing_nothing_is_no_success(store, instance):
    define(store)
    add(store, [("01-01", 1)])
    run = launch(instance, "erase", {"dataset": "d", "start": "2024-02-01"})
    assert not run.success and "nothing to erase" in logged(instance, run)
    assert "Confirm this plan" not in links(run)
    assert "nothing was erased" in str(lp.erase(store, "d", start="2024-02-01", yes=True))


def test_a_changed_rule_is_in_the_datasets_log_with_its_values(store):
    define(store, ["7 days: 1 hour"], active=False)
    lp.define_strategy(store, "d", ["30 days: 1 hour"])
    assert lp.logs(store, "d")[-1].message == "Changed: ~ rule 1.older_than: 7 days → 30 days"


def test_a_file_that_lacks_a_schedule_asks_before_that_goes(store):
    define(store, [])
    view = {"datasets": ["d"], "scopes": ["day"], "schedules": ["05:00"]}
    define_view(store, **view)
    lp.add_schedule(store, "n", "17:30")
    with pytest.raises(lp.UnconfirmedError, match="no longer run at '17:30'"):
        lp.apply(store, {"load_views": {"n": view}})
    lp.remove_schedule(store, "n", "17:30")
    lp.edit_schedule(store, "n", "05:00", "06:00")
    with pytest.raises(lp.UnconfirmedError, match="no longer run at '06:00'"):
        lp.apply(store, {"load_views": {"n": view}})
    lp.apply(store, {"load_views": {"n": view | {"schedules": ["0 6 * * *", "07:00"]}}})
    assert lp.view_status(store, "n").definition.schedules == ("0 6 * * *", "07:00")
