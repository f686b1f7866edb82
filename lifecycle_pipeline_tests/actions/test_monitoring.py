from datetime import timedelta

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.defining.usages import usages
from lifecycle_pipeline.actions.watching.checks import checks
from lifecycle_pipeline.actions.watching.logs import logs
from lifecycle_pipeline.actions.watching.statistics import stats
from lifecycle_pipeline.actions.watching.status import due_rules
from lifecycle_pipeline.actions.watching.tier_fields import tier_fields
from lifecycle_pipeline.model.instants import to_datetime
from lifecycle_pipeline.store.catalog.definitions import unreadable_datasets
from lifecycle_pipeline_tests.support import add, at, define

DAY = timedelta(days=1)


def failing(store):
    return {check.name for check in checks(store) if not check.passed}


def minutes(start, end):
    times = pl.datetime_range(start, end, "1m", closed="left", eager=True)
    return pl.DataFrame({"t": times, "v": pl.int_range(len(times), eager=True).hash(1) % 1000})


def test_overview_is_worst_first_and_survives_a_broken_definition(store):
    define(store, rules=(), name="alone", tags=["x"])
    define(store, name="broken")
    define(store, name="on", tags=["x"])
    define(store, name="off", active=False)
    store.execute("UPDATE definitions SET body = '{}' WHERE kind = 'datasets' AND name = 'broken'")
    found = lp.status(store)
    assert [(each.dataset.name, each.state) for each in found] == [
        ("on", "ready"),
        ("off", "inactive"),
        ("alone", "orphan"),
    ]
    assert list(unreadable_datasets(store)) == ["broken"]
    assert [each.assigned_at for each in found] == [store.now(), store.now(), None]
    assert (found[0].category, found[0].author, found[0].api_path) == ("custom", store.who, "/datasets/on/query")
    assert [each.dataset.name for each in lp.status(store, tag="x")] == ["on", "alone"]


@pytest.mark.parametrize("rule", ["7 days: 1 hour", "1 month: 1 day", "90 minutes: delete", "1 week: 1 year"])
def test_next_cycle_is_when_a_rule_first_becomes_due(store, clock, rule):
    define(store, [rule], timezone="Asia/Kathmandu")
    add(store, [("2025-05-31 23:17", 1)])
    [found] = lp.status(store)
    clock.now = to_datetime(found.next_cycle) - timedelta(minutes=1)
    assert due_rules(store, found.dataset) == []
    clock.now += timedelta(minutes=1)
    assert due_rules(store, found.dataset) == [1]


def test_fields_of_each_tier(store):
    fields = {"k": {"type": "text", "drop_at_rule": 2}, "v": {"type": "float", "operations": ["MIN", "MAX"]}}
    define(store, ["1 day: 1 hour", "2 days: 1 day", "3 days: delete"], fields)
    dataset = lp.status(store)[0].dataset
    assert [(each.name, each.indexed) for each in tier_fields(dataset, "collected")] == [
        ("t", False),
        ("k", True),
        ("v", False),
    ]
    assert [each.columns for each in tier_fields(dataset, "rule_2")] == [("t",), ("v_MIN", "v_MAX")]
    assert tier_fields(dataset, "rule_3") == []


def test_each_check_fails_for_its_own_cause(store, clock):
    define(store, expect_every="1 day")
    assert failing(store) == {"data_arrives"}
    add(store, [("01-01", 1)])
    assert failing(store) == {"nothing_overdue"}
    lp.run(store, "d")
    add(store, [("01-02", 1)])
    assert failing(store) == set(), "a late row may wait for 'every'"
    clock.now += 2 * DAY
    assert failing(store) == {"nothing_overdue", "data_arrives"}
    lp.run(store, "d")
    for value in (1, 2):
        add(store, [{"t": clock.now, "v": value}, {"t": "never", "v": value}])
    assert failing(store) == {"few_rejected"}
    store.execute("UPDATE datasets SET accepted = accepted + 1")
    assert failing(store) == {"few_rejected", "law_holds"}


def test_statistics_follow_what_status_showed_at_the_time(store, clock):
    define(store, ["2 days: 1 hour", "6 days: delete"])
    seen = []
    for day in range(8):
        clock.now += DAY
        lp.collect(store, "d", minutes(clock.now - DAY, clock.now).head(1440 if day >= 4 else 720))
        lp.run(store, "d")
        seen.append({tier.name: tier.held.rows for tier in lp.status(store)[0].tiers})
    found = stats(store, "d", period="4 days")
    measures = {(each.tier, each.name): each for each in found.measures}
    per_day = len(found.measures[0].series) // 4
    for tier in ("collected", "rule_1"):
        held = measures[tier, "rows held"]
        assert list((held.previous_series + held.series)[per_day - 1 :: per_day]) == [each[tier] for each in seen]
    collected = measures["all", "rows collected"]
    assert (collected.value, collected.previous, collected.trend, collected.growth) == (5760, 2880, "rising", 1)
    assert (measures["rule_1", "rows moved"].value, measures["rule_2", "rows moved"].value) == (2 * 720 + 2 * 1440, 24)
    assert measures["rule_1", "run time"].value > 0
    assert measures["all", "space used"].value == lp.status(store)[0].bytes


