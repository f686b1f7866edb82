import re
from datetime import timedelta

import pytest
import yaml

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.support import add, assert_law, at, define, definitions, select

VALID = """\
rules:
  purge: {older_than: 5 years, delete: true}
strategies:
  standard:
    rules:
      - {older_than: 7 days, aggregate: 1 hour}
      - {older_than: 3 months, aggregate: 1 day, every: 1 day}
      - purge
datasets:
  weather:
    time_field: time
    timezone: America/New_York
    strategy: standard
    indexes: [origin]
    sources:
      - {kind: files, path: "incoming/*.csv"}
    fields:
      time: {type: datetime}
      origin: {type: text, description: "no"}
      temp: {type: float, operations: [AVG, MAX]}
      2024: {type: float, drop_at_rule: 2}
"""
NINE_RULES = "".join(f"      - {{older_than: {days} days, aggregate: 1 hour}}\n" for days in range(1, 8))
ALIAS_BOMB = "a: &a0 [x]\n" + "".join(f"b{n}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))


def apply_text(store, text):
    (path := store.home.parent / "defs.yaml").write_text(text)
    return lp.apply(store, path)


def test_export_reads_back_as_no_change(store, tmp_path):
    assert [str(change) for change in apply_text(store, VALID).changes] == [
        "create rule purge",
        "create strategy standard",
        "create dataset weather",
    ]
    assert lp.status(store)[0].state == "inactive"
    assert not apply_text(store, lp.export(store)).changes
    assert str(tmp_path / "incoming/*.csv") in lp.export(store)


def test_what_a_file_leaves_out_stays(store):
    apply_text(store, VALID)
    plan = apply_text(store, "rules:\n  purge: {older_than: 6 years, delete: true}\n")
    assert (
        str(plan)
        == "change rule purge\n    ~ older_than: 5 years → 6 years\n    used by strategy 'standard', dataset 'weather'"
    )
    assert str(lp.status(store, "weather")[0].dataset.rules[-1]) == "older than 6 years: delete"


@pytest.mark.parametrize(
    ("valid", "invalid", "line", "message"),
    [
        ("7 days", "7m", 6, "'7m' is ambiguous"),
        ("7 days", "7", 6, "not a whole number and a unit"),
        ("7 days", "0 days", 6, "more than zero"),
        ("7 days", "4 months", 7, "ages must rise"),
        ("1 hour", "7 minutes", 6, "The nearest is '6 minutes'"),
        ("1 hour", "1 week", 7, "grains cannot get finer"),
        (
            "1 hour}\n      - {older_than: 3 months, aggregate: 1 day",
            "2 hours}\n      - {older_than: 3 months, aggregate: 3 hours",
            7,
            "not a multiple",
        ),
        ("aggregate: 1 hour", "delete: true", 7, "no rule can follow a delete rule"),
        ("aggregate: 1 hour", "aggregate: 1 hour, delete: true", 6, "not both"),
        (", aggregate: 1 hour", "", 6, "needs 'aggregate"),
        ("      - {older_than: 7 days, aggregate: 1 hour}\n", NINE_RULES, 5, "1 to 8 rules, not 9"),
        ("- purge", "- prune", 8, "no rule 'prune'"),
        ("  weather:", "  Weather:", 10, "not a valid name"),
        ("strategy: standard", "strategy: standart", 13, "Did you mean 'standard'"),
        ("timezone:", "time_zone:", 12, "unknown key 'time_zone'. Did you mean 'timezone'"),
        ("every:", "evry:", 7, "Did you mean 'every'"),
        ("New_York", "NewYork", 12, "Did you mean 'America/New_York'"),
        ("    time_field: time\n", "", 10, "'time_field' is required"),
        ("time_field: time", "time_field: tiem", 11, "Did you mean 'time'"),
        ("[origin]", "[place]", 14, "not one of the fields"),
        ("[origin]", "origin", 14, "expected a list"),
        ("kind: files", "kind: filez", 16, "files"),
        ("{type: datetime}", "{type: text}", 18, "must be a date or datetime"),
        ("{type: datetime}", "{type: date}", 12, "has no time zone"),
        ("{type: datetime}", "{type: datetime, drop_at_rule: 1}", 18, "never dropped"),
        ("{type: datetime}", "{type: datetime, operations: [LAST]}", 18, "only MIN and MAX"),
        ("type: text", "type: text, unit: a, b", 19, "unknown key 'b'. It has no value"),
        ("kind: files", "kind: files, x", 16, "unknown key 'x'"),
        ("[AVG, MAX]", "[mean]", 20, "Did you mean 'AVG'"),
        ("America/New_York", "new york", 12, "Did you mean 'America/New_York'"),
        ("type: text", "type: string", 19, "'string' is not one of"),
        ("type: text", "type: text, operations: [SUM]", 19, "SUM needs a number"),
        ("[AVG, MAX]", "[AVG, avg]", 20, "listed twice"),
        ("[AVG, MAX]", "[AVG, P100]", 20, "not an operation"),
        ("[AVG, MAX]", "[WAVG]", 20, "needs the dataset's 'weight_field'"),
        ("2024:", "Temp:", 21, "collides with 'temp'"),
        ("2024:", "temp_avg:", 21, "generated from 'temp'"),
        ("2024:", "_rows:", 21, "built-in column"),
        ("2024:", "temp:", 21, "duplicate key"),
        ("drop_at_rule: 2", "drop_at_rule: 4", 21, "no rule 4"),
        ("    strategy", "\tstrategy", 13, "not valid YAML"),
    ],
)
def test_each_mistake_has_its_message_and_line(store, valid, invalid, line, message):
    with pytest.raises(lp.LifecycleError, match=rf"defs\.yaml:{line}: .*{re.escape(message)}"):
        apply_text(store, VALID.replace(valid, invalid, 1))
    assert lp.status(store) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("- a", "keys and values"),
        (ALIAS_BOMB, "aliases"),
        ("a: " + "[" * 5000, "depth"),
        ("#" * 5_000_000, "limit"),
    ],
    ids=["empty", "list", "aliases", "nesting", "size"],
)
def test_files_that_are_no_definitions(store, text, message):
    with pytest.raises(lp.LifecycleError, match=message):
        apply_text(store, text)


