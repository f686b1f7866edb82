"""What `plan`, `sql` and charts say of unusual rows."""

from xml.etree import ElementTree

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.engine.output import encode
from lifecycle_pipeline_tests.support import add, at, define

SENSORS = [{"t": at(f"01-01 10:0{minute}"), "sensor": sensor, "v": 1} for minute in (0, 1) for sensor in (1, 2)]


@pytest.mark.parametrize(
    ("sensor", "rows", "rule"),
    [
        ({}, "samples", 1),
        ({"operations": ["GROUPBY"], "drop_at_rule": 2}, "samples", 2),
        ({"operations": ["GROUPBY"]}, "samples", None),
        ({}, "events", None),
    ],
)
def test_plan_warns_of_a_rule_that_merges_rows_of_the_same_time(store, sensor, rows, rule):
    fields = {"sensor": {"type": "integer"} | sensor, "v": {"type": "float"}}
    define(store, ["7 days: 1 hour", "30 days: 1 day"], fields, input={"rows": rows})
    add(store, SENSORS)
    said = f"rule {rule} merges rows of the same time"
    assert [said in each and "differ in sensor." in each for each in lp.plan(store, "d").warnings] == [True] * bool(
        rule
    )


def test_rows_of_one_time_that_hold_other_metrics_lose_nothing(store):
    define(store, fields={"a": {"type": "float"}, "b": {"type": "float"}})
    add(store, [{"t": at("01-01"), "a": 1}, {"t": at("01-01"), "b": 2}])
    assert lp.plan(store, "d").warnings == ()


@pytest.mark.parametrize(
    "value",
    ["'infinity'::timestamp", "'-infinity'::date", "'infinity'::timestamp_s", "[{'a': timestamptz '290000-01-01'}]"],
)
def test_a_time_outside_the_calendar_is_a_message(store, value):
    define(store, ())
    with pytest.raises(lp.LifecycleError, match=r"(?s)'x' has a time.*VARCHAR"):
        lp.sql(store, "d", f"SELECT {value} AS x")


def test_types_that_no_file_has_are_written_as_text(store):
    define(store, ())
    result = lp.sql(store, "d", "SELECT '101'::bit a, 7::bignum b, ['x'::blob] c, 1::variant d")
    assert b"".join(encode([result], "csv")) == b"a,b,c,d\n101,7,[x],1\n"


def test_a_control_character_in_a_key_leaves_the_chart_whole(store, tmp_path):
    define(store, (), {"k": {"type": "text"}, "v": {"type": "float"}})
    add(store, [{"t": at("01-01"), "k": key, "v": 1} for key in ("\x1b[0m", "\ufffe")])
    lp.draw_chart(store, "d", lp.query(store, "d", "day"), tmp_path / "chart.svg")
    assert "\\x1b[0m" in "".join(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
