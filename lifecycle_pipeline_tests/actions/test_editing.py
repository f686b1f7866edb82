import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.defining import editing
from lifecycle_pipeline.actions.defining.removal import remove
from lifecycle_pipeline_tests.support import add, assert_law, at, define, definitions, select

FIELDS = {"k": {"type": "text"}, "v": {"type": "integer", "operations": ["SUM", "MAX"]}, "w": {"type": "float"}}
ROW = {"t": at("01-01"), "k": "a", "v": 1, "w": 2}
THREE_RULES = ["1 day: 1 hour", "2 days: 1 day", "9 years: 1 month"]


def columns(store, tier):
    return lp.sql(store, "d", f"FROM {tier}").columns[1:-1]


def test_from_orphan_to_aged_without_a_file(store):
    define(store, rules=(), fields=FIELDS | {"sent": {"type": "datetime"}})
    add(store, [ROW | {"sent": at("02-02 02:30")}])
    editing.define_rule(store, "purge", older_than="5 years", delete=True)
    editing.define_strategy(store, "s", ["7 days: 1 day", "purge"])
    with pytest.raises(lp.LifecycleError, match="must be a date or datetime"):
        editing.assign(store, "d", "s", time_field="k")
    editing.assign(
        store, "d", "s", time_field="sent", timezone="-05:00", operations={"w": ["LAST"]}, fields=["w"], tags=["x"]
    )
    [found] = lp.status(store, tag="x")
    assert found.state == "inactive"
    lp.activate(store, "d", yes=True)
    lp.run(store, "d")
    assert select(store, "FROM rule_1") == [(at("02-01 05:00"), 2, 1)]


def test_drop_carries_to_later_rules_and_is_reset(store):
    define(store, THREE_RULES, FIELDS, active=False)
    editing.set_rule_fields(store, "d", 3, ["v"])
    editing.set_rule_fields(store, "d", "rule_2", ["k", "v"])
    assert [columns(store, f"rule_{n}") for n in (1, 2, 3)] == [
        ["k", "v_SUM", "v_MAX", "w"],
        ["k", "v_SUM", "v_MAX"],
        ["v_SUM", "v_MAX"],
    ]
    with pytest.raises(lp.LifecycleError, match="'w' is dropped at rule 2"):
        editing.set_rule_fields(store, "d", 3, ["w"])
    editing.reset_rule_fields(store, "d", 2)
    assert columns(store, "rule_3") == ["v_SUM", "v_MAX", "w"]
    editing.reset_rule_fields(store, "d")
    assert columns(store, "rule_3") == columns(store, "rule_1")


def test_rename_and_removal_name_every_column_and_user(store):
    define(store, THREE_RULES[:2], FIELDS, indexes=["k"])
    add(store, [ROW])
    lp.run(store, "d")
    lp.apply(store, {"load_views": {"n": {"datasets": ["d"], "scopes": ["day"], "fields": {"d": ["k", "v"]}}}})
    with pytest.raises(lp.LifecycleError, match="is active"):
        editing.rename_field(store, "d", "v", "u")
    lp.deactivate(store, "d")
    plan = str(editing.rename_field(store, "d", "v", "u"))
    for place in ("rule_1", "rule_2", "history_n"):
        assert f"{place} renames v_SUM to u_SUM, v_MAX to u_MAX" in plan
    assert "used by load view 'n'" in plan
    with pytest.raises(lp.UnconfirmedError, match="rule_2 loses the column k"):
        editing.remove_field(store, "d", "k")
    editing.remove_field(store, "d", "k", yes=True)
    add(store, [ROW | {"v": 4}])
    assert lp.query(store, "d", "all", columns="u_SUM")["u_SUM"].to_list() == [5]
    assert lp.status(store)[0].dataset.views["n"].fields == {"d": ("u",)}


def test_shared_strategy_is_checked_against_all_its_datasets(store):
    define(store, active=False)
    daily = definitions(rules=(), name="e", strategy="d")
    lp.apply(store, daily)
    lp.activate(store, "e", yes=True)
    before = lp.export(store)
    with pytest.raises(lp.LifecycleError, match="'e' is active"):
        editing.define_strategy(store, "d", ["1 day: 1 day"])
    with pytest.raises(lp.LifecycleError, match="'e' is active"):
        editing.set_indexes(store, "e", [])
    assert lp.export(store) == before
    lp.deactivate(store, "e")
    assert "used by dataset 'd', dataset 'e'" in str(editing.define_strategy(store, "d", ["1 day: 1 day"]))


def test_what_is_in_use_stays_and_the_rest_goes_without_trace(store):
    define(store, tags=["x"], active=False)
    editing.define_tag(store, "x", description="Test rigs")
    editing.define_rule(store, "r", older_than="1 day", delete=True)
    editing.define_rule(store, "r", aggregate="1 hour")
    editing.define_strategy(store, "d", ["r"])
    lp.apply(store, {"load_views": {"n": {"datasets": ["d"], "scopes": ["day"]}}})
    add(store, [("01-01", 1)])
    order = [("load-view", "n"), ("dataset", "d"), ("tag", "x"), ("strategy", "d"), ("rules", "r")]
    for kind, name in order[1:]:
        with pytest.raises(lp.LifecycleError, match="is used by"):
            remove(store, kind, name, yes=True)
    remove(store, *order[0])
    with pytest.raises(lp.UnconfirmedError, match="collected is deleted, with its 1 row"):
        remove(store, *order[1])
    for kind, name in order[1:]:
        remove(store, kind, name, yes=True)
    assert lp.export(store).strip() == "{}"
    assert list((store.home / "datasets").iterdir()) == []
    define(store)
    add(store, [("01-01", 1)])
    assert lp.status(store)[0].accepted == 1
    assert_law(store)
