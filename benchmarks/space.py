"""Bytes on disk after clean-up, raw and aged, beside stores that are given the same rows.

It needs `victoria-metrics` and `influxd`, which Debian has, and the real files in ../shared/data.
"""

from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import polars as pl

import lifecycle_pipeline as lp
from benchmarks import harness
from benchmarks.harness import heading, size_of, target
from benchmarks.shapes import DESIGN, NOW, SET_ASIDE, SHAPES
from benchmarks.space_peers import PEERS
from benchmarks.steady import live_through
from lifecycle_pipeline_tests.support import REAL_DATA, Clock


@dataclass(frozen=True)
class Case:
    name: str
    rows: pl.DataFrame
    grain: str
    operations: tuple[str, ...] = ("AVG", "MIN", "MAX")
    raw_target: float | None = None  # bytes for each value
    aged_target: float | None = None  # bytes for each row
    size_target: float | None = None  # bytes in all, aged
    is_steady_too: bool = False

    @property
    def keys(self):
        return [name for name, dtype in self.rows.schema.items() if dtype == pl.String]

    def store(self, home, clock, *, ages):
        fields = {"t": {"type": "datetime"}} | {key: {"type": "text"} for key in self.keys}
        for values in self.rows.drop(*fields):
            kind = "integer" if values.dtype.is_integer() else "float"
            fields[values.name] = {"type": kind, "operations": list(self.operations)}
        rules = [{"older_than": "1 hour" if ages else "50 years", "aggregate": self.grain}]
        dataset = {"time_field": "t", "fields": fields, "strategy": "s"}
        lp.apply(
            store := lp.Store(home, create=True, clock=clock),
            {"strategies": {"s": {"rules": rules}}, "datasets": {"d": dataset}},
        )
        lp.activate(store, "d", yes=True)
        return store


def cases():
    node = pl.read_parquet(REAL_DATA / "node_exporter.parquet").rename({"time": "t"})
    four = ("AVG", "MIN", "MAX", "LAST")
    yield Case("node_exporter", node, "5 minutes", four, raw_target=0.57, is_steady_too=True)
    # Each copy has other values, so that no store gains from seeing the same ones ten times.
    copies = [node.with_columns(pl.col("value") * (1 + each), instance=pl.lit(f"host-{each}")) for each in range(10)]
    yield Case(
        "ten times its series", pl.concat(copies).sort("t"), "5 minutes", four, aged_target=18, is_steady_too=True
    )
    weather = pl.read_csv(
        REAL_DATA / "nycflights13_weather.csv", null_values="NA", infer_schema_length=None, try_parse_dates=True
    )
    yield Case("weather", weather.drop("year", "month", "day", "hour").rename({"time_hour": "t"}), "1 day")
    names = ["host", "seconds", "t", "user", "nice", "system", "iowait", "steal", "idle"]
    sar = pl.read_csv(REAL_DATA / "sadf_cpu_month_noheader.csv", separator=";", has_header=False, new_columns=names)
    sar = sar.with_columns(pl.col("t").str.to_datetime(time_zone="UTC"))
    yield Case("sar", sar, "1 day")
    minutes = (
        pl.datetime_range(NOW - timedelta(hours=12), NOW, "1m", closed="left", eager=True)
        .to_frame()
        .select(t=pl.first())
    )
    counts = minutes.join(pl.DataFrame({"queue": [f"queue-{each}" for each in range(2000)]}), how="cross")
    counts = counts.with_columns(waiting=np.random.default_rng(0).integers(0, 20, counts.height)).sort("t")
    yield Case("small whole numbers", counts, "5 minutes", ("SUM", "MIN", "MAX"), aged_target=10, is_steady_too=True)
    yield Case("a small dataset", counts.filter(queue="queue-0"), "5 minutes", size_target=100_000, is_steady_too=True)
    for shape in (DESIGN, next(each for each in SHAPES if each.name == "integer-meters"), *SET_ASIDE):
        yield Case(shape.name, pl.concat(shape.scaled(0.1).frames()), f"{shape.grains[0] // 60} minutes")


def beside_peers(folder, what, ours, rows, keys, count, unit, peers):
    sizes = {"lifecycle": ours}
    for name in filter(None, peers.split(",")):
        sizes[name] = PEERS[name](folder / f"{name}-{what}", rows, keys)
    for name, size in sizes.items():
        print(f"  {what}: {name:<20}{size:>12,} B {size / count:9.2f} B a {unit}", flush=True)


def measure(case, folder, options):
    rows, keys = case.rows, case.keys
    values = rows.drop("t", *keys).count().sum_horizontal().item()
    heading(
        f"{case.name}: {rows.height:,} rows, {values:,} values, aged to {case.grain} with {', '.join(case.operations)}"
    )
    store = case.store(folder / "bulk", Clock(rows["t"].max() + timedelta(days=3)), ages=True)
    lp.collect(store, "d", rows)
    planned = lp.plan(store, "d").tiers[1].bytes_after
    lp.free_space(store, yes=True)
    raw = size_of(store.folder_of("d"))
    beside_peers(folder, "raw", raw, rows, keys, values, "value", options.peers)
    lp.run(store, "d")
    lp.free_space(store, yes=True)
    aged, summaries = size_of(store.folder_of("d")), lp.query(store, "d", case.grain).drop("_grain")
    beside_peers(folder, "aged", aged, summaries, keys, summaries.height, "row", options.peers)
    for name, value, most in (
        ("raw, for each value", raw / values, case.raw_target),
        ("aged, for each row", aged / summaries.height, case.aged_target),
        ("aged", aged, case.size_target),
    ):
        if most:
            target(name, value, at_most=most, unit=" B")
    target("the error of the plan's estimate", abs(planned / aged - 1) * 100, at_most=25, unit="%")
    if case.is_steady_too and "steady" in options.works:
        clock, ages = Clock(rows["t"].min()), not case.raw_target
        live_through(
            store := case.store(folder / "steady", clock, ages=ages), clock, rows, idle_hours=27 if ages else 1
        )
        assert lp.query(store, "d", case.grain).height == summaries.height
        bulk = aged if ages else raw
        target("arriving every minute, against all at once", size_of(store.folder_of("d")) / bulk, at_most=1.25)


def main():
    options = harness.options(__doc__, cases="all", peers=",".join(PEERS), works="steady")
    for case in cases():
        if options.cases == "all" or case.name in options.cases.split(","):
            with harness.scratch() as folder:
                measure(replace(case, rows=case.rows.head(round(case.rows.height * options.scale))), folder, options)


if __name__ == "__main__":
    main()
