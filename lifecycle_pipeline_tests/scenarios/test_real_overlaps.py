"""Real files, cut into excerpts, shifted exports and late deliveries. `pytest -s` prints the counts."""

from collections import Counter
from datetime import timedelta

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.soak import LONG
from lifecycle_pipeline_tests.support import REAL_DATA, Clock, needs_real_data

pytestmark = needs_real_data

BRUSSELS = {"timezone": "Europe/Brussels", "input.repeated_hour": "in_order"}
# What `init` needs, the kind of rows, and a grain with several rows in a bucket.
FILES = {
    "nycflights13_weather.csv": ({}, "samples", "1 day"),
    "nab_ec2_network_in_5abac7.csv": ({}, "samples", "1 hour"),
    "grafana_probes_semicolon.csv": ({}, "samples", "1 hour"),
    "fluvius_smartmeter_15min.csv": (BRUSSELS, "samples", "1 day"),
    "jmeter_results.csv": ({}, "events", "1 minute"),
    "mongod_rs1_first1629.jsonl": ({}, "events", "1 minute"),
    "node_exporter.parquet": ({}, "samples", "5 minutes"),
}
PARTS = 8


class Trial:
    def __init__(self, folder, name):
        settings, kind, self.grain = FILES[name]
        self.store, self.counts = lp.Store(folder / "store", create=True, clock=Clock(NOW)), Counter()
        (path := folder / "d.yaml").write_text(
            lp.init(REAL_DATA / name, "d", settings | {"input.rows": kind, "retention": "99 years"})
        )
        lp.apply(self.store, path, yes=True)
        lp.collect(self.store, "d", REAL_DATA / name)
        definition = lp.status(self.store, "d")[0].dataset.definition
        self.time = definition.time_field
        self.rows = lp.sql(self.store, "d", "FROM collected").sort(self.time, maintain_order=True).head(100_000)
        self.keys = [
            name for name in definition.fields if name != self.time and "GROUPBY" in definition.operations_of(name)
        ]
        plain = {
            name: field.model_dump(include={"type", "operations", "scale"}, exclude_defaults=True)
            for name, field in definition.fields.items()
        }
        self.written = {"time_field": self.time, "fields": plain, "strategy": "s", "input": {"rows": kind}}

    def start(self, name):
        self.name, rules = name, [{"older_than": "1 day", "aggregate": self.grain}]
        lp.apply(self.store, {"strategies": {"s": {"rules": rules}}, "datasets": {name: self.written}})
        lp.activate(self.store, name, yes=True)

    def parts(self):
        """Cut between instants, as an export is."""
        place = pl.col(self.time).rank("dense") - 1
        return self.rows.with_columns(_part=place * PARTS // (place.max() + 1)).partition_by("_part", include_key=False)

    def send(self, kind, rows, **options):
        try:
            [report] = lp.collect(self.store, self.name, rows, **options)
        except lp.BatchesRefusedError:
            report = None
        self.counts[kind] += 1
        self.counts[f"{kind} refused"] += report is None
        return report

    def age(self, upto=None):
        lp.run(self.store, self.name, as_of=upto and upto + timedelta(days=1))

    def assert_each_row_once(self):
        assert lp.verify(self.store, self.name)[0].accepted == self.rows.height


NOW = pl.Series(["2030-01-01"]).str.to_datetime(time_zone="UTC").item()


def late(trial):
    parts = trial.parts()
    for number in (0, 1, 4, 5, 7):
        trial.send("in order", parts[number])
    trial.age()
    for number in (3, 2, 6):
        trial.send("backlog", parts[number]) or trial.send("kept", parts[number], overlap="keep")
        trial.age()
    for part in parts:
        for excerpt in (part.reverse(), part[part.height // 2 :][:1], part[1:-1]):
            assert not excerpt.height or not (report := trial.send("excerpt", excerpt)) or report.repeat


def shifted(trial):
    parts = trial.parts()
    for number in range(len(parts)):
        export = pl.concat(parts[max(0, number - 2) : number + 1])
        assert (trial.send("shifted", export) is None) == bool(number)
        trial.send("skipping", export, overlap="skip")
        trial.age(parts[max(0, number - 1)][trial.time].min())


def by_series(trial):
    series = pl.struct(trial.keys).rank("dense") % 3
    for part in trial.rows.with_columns(_part=series).partition_by("_part", include_key=False):
        trial.send("one series", part)
        trial.age()


# The quick form delivers each file in one way.
QUICK = dict(zip(FILES, [by_series, late, shifted, late, late, shifted, by_series], strict=True))


@pytest.mark.soak
@pytest.mark.parametrize("name", FILES)
def test_no_row_is_doubled_and_no_file_that_follows_on_is_refused(tmp_path, name):
    trial = Trial(tmp_path, name)
    for deliver in [late, shifted, *[by_series] * bool(trial.keys)] if LONG else [QUICK[name]]:
        trial.start(deliver.__name__)
        deliver(trial)
        trial.assert_each_row_once()
    print(name, dict(+trial.counts))  # noqa: T201
    assert not any(trial.counts[f"{kind} refused"] for kind in ("in order", "one series", "skipping"))
