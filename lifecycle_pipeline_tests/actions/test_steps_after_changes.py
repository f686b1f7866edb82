"""Steps stay whole, or go missing as a whole, when a definition changes, a field is dropped or rows come late."""

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.rollup.steps import cutting
from lifecycle_pipeline_tests.actions.test_steps import SPARSE, readings
from lifecycle_pipeline_tests.support import add, at, define, definitions, select

KEY, COUNTER = {"type": "text"}, {"type": "float", "operations": ["INCREASE"]}
DELETE = ["4 days: delete"]


def by(store, grain, **options):
    return lp.query(store, "d", grain, **options)["v"].to_list()


def age(store, clock, rows=SPARSE):
    add(store, rows)
    clock.now = at("01-09")
    lp.run(store, "d")


def test_carried_values_outlast_a_key_that_is_taken_out(store, clock):
    define(store, DELETE, {"k": KEY, "v": COUNTER})
    lp.apply(store, {"load_views": {"h": {"datasets": ["d"], "scopes": ["day"], "keep": {"day": "3 days"}}}})
    age(store, clock, [row | {"k": "day" if number % 2 else "night"} for number, row in enumerate(SPARSE)])
    lp.run_view(store, "h")
    define(store, DELETE, {"k": KEY | {"operations": []}, "v": COUNTER})
    assert by(store, "1 day") == [24, 24, 24, 12]
    assert select(store, "SELECT v FROM history_h ORDER BY t") == [(24,), (12,)]
    lp.undo(store, "d", yes=True)
    assert by(store, "1 day") == [12, *[24] * 6, 12]


def test_carried_values_outlast_another_zone_and_types_of_other_fields_but_their_own_is_asked_about(store, clock):
    define(store, DELETE, fields := {"k": KEY, "v": COUNTER, "x": {"type": "float"}})
    age(store, clock)
    define(store, DELETE, fields := fields | {"x": {"type": "integer"}}, active=False, timezone="Europe/London")
    assert by(store, "1 day") == [24, 24, 24, 12]
    retyped = definitions(DELETE, fields | {"v": COUNTER | {"type": "integer"}}, timezone="Europe/London")
    assert "each series starts afresh" in str(lp.apply(store, retyped, dry_run=True))


def test_a_dropped_field_leaves_no_part_of_a_step_and_a_filter_changes_nothing(store, clock):
    define(store, ["4 days: 1 day"], {"k": KEY, "v": COUNTER | {"drop_at_rule": 1}})
    without_values = readings(("01-03", None), ("01-06 12:00", 1), ("01-06 18:00", 2), k="c")
    age(store, clock, readings(("2023-12-30", 0), ("01-09", 10)) + without_values)
    assert by(store, "1 month", where="k = 'a'") == [None, None]
    assert by(store, "all", where="k = 'a'", start="2024-01-04") == [None]
    assert by(store, "all", where="k = 'a'", start="2024-01-05") == [pytest.approx(4)]
    assert by(store, "1 day", where="k = 'c'") == [None, 1]


def test_a_late_file_with_one_field_merges_exactly_outside_the_values_of_that_field(store, clock):
    define(store, ["2 days: 1 day"], {"u": COUNTER, "v": COUNTER})
    age(store, clock, [{"t": at("01-01 01:00"), "u": 1}, {"t": at("01-01 20:00"), "u": 5, "v": 10}])
    age(store, clock, [("01-01 05:00", 3)])
    assert lp.query(store, "d", "1 day").select("u", "v").rows() == [(4, 7)]


def test_results_that_other_settings_lost_are_not_blamed_on_late_rows(store, clock):
    define(store, ["2 days: 1 hour"], {"k": KEY, "v": COUNTER})
    age(store, clock)
    define(store, ["2 days: 1 hour", "4 days: 1 day"], {"k": KEY, "v": COUNTER | {"max_gap": "9 days"}})
    assert lp.run(store, "d")[1].rows_in == 2
    assert "Late rows" not in str(lp.logs(store, "d"))


def test_a_rebuild_carries_the_last_of_the_rows_that_it_does_not_keep(store, clock):
    define(store, None, {"k": KEY, "v": COUNTER})
    lp.apply(store, {"load_views": {"h": {"datasets": ["d"], "scopes": ["day"], "keep": {"day": "3 days"}}}})
    clock.now = at("01-09")
    add(store, SPARSE[:1])
    lp.run_view(store, "h")
    add(store, readings(("01-05 12:00", 24)) + SPARSE[2:])
    lp.rebuild_view(store, "h", yes=True)
    assert select(store, "SELECT v FROM history_h ORDER BY t") == [(60,), (12,)]