def test_level_off_size_is_about_what_the_dataset_comes_to_hold(store, clock):
    define(store, ["20 days: delete"])
    lp.collect(store, "d", minutes(clock.now - 60 * DAY, clock.now - 55 * DAY))
    early = stats(store, "d")
    assert early.rows_per_day == pytest.approx(1440, rel=0.01)
    lp.collect(store, "d", minutes(clock.now - 55 * DAY, clock.now))
    before = lp.status(store)[0].bytes
    lp.run(store, "d")
    after = lp.status(store)[0].bytes
    assert early.level_off_bytes == pytest.approx(after, rel=0.5)
    assert stats(store, "d").saved_bytes == pytest.approx(before - after, rel=0.01)
    define(store, ["20 days: 1 hour"])
    assert stats(store, "d").level_off_bytes is None


def test_space_saved_is_known_before_the_undo_window_has_passed(store, clock):
    define(store, ["1 day: 1 minute", "2 days: 1 day"])
    lp.collect(store, "d", minutes(clock.now - 200 * DAY, clock.now))
    raw = lp.status(store)[0].bytes
    assert stats(store, "d").saving == "none yet"
    lp.run(store, "d")
    assert lp.status(store)[0].bytes > raw
    found = stats(store, "d")
    # What stays is little more than the least that two tables take.
    assert 0 < raw - found.saved_bytes < 400_000 < raw
    assert "once the undo window has passed" in found.summary
    assert {each.previous for each in found.measures} == {0}


def test_logs_by_time_level_and_rule(store, clock):
    define(store)
    clock.now += 2 * DAY
    add(store, [("01-01", 1), {"t": "never"}])
    lp.run(lp.Store(store.home, clock=clock, who="ada"), "d")
    assert [entry.level for entry in logs(store, "d")] == ["WARNING", "INFO"]
    assert [entry.level for entry in logs(store, "d", level="warning")] == ["WARNING"]
    assert [(entry.who, entry.rule) for entry in logs(store, "d", rule="rule_1")] == [("ada", 1)]
    assert logs(store, "d", since="1 week") == logs(store, "d", since=at("2025-06-01"))
    assert [entry.message for entry in logs(store, "d", since="1 week")[1:3]] == [
        "Assigned the strategy 'd'.",
        "Activated.",
    ]
    assert logs(store, limit=1) == logs(store)[-1:]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda store: logs(store, level="loud"), "not a level"),
        (lambda store: logs(store, since="7m"), "ambiguous"),
        (lambda store: logs(store, "d", rule=2), "numbered 1 to 1"),
        (lambda store: stats(store, "d", period="5 minutes"), "from '1 hour'"),
        (lambda store: lp.status(store, tag="y"), "No dataset has the tag"),
        (lambda store: usages(store, "d.w"), "no field 'w'"),
        (lambda store: usages(store, "e", kind="rule"), "no rule 'e'"),
    ],
)
def test_bad_questions(store, ask, message):
    define(store)
    with pytest.raises(lp.LifecycleError, match=message):
        ask(store)


def test_usages(store):
    define(store, tags=["power"], fields={"k": {"type": "text"}, "v": {"type": "float"}})
    lp.deactivate(store, "d")
    shared = {"rules": {"r": {"older_than": "1 day", "aggregate": "1 hour"}}, "strategies": {"d": {"rules": ["r"]}}}
    lp.apply(
        store, shared | {"load_views": {"nightly": {"datasets": ["d"], "scopes": ["day"], "fields": {"d": ["v"]}}}}
    )

    def users(name, **keys):
        return [each.user for each in usages(store, name, **keys)]

    assert users("r") == ["strategy 'd'", "dataset 'd'"]
    assert users("power") == users("d", kind="strategies") == ["dataset 'd'"]
    assert users("d", kind="dataset")[0] == "load view 'nightly'"
    assert users("d.v") == ["tier 'rule_1'", "load view 'nightly'"]
    assert users("d", field="k") == ["dataset 'd'", "tier 'rule_1'"]


def test_level_off_size_is_the_same_once_a_backlog_has_passed_through(store, clock):
    define(
        store, ["1 day: 1 hour", "1 year: 1 day", "2 years: delete"], {"k": {"type": "text"}, "v": {"type": "float"}}
    )
    lp.collect(store, "d", minutes(at("01-01"), at("01-11")).with_columns(k=(pl.col("v") % 3).cast(pl.String)))
    before = stats(store, "d").level_off_bytes
    lp.run(store, "d")
    assert stats(store, "d").level_off_bytes == pytest.approx(before, rel=0.1)
