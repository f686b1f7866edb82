from datetime import date
from decimal import Decimal

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.defining import retyping
from lifecycle_pipeline_tests.support import add, assert_law, at, define, definitions, offer, select

TWO_TIMES = {"u": {"type": "datetime"}, "v": {"type": "integer", "operations": ["SUM"]}}


def typed(kind, operations=("MAX",)):
    field = {"type": "decimal", "scale": kind} if isinstance(kind, int) else {"type": kind}
    return {"v": field | {"operations": operations}}


def holding(store, kind, *values):
    define(store, fields=typed(kind), active=False)
    for day, value in enumerate((None, *values), start=1):
        add(store, [(f"01-0{day}", value)])


@pytest.mark.parametrize(
    ("was", "value", "now", "expected"),
    [
        ("text", "12", "integer", 12),
        ("text", "1.50", "float", 1.5),
        ("text", "2024-03-01T10:00:00+02:00", "datetime", at("03-01 08:00")),
        ("float", 3.0, "integer", 3),
        ("float", 0.1, 2, Decimal("0.1")),
        (9, "0.1", "float", 0.1),
        ("integer", 2**63 - 1, "text", str(2**63 - 1)),
        ("integer", 2**60, "float", 2.0**60),
        ("integer", 1, "boolean", True),
        ("datetime", at("03-01"), "date", date(2024, 3, 1)),
    ],
)
def test_collected_takes_a_new_type(store, was, value, now, expected):
    holding(store, was, value)
    define(store, fields=typed(now))
    assert select(store, "SELECT v FROM collected ORDER BY t") == [(None,), (expected,)]
    lp.run(store, "d")
    assert select(store, "SELECT v FROM rule_1 ORDER BY t") == [(None,), (expected,)]


@pytest.mark.parametrize(
    ("was", "good", "bad", "now"),
    [
        ("text", "1", "one", "integer"),
        ("text", "1", "007", "integer"),
        ("text", "1", "NA", "float"),
        ("text", "1", "12345678901234567891", "float"),
        ("float", 1.0, 1.5, "integer"),
        ("integer", 1, 2**53 + 1, "float"),
        ("integer", 1, 10**18, 18),
        (9, "1", "12345678901.123456789", "float"),
        (9, "1", "1.005", 2),
        ("datetime", at("03-01"), at("03-01 08:00"), "date"),
    ],
)
def test_one_value_that_would_not_survive_refuses(store, was, good, bad, now):
    holding(store, was, good, bad)

    def everything():
        return lp.export(store), select(store, "FROM collected ORDER BY t"), sorted(store.home.rglob("*.parquet"))

    before = everything()
    for dry_run in (True, False):
        with pytest.raises(lp.LifecycleError, match="would not survive this change: v"):
            lp.apply(store, definitions(fields=typed(now)), yes=True, dry_run=dry_run)
    assert everything() == before


def test_aged_rows_allow_only_a_widening_that_keeps_them(store):
    holding(store, "integer", 2**53 + 1)
    define(store, fields=typed("integer"))
    lp.run(store, "d")
    with pytest.raises(lp.LifecycleError, match="cannot change while rule_1 holds rows"):
        define(store, fields=typed("text"))
    store.execute("DELETE FROM segments")  # as after the undo window
    with pytest.raises(lp.LifecycleError, match="'9007199254740993' would not stay the same"):
        define(store, fields=typed("float"))
    lp.apply(store, definitions(fields=typed(2)))  # while it is active
    assert select(store, "SELECT max(v) FROM rule_1") == [(2**53 + 1,)]


def test_new_time_field_leaves_deleted_rows_deleted(store):
    define(store, ["1 year: delete"], TWO_TIMES)
    times = [("01-01", "2025-05-01"), ("2025-05-01", "01-05"), ("2025-05-02", "2025-05-03")]
    add(store, [{"t": at(t), "u": at(u), "v": 10**n} for n, (t, u) in enumerate(times)])
    lp.run(store, "d")
    with pytest.raises(lp.UnconfirmedError, match=r"(?s)by the new time field.*can no longer be undone"):
        lp.apply(store, definitions(["1 year: delete"], TWO_TIMES, time_field="u"))
    lp.apply(store, definitions(["1 year: delete"], TWO_TIMES, time_field="u"), yes=True)
    assert select(store, "SELECT sum(v) FROM collected") == [(110,)]
    lp.run(store, "d")
    assert select(store, "SELECT v FROM collected") == [(100,)]
    assert_law(store)


def test_row_without_the_new_time_refuses(store):
    define(store, fields=TWO_TIMES)
    add(store, [("01-01", 1)])
    with pytest.raises(lp.LifecycleError, match="u is missing"):
        define(store, fields=TWO_TIMES, time_field="u")


def test_batch_that_arrives_during_the_rewrite_is_converted_too(store, monkeypatch):
    holding(store, "text", "1")
    next_step = retyping.Retyping.drop_empty_tables
    monkeypatch.setattr(
        retyping.Retyping, "drop_empty_tables", lambda *own: (add(store, [("02-01", "20")]), next_step(*own))
    )
    define(store, fields=typed("integer", ["SUM"]))
    assert lp.query(store, "d", "all")["v"].to_list() == [21]


def test_overlap_is_still_noticed_after_the_rewritten_rows_have_aged(store):
    define(store, fields=typed("text"), active=False)
    add(store, [("01-01", "1"), ("01-02", "2")])
    define(store, fields=typed("integer"))
    lp.run(store, "d")
    with pytest.raises(lp.LifecycleError, match="overlaps"):
        offer(store, [("01-02", 2), ("01-03", 3)])


def test_a_date_that_becomes_a_datetime_still_equals_its_cell(store):
    options, row = {"timezone": "America/New_York", "rows": "events"}, {"t": at("01-02"), "due": "2024-03-01"}
    define(store, (), {"due": {"type": "date"}}, input=options)
    offer(store, [row])
    define(store, (), {"due": {"type": "datetime"}}, input=options)
    assert offer(store, [row | {"t": at("01-03")}, row], overlap="skip")[0].skipped == 1
    assert select(store, "SELECT DISTINCT due FROM collected") == [(at("03-01 05:00"),)]