def test_a_new_scope_copies_lost_steps_that_the_filter_no_longer_chooses(store):
    define(store, DELETE, {"k": KEY, "v": COUNTER})
    view = {"datasets": ["d"], "scopes": ["day"], "where": "k = $wanted"}
    lp.apply(store, {"load_views": {"h": view}})
    for rows in (readings(("01-01 01:00", 1), ("01-01 09:00", 9)), readings(("01-01 05:00", 5))):
        add(store, rows)
        lp.run_view(store, "h", parameters={"wanted": "a"})
    lp.run(store, "d")
    lp.apply(store, {"load_views": {"h": view | {"scopes": ["day", "month"]}}})
    assert lp.run_view(store, "h", parameters={"wanted": "b"}).is_complete
    assert select(store, "SELECT v, _rows FROM history_h") == [(None, 3)] * 2


def test_pieces_stay_small_where_many_series_crowd_into_a_short_time(store, monkeypatch):
    monkeypatch.setattr(cutting, "_MOST_PARTS", 500)
    define(store, None, {"k": KEY, "v": COUNTER | {"max_gap": "3 years"}})
    crowd = [row for key in range(40) for row in readings(("01-01", 0), ("02-20", 50), k=str(key))]
    add(store, crowd + readings(("2022-01-01", 0), ("2024-01-01", 730)))
    pieces = list(lp.query_batches(store, "d", "1 day"))
    assert max(piece.height for piece in pieces) < 600
    assert pl.concat(pieces)["v"].drop_nulls().to_list() == pytest.approx([1] * (40 * 50 + 730))


def test_a_view_that_is_added_after_a_deletion_has_the_step_into_its_first_bucket(store, clock):
    define(store, DELETE, {"k": KEY, "v": COUNTER})
    age(store, clock, readings(("2023-12-30", 0), ("01-06 12:00", 180), ("01-08", 216)))
    lp.apply(store, {"load_views": {"h": {"datasets": ["d"], "scopes": ["day", "month"]}}})
    lp.run_view(store, "h")
    assert select(store, "SELECT v FROM history_h ORDER BY scope, t") == [(24,), (None,), (168,)]


def test_a_history_that_is_rebuilt_to_keep_all_has_all_steps(store, clock):
    define(store, None, {"k": KEY, "v": COUNTER})
    view = {"datasets": ["d"], "scopes": ["day"]}
    lp.apply(store, {"load_views": {"h": view | {"keep": {"day": "3 days"}}}})
    add(store, SPARSE)
    clock.now = at("01-09")
    lp.run_view(store, "h")
    lp.apply(store, {"load_views": {"h": view}}, yes=True)
    lp.rebuild_view(store, "h", yes=True)
    assert select(store, "SELECT v FROM history_h ORDER BY t") == [(12,), (24,), (24,), (12,)]


def test_erasing_takes_a_historys_carried_value_only_if_it_lies_in_the_range(store, clock):
    define(store, None, {"k": KEY, "v": COUNTER})
    lp.apply(store, {"load_views": {"h": {"datasets": ["d"], "scopes": ["month"], "keep": {"month": "7 days"}}}})
    add(store, readings(("01-20", 0), ("02-11", 22)))
    clock.now = at("02-15")
    lp.run_view(store, "h")
    for day, amount in ((10, 10), (25, 10), (20, None)):
        lp.erase(store, "d", start=f"2024-01-{day}", end=f"2024-01-{day + 1}", yes=True)
        assert select(store, "SELECT v FROM history_h") == [(amount,)]


def test_a_retraction_that_spans_a_drained_value_leaves_no_part_of_its_step(store, clock):
    define(store, None, {"k": KEY, "v": COUNTER})
    view = {"datasets": ["d"], "scopes": ["day"], "keep": {"day": "3 days"}}
    lp.apply(store, {"load_views": {"h": view | {"drain": True}}}, yes=True)
    clock.now = at("01-09")
    add(store, SPARSE)
    lp.run_view(store, "h")
    lp.apply(store, {"load_views": {"h": view}}, yes=True)
    [report] = add(store, readings(("01-01", 1), ("01-03", 2), k="b"))
    lp.run_view(store, "h")
    lp.retract(store, "d", report.batch, yes=True)
    assert select(store, "SELECT v FROM history_h ORDER BY t") == [(None,), (12,)]