def test_active_dataset_takes_only_harmless_changes(store):
    define(store)
    with pytest.raises(lp.LifecycleError, match="is active, and this changes the rules"):
        lp.apply(store, definitions(["1 day: 1 hour"]))
    fields = {"v": {"type": "float", "operations": ["SUM", "AVG"], "description": "volts"}, "k": {"type": "text"}}
    assert lp.apply(store, definitions(fields=fields, tags=["power"])).changes


def aged_with_keys(store):
    define(store, fields={"k": {"type": "text"}, "v": {"type": "integer", "operations": ["SUM"]}})
    add(
        store,
        [
            {"t": at(t), "k": k, "v": v}
            for t, k, v in [("01-01 01:00", "a", 1), ("01-01 01:30", "b", 2), ("01-01 05:00", "a", 4)]
        ],
    )
    lp.run(store, "d")
    lp.deactivate(store, "d")


def test_losing_detail_asks_first(store):
    aged_with_keys(store)
    without_key = definitions(fields={"v": {"type": "integer", "operations": ["SUM"]}})
    with pytest.raises(lp.UnconfirmedError, match="rule_1 loses the column k"):
        lp.apply(store, without_key)
    assert len(select(store, "SELECT k FROM rule_1")) == 3
    lp.apply(store, without_key, yes=True)
    assert select(store, "SELECT v FROM rule_1 ORDER BY t") == [(3,), (4,)]
    assert_law(store)


def test_closing_the_way_back_asks_first(store):
    define(store, ["7 days: 1 day", "1 year: delete"])
    add(store, [("01-01", 1)])
    lp.run(store, "d")
    lp.deactivate(store, "d")
    with pytest.raises(lp.UnconfirmedError, match="can no longer be undone"):
        lp.apply(store, definitions(["7 days: 1 hour", "10 years: delete"]))
    lp.apply(store, definitions(["7 days: 1 day", "10 years: delete"]))
    lp.undo(store, "d")
    assert select(store, "SELECT v FROM collected") == [(1,)]


