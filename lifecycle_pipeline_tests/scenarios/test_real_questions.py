"""Weighted averages and percentiles of real files, after ageing."""

import csv
from datetime import UTC, datetime, timedelta

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.support import REAL_DATA, at, define, needs_real_data

pytestmark = needs_real_data


def test_cpu_weighted_by_each_samples_duration(store, tmp_path):
    metrics = ["user", "nice", "system", "iowait", "steal", "idle"]
    lines = [
        ";".join(["host", "duration", "t", *metrics]),
        *(REAL_DATA / "sadf_cpu_month_noheader.csv").read_text().splitlines(),
    ]
    (tmp_path / "cpu.csv").write_text("\n".join(lines) + "\n")
    rows = [
        {"t": at(row["t"]), "host": row["host"], "duration": int(row["duration"])}
        | {name: float(row[name]) for name in metrics}
        for row in csv.DictReader(lines, delimiter=";")
    ]
    fields = {"host": {"type": "text"}, "duration": {"type": "integer", "operations": ["SUM"]}}
    fields |= {name: {"type": "float", "operations": ["WAVG"]} for name in metrics}
    define(store, ["3 days: 1 hour", "10 days: 1 day", "17 days: 1 week"], fields, weight_field="duration")
    lp.collect(store, "d", [tmp_path / "cpu.csv"])
    assert all(outcome.rows_in for outcome in lp.run(store, "d", as_of=rows[-1]["t"]))
    results = {name: (name, "WAVG") for name in metrics}
    expected = oracle.aggregate(rows, "1 week", results, ["host"], weight="duration", split_weeks=False)
    oracle.assert_rows(lp.query(store, "d", "1 week"), expected, ["host"])


def test_p95_of_a_load_test(store):
    path = REAL_DATA / "jmeter_results.csv"
    rows = [
        {
            "t": datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=int(row["timeStamp"])),
            "label": row["label"],
            "elapsed": int(row["elapsed"]),
        }
        for row in csv.DictReader(path.read_text().splitlines())
    ]
    fields = {
        "t": {"type": "datetime", "from": "timeStamp", "format": "epoch_ms"},
        "label": {"type": "text"},
        "elapsed": {"type": "integer", "operations": ["P95"]},
    }
    define(store, ["1 day: 1 minute", "2 days: 1 hour", "3 days: 1 day"], fields, input={"unknown_fields": "ignore"})
    lp.collect(store, "d", [path])
    assert lp.run(store, "d")[-1].raw_rows == len(rows) == 255
    for keys in (["label"], []):
        expected = oracle.aggregate(rows, "1 day", {"elapsed": ("elapsed", "P95")}, keys)
        oracle.assert_rows(lp.query(store, "d", "1 day", keys=keys), expected, keys)
