"""Queries over an aged history, look-ups by index, and percentiles in a cycle."""

import shutil
from dataclasses import replace
from datetime import timedelta

import polars as pl
from polars.testing import assert_frame_equal

import lifecycle_pipeline as lp
from benchmarks import harness
from benchmarks.contenders import ClickHouse, DuckDB, Lifecycle, UnsortedClickHouse
from benchmarks.harness import figure, heading, in_fresh_process, median, target, timed
from benchmarks.shapes import DAY, DESIGN, NOW


def queries(shape, folder, source, repeats):
    heading(f"queries on {shape.rows:,} rows, nine tenths of them aged")
    ours, peer = Lifecycle(folder / "store", shape), DuckDB(folder / "peer", shape)
    for engine in (ours, peer):
        engine.load(source)
    ours.age()
    results = ", ".join(f"{value} AS {name}" for name, value in peer.aggregates(0).items())
    daily = (
        f"SELECT date_trunc('day', t) AS t, {', '.join(shape.keys)}, {results} FROM tier_0 GROUP BY ALL ORDER BY 1, 2"
    )
    theirs = median(timed(lambda: peer.db.sql(daily).pl()) for _ in range(repeats))
    found = median(timed(lp.query, ours.store, "d", "1 day") for _ in range(repeats))
    naive = found.result.with_columns(pl.col("t").dt.replace_time_zone(None))
    assert_frame_equal(naive[theirs.result.columns], theirs.result, check_dtypes=False, rel_tol=1e-9)
    command = ("query", "d", "--by", "day", "--format", "csv")
    for name, timing in {"DuckDB, on raw rows": theirs, "lifecycle": found}.items():
        figure(f"daily, over everything: {name}", replace(timing, megabytes=0))
    figure(
        "daily, over everything: as a command",
        median(harness.command(ours.store.home, *command) for _ in range(repeats)),
    )
    target("a daily query, against DuckDB", theirs.seconds / found.seconds, at_least=5)
    where = f"host = '{found.result['host'][0]}'"
    for tier, days in (("collected", 3), ("rule_1", 30)):
        day = {"start": NOW - timedelta(days=days), "end": NOW - timedelta(days=days - 1)}
        one = median(timed(lp.query, ours.store, "d", "1 hour", where=where, **day) for _ in range(3 * repeats))
        assert one.result["_rows"].sum() == 1440
        target(f"one key for one day of {tier}", one.seconds * 1000, at_most=50, unit=" ms")
    for work, line in {
        "status": ["status"],
        "a cycle with nothing to do": ["run", "d", "--as-of", NOW.isoformat()],
    }.items():
        timing = median(harness.command(ours.store.home, *line) for _ in range(repeats))
        target(f"{work}, as a command", timing.seconds, at_most=0.3, unit=" s")


def indexes(shape, folder, source, repeats):
    heading("one host over all of collected")
    timings = {}
    for name, extra in {"with the default indexes": {}, "without indexes": {"indexes": []}}.items():
        engine = Lifecycle(folder / name, replace(shape, extra=extra))
        engine.load(source)
        where = f"host = '{pl.scan_parquet(source).select('host').head(1).collect().item()}'"
        timings[name] = median(timed(lp.query, engine.store, "d", "1 day", where=where) for _ in range(repeats))
        figure(name, replace(timings[name], megabytes=0))
    assert_frame_equal(*(timing.result for timing in timings.values()), rel_tol=1e-9)


class DuckDBPercentiles(DuckDB):
    name = "DuckDB approx_quantile"

    def age(self):
        """A day at a time: in one statement it runs out of memory."""
        shape = self.shape
        results = ", ".join(f"{value} AS {name}" for name, value in self.aggregates(0).items())
        select = f"SELECT date_trunc('hour', t) AS t, {', '.join(shape.keys)}, {results} FROM tier_0"
        self.db.execute(f"BEGIN; CREATE TABLE tier_1 AS {select} WHERE false GROUP BY ALL")
        for start in range(int(NOW.timestamp()) - shape.span, shape.cutoff(0), DAY):
            day = f"t >= make_timestamp({start * 10**6}) AND t < make_timestamp({(start + DAY) * 10**6})"
            self.db.execute(f"INSERT INTO tier_1 {select} WHERE {day} GROUP BY ALL")
        self.db.execute(f"DELETE FROM tier_0 WHERE t < make_timestamp({shape.cutoff(0) * 10**6}); COMMIT; CHECKPOINT")

    def aggregates(self, tier):
        return {"_rows": "count(*)"} | {f"{n}_P95": f"approx_quantile({n}, 0.95)" for n in self.shape.metric_names}


class ClickHousePercentiles(ClickHouse):
    name = "ClickHouse quantileDD, sorted"

    def aggregates(self, tier):
        return {"_rows": "count()"} | {f"{n}_P95": f"quantileDD(0.01, 0.95)({n})" for n in self.shape.metric_names}


class UnsortedClickHousePercentiles(ClickHousePercentiles, UnsortedClickHouse):
    name = "ClickHouse quantileDD, unsorted"


def _load(contender, folder, shape, source):
    return lambda: contender(folder, shape).load(source)


def _age(contender, folder, shape):
    return contender(folder, shape).age


def percentiles(shape, folder, source, repeats):
    heading("a cycle with P95 on ten fields; the peers store only the value, which cannot be merged again")
    shape, timings = replace(shape, operations=("P95",)), {}
    for contender in (Lifecycle, DuckDBPercentiles, ClickHousePercentiles, UnsortedClickHousePercentiles):
        runs = []
        for _ in range(repeats):
            in_fresh_process(_load, contender, folder / "trial", shape, source)
            runs.append(in_fresh_process(_age, contender, folder / "trial", shape))
            if contender is Lifecycle:
                _check_percentiles(folder / "trial", shape, source)
            shutil.rmtree(folder / "trial")
        timings[contender.name] = median(runs)
        figure(contender.name, timings[contender.name])
    ours = timings.pop(Lifecycle.name).seconds
    target("against the faster peer", min(timing.seconds for timing in timings.values()) / ours, at_least=1)


def _check_percentiles(home, shape, source):
    """Each engine has its own idea of rank, so ours is checked against the exact value."""
    first_day = pl.scan_parquet(source).head(shape.series * 1440)
    exact = first_day.group_by(pl.col("t").dt.truncate("1h"), "host").agg(pl.col("m0").quantile(0.95, "lower"))
    found = lp.sql(lp.Store(home), "d", f"SELECT t, host, m0 FROM rule_1 ORDER BY t, host LIMIT {shape.series * 24}")
    assert_frame_equal(found, exact.sort("t", "host").collect(), rel_tol=0.01)


def main():
    options = harness.options(__doc__, works="queries,indexes,percentiles")
    shape = DESIGN.scaled(options.scale)
    with harness.scratch() as folder:
        source = shape.write_parquet(folder / "rows.parquet")
        for work in (queries, indexes, percentiles):
            if work.__name__ in options.works:
                work(shape, folder, source, options.repeats)


if __name__ == "__main__":
    main()
