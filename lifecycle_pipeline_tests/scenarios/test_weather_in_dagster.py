"""A year of real weather, delivered out of order and aged by Dagster's sensors."""

import csv
import random
from datetime import datetime, timedelta

import dagster as dg

import lifecycle_pipeline as lp
from lifecycle_pipeline.orchestration.factory import build_definitions
from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.orchestration.driving import deliver, follow, materialize
from lifecycle_pipeline_tests.support import REAL_DATA, assert_law, at, define, needs_real_data

ZONE = "America/New_York"
OPERATIONS = {
    "temp": ["AVG", "MIN", "MAX", "STDDEV"],
    "precip": ["SUM", "VARIANCE"],
    "wind_gust": ["COUNT", "AVG"],
    "pressure": ["FIRST", "LAST"],
}
RESULTS = {f"{field}_{operation}": (field, operation) for field, listed in OPERATIONS.items() for operation in listed}
# At noon on 2014-01-01 in New York: local midnight 7 days back, the Monday before 2 months back, and 1 July.
TIERS = [
    ("1 day", at("2013-10-28 04:00"), at("2013-12-25 05:00")),
    ("1 week", at("2013-07-01 04:00"), at("2013-10-28 04:00")),
    ("1 month", at("2012-01-01"), at("2013-07-01 04:00")),
]


@needs_real_data
def test_every_child_value_equals_the_raw_files(tmp_path, monkeypatch):
    monkeypatch.setenv("LIFECYCLE_HOME", str(tmp_path / "store"))
    store, instance = lp.Store(create=True), dg.DagsterInstance.ephemeral()
    fields = {name: {"type": "float", "operations": listed} for name, listed in OPERATIONS.items()}
    define(
        store,
        ["7 days: 1 day", "2 months: 1 week", "6 months: 1 month"],
        fields | {"origin": {"type": "text"}, "t": {"type": "datetime", "from": "time_hour"}},
        "weather",
        timezone=ZONE,
        input={"unknown_fields": "ignore"},
        sources=[{"kind": "files", "path": str(tmp_path / "*.csv")}],
    )
    header, *lines = (REAL_DATA / "nycflights13_weather.csv").read_text().splitlines(keepends=True)
    random.Random(2013).shuffle(lines)
    defs = build_definitions()

    for number in range(10):
        deliver(tmp_path / f"{number}.csv", header + "".join(lines[number::10]))
        assert [run.success for run in follow(instance, "collect_new_rows", defs=defs)] == [True]
        as_of = at("2014-01-01 17:00") - timedelta(days=30 * (9 - number))
        rules = [f"weather/rule_{rule}" for rule in (1, 2, 3)]
        assert materialize(instance, *rules, tags={"lifecycle/as_of": as_of.isoformat()}, defs=defs).success

    raw = [
        {"t": datetime.fromisoformat(row["time_hour"]), "origin": row["origin"]}
        | {name: None if row[name] == "NA" else float(row[name]) for name in OPERATIONS}
        for row in csv.DictReader([header, *lines])
    ]
    for number, (grain, start, end) in enumerate(TIERS, start=1):
        expected = oracle.aggregate([row for row in raw if start <= row["t"] < end], grain, RESULTS, ["origin"], ZONE)
        oracle.assert_rows(lp.sql(store, "weather", f"FROM rule_{number}"), expected, ["origin"])

    # On today's clock the sensor finds all of it due, and then nothing more.
    with store.transaction():
        store.execute("UPDATE rule_states SET ran_at = 0")
    assert [run.success for run in follow(instance, "age_due_rows", defs=defs)] == [True]
    monthly = oracle.aggregate(raw, "1 month", RESULTS, ["origin"], ZONE)
    oracle.assert_rows(lp.sql(store, "weather", "FROM rule_3"), monthly, ["origin"])
    assert follow(instance, "age_due_rows", defs=defs) == follow(instance, "collect_new_rows", defs=defs) == []
    assert_law(store, "weather")
