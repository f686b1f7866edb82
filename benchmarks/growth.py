"""What ten times the rows, and sixty times the history, cost."""

import shutil
from dataclasses import replace
from datetime import timedelta

import polars as pl

import lifecycle_pipeline as lp
from benchmarks import harness
from benchmarks.contenders import Lifecycle
from benchmarks.harness import figure, heading, in_fresh_process, median, target, timed
from benchmarks.shapes import DAY, DESIGN, HOUR, NOW


def _collect_and_age(folder, shape, source):
    engine = Lifecycle(folder, shape)
    return lambda: (timed(engine.load, source), timed(engine.age), engine.raw_rows())


def more_rows(shape, folder, repeats):
    heading("ten times the rows")
    seconds = []
    for each, limit in ((shape, 1000), (replace(shape, span=10 * shape.span), 1500)):
        # A tenth stays in collected at both sizes.
        each = replace(each, ages=(each.span // 10, *each.ages[1:]))
        source, trials = each.write_parquet(folder / "rows.parquet"), []
        for _ in range(repeats):
            trials.append(in_fresh_process(_collect_and_age, folder / "trial", each, source).result)
            assert trials[-1][2] == each.rows // 10
            shutil.rmtree(folder / "trial")
        load, age = median(trial[0] for trial in trials), median(trial[1] for trial in trials)
        figure(f"{each.rows:,} rows: collect", load)
        figure(f"{each.rows:,} rows: one cycle", age)
        target(f"peak memory at {each.rows:,} rows", age.megabytes, at_most=limit, unit=" MB")
        seconds.append(load.seconds + age.seconds)
    target("time for ten times the rows", seconds[1] / seconds[0], at_most=11)


def longer_history(shape, folder, repeats):
    heading("small work on a long history, all of it hourly")
    timings = {}
    for name, days in (("one month", 30), ("five years", 1826)):
        engine, cutoff = Lifecycle(folder / name, shape), NOW - timedelta(days=7)
        history = replace(shape, step=HOUR, span=(days + 7) * DAY).write_parquet(folder / "history.parquet")
        lp.collect(engine.store, "d", pl.scan_parquet(history).filter(pl.col("t") < cutoff).collect())
        engine.age()
        late = (
            pl.scan_parquet(history)
            .filter(pl.col("t").is_between(cutoff - timedelta(days=20), cutoff, "left"))
            .collect()
        )
        lp.collect(engine.store, "d", pl.concat(replace(shape, span=7 * DAY).frames()))
        hourly, merges = [], []
        for hours in range(1, 3 * repeats + 1):
            hourly.append(timed(lp.run, engine.store, "d", as_of=NOW + timedelta(hours=hours)))
            assert hourly[-1].result[0].rows_in == 60 * shape.series
        for seed in range(3 * repeats):
            lp.collect(engine.store, "d", late.sample(min(1000, late.height), seed=seed), overlap="keep")
            merges.append(timed(lp.run, engine.store, "d", as_of=NOW))
        timings[name] = {"an hourly cycle": median(hourly), "1,000 late rows": median(merges)}
        for work, timing in timings[name].items():
            figure(f"{work}, on {name}", replace(timing, megabytes=0))
    for work, timing in timings["five years"].items():
        target(
            f"{work}, five years against one month", timing.seconds / timings["one month"][work].seconds, at_most=1.2
        )


def main():
    options = harness.options(__doc__, works="longer_history,more_rows")
    for work in (longer_history, more_rows):
        if work.__name__ in options.works:
            with harness.scratch() as folder:
                work(DESIGN.scaled(options.scale), folder, options.repeats)


if __name__ == "__main__":
    main()
