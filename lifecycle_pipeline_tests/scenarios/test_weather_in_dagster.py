"""A year of real weather, delivered out of order and aged by Dagster's sensors."""

import csv
import io
import json
import random
import subprocess
import sys
import tarfile
from datetime import datetime, timedelta

import dagster as dg
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import lifecycle_pipeline as lp
from lifecycle_pipeline.orchestration.factory import build_definitions
from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.orchestration.driving import deliver, follow, materialize
from lifecycle_pipeline_tests.support import PROJECT, REAL_DATA, assert_law, at, define, definitions, needs_real_data

ZONE = "America/New_York"
OPERATIONS = {
    "temp": ["AVG", "MIN", "MAX", "STDDEV"],
    "precip": ["SUM", "VARIANCE"],
    "wind_gust": ["COUNT", "AVG"],
    "pressure": ["FIRST", "LAST"],
}
RULES = ["7 days: 1 day", "2 months: 1 week", "6 months: 1 month"]
FIELDS = {name: {"type": "float", "operations": listed} for name, listed in OPERATIONS.items()}
FIELDS |= {"origin": {"type": "text"}, "t": {"type": "datetime", "from": "time_hour"}}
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
    define(
        store,
        RULES,
        FIELDS,
        "weather",
        timezone=ZONE,
        # Each delivery has a tenth of the rows, from all over the year.
        input={"unknown_fields": "ignore", "overlap": "keep"},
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


_WRITTEN_BY_THE_RELEASE = """
import json, sys
import lifecycle_pipeline as lp

store = lp.Store(create=True)
assert store.value("PRAGMA user_version") == 1
lp.apply(store, json.loads(sys.argv[1]))
lp.collect(store, "weather", sys.argv[2])
lp.activate(store, "weather", yes=True)
lp.run(store, "weather", as_of="2013-12-01")
for by in ("raw", "month"):
    lp.query(store, "weather", by).write_parquet(f"{by}.parquet")
"""


@needs_real_data
@pytest.mark.server
def test_the_year_as_0_1_0_stored_it_goes_on_ageing(tmp_path, monkeypatch):
    release = subprocess.check_output(["git", "archive", "2333870", "lifecycle_pipeline"], cwd=PROJECT)
    with tarfile.open(fileobj=io.BytesIO(release)) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("LIFECYCLE_HOME", str(tmp_path / "store"))
    written = json.dumps(definitions(RULES, FIELDS, "weather", timezone=ZONE, input={"unknown_fields": "ignore"}))
    arguments = [sys.executable, "-c", _WRITTEN_BY_THE_RELEASE, written, REAL_DATA / "nycflights13_weather.csv"]
    subprocess.run(arguments, cwd=tmp_path, check=True)

    store, instance = lp.Store(), dg.DagsterInstance.ephemeral()
    assert_frame_equal(lp.query(store, "weather", "raw"), pl.read_parquet(tmp_path / "raw.parquet"), rel_tol=1e-9)
    assert materialize(instance, *(f"weather/rule_{rule}" for rule in (1, 2, 3))).success
    assert [tier.held.raw_rows for tier in lp.status(store)[0].tiers] == [0, 0, 0, 26_115]
    assert_frame_equal(lp.query(store, "weather", "month"), pl.read_parquet(tmp_path / "month.parquet"), rel_tol=1e-9)
    lp.verify(store)