def test_keeping_less_asks_first_where_stored_rows_would_go(store, clock):
    def with_view(view, **keys):
        return definitions(**keys) | {"load_views": {"n": {"datasets": ["d"], "scopes": ["day"]} | view}}

    define(store)
    lp.apply(store, with_view({}))
    add(store, [("01-01", 1), ("01-02", "unreadable")])
    lp.run(store, "d")
    lp.run_view(store, "n")
    clock.now += timedelta(hours=2)
    for changed, loss in (
        (with_view({"keep": {"day": "1 day"}}), r"rows of history_n \(day\) that are older than 1 day"),
        (with_view({}, undo_window="1 hour"), "can no longer be undone"),
        (with_view({}, keep_rejected="1 hour"), "rejected rows that came more than 1 hour ago"),
    ):
        with pytest.raises(lp.UnconfirmedError, match=loss):
            lp.apply(store, changed)
    assert lp.apply(
        store, with_view({"keep": {"day": "50 years"}}, undo_window="3 hours", keep_rejected="1 day")
    ).changes


def test_starting_to_drain_asks_first(store):
    define(store, rules=())
    add(store, [("01-01", 1)])
    with pytest.raises(lp.UnconfirmedError, match="deletes the rows of collected"):
        lp.apply(store, {"load_views": {"n": {"datasets": ["d"], "scopes": ["day"], "drain": True}}})


def test_export_means_the_same_to_a_reader_of_older_yaml(store):
    written = definitions(fields={"on": {"type": "text", "allowed": ["NO", "17:30"]}}, timezone="+10:30")
    lp.apply(store, written)
    assert yaml.safe_load(lp.export(store)) == written


def test_child_goes_to_the_first_rule_that_is_as_coarse(store):
    aged_with_keys(store)
    fields = {"k": {"type": "text"}, "v": {"type": "integer", "operations": ["SUM"]}}
    with pytest.raises(lp.LifecycleError, match="no rule would have that grain"):
        lp.apply(store, definitions(["7 days: 5 minutes"], fields), yes=True)
    define(store, ["1 day: 5 minutes", "7 days: 1 day"], fields)
    assert select(store, "SELECT k, v FROM rule_2 ORDER BY k") == [("a", 5), ("b", 2)]
    assert_law(store)


def test_operation_added_later_is_missing_where_it_cannot_be_whole(store):
    aged_with_keys(store)
    define(
        store,
        fields={
            "k": {"type": "text"},
            "w": {"type": "float", "operations": ["SUM", "AVG", "MAX"], "renamed_from": "v"},
        },
    )
    add(store, [{"t": at(t), "k": "a", "w": 2.5} for t in ("01-01 01:10", "01-02")])
    lp.run(store, "d")
    results = select(store, "SELECT w_SUM, w_AVG, w_MAX FROM rule_1 WHERE k = 'a' ORDER BY t")
    assert results == [(3.5, 1.75, None), (4, 4, None), (2.5, 2.5, 2.5)]


def test_key_that_comes_back_exists_only_from_then_on(store):
    define(store, fields={"k": {"type": "text", "drop_at_rule": 1}, "v": {"type": "float"}})
    add(store, [{"t": at("01-01 01:00"), "k": "a", "v": 1}])
    lp.run(store, "d")
    define(store, fields={"k": {"type": "text"}, "v": {"type": "float"}})
    add(store, [{"t": at("01-05"), "k": "b", "v": 2}])
    lp.run(store, "d")
    with pytest.raises(lp.LifecycleError, match="exists from 2024-01-02T00:00:00Z"):
        lp.query(store, "d", "day", keys="k")
    assert lp.query(store, "d", "day", start="2024-01-02")["k"].to_list() == ["b"]


def test_time_zone_is_fixed_once_rows_have_aged(store):
    define(store)
    add(store, [("01-01", 1)])
    lp.apply(store, definitions(timezone="Asia/Kolkata"))
    lp.run(store, "d")
    assert select(store, "SELECT minute(t) FROM rule_1") == [(30,)]
    with pytest.raises(lp.LifecycleError, match="time zone of 'd' cannot change"):
        lp.apply(store, definitions(timezone="UTC"))


def test_active_dataset_asks_before_a_type_turns_a_key_into_a_metric(store):
    define(store, fields={"v": {"type": "text"}})
    add(store, [("01-01", "200"), ("01-01", "404")])
    as_number = definitions(fields={"v": {"type": "integer"}})
    with pytest.raises(lp.UnconfirmedError, match="new operations of 'v'"):
        lp.apply(store, as_number)
    lp.apply(store, as_number, yes=True)
    lp.run(store, "d")
    assert select(store, "SELECT v FROM rule_1") == [(302,)]
