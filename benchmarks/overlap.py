"""What judging a batch against the stored rows costs, and whether the catalog levels off under a delete rule."""

import shutil
import statistics
import time
from dataclasses import replace
from datetime import timedelta

import polars as pl

import lifecycle_pipeline as lp
from benchmarks import harness
from benchmarks.harness import figure, heading, in_fresh_process, median, target
from benchmarks.shapes import DAY, DESIGN, NOW

HISTORY = replace(DESIGN, series=100, step=900, span=5 * 365 * DAY, ages=(7 * DAY, 91 * DAY), grains=(3600, DAY))


def _collecting(home, path, overlap):
    store = lp.Store(home, clock=lambda: NOW)
    lp.collect(store, "d", pl.read_parquet(path, n_rows=5000), dry_run=True, overlap="skip")

    def work():
        try:
            return lp.collect(store, "d", path, overlap=overlap)[0].rows
        except lp.BatchesRefusedError:
            return 0

    return work


def judging(folder, options):
    shape = HISTORY.scaled(options.scale)
    heading(f"a million rows against five years of history ({shape.rows:,} rows: raw, by hour and by day)")
    store = lp.Store(folder / "history", create=True, clock=lambda: NOW)
    lp.apply(store, shape.definitions(tiers=2))
    lp.collect(store, "d", source := shape.write_parquet(folder / "all.parquet"))
    lp.activate(store, "d", yes=True)
    lp.run(store, "d")
    lp.free_space(store, yes=True)
    store.catalog.close()
    rows, count = pl.scan_parquet(source), round(1_000_000 * options.scale)
    scattered = rows.gather_every(shape.rows // count | 1)
    batches = {
        "newer than all": rows.tail(count).with_columns(pl.col("t") + timedelta(days=365)),
        "new hosts, over all five years": scattered.with_columns(pl.col("host") + "-new"),
        "repeats, over all five years": scattered,
        "repeats of the last months": rows.tail(count),
    }
    for name, batch in batches.items():
        batch.sink_parquet(path := folder / "batch.parquet")
        timings = {"keep": [], "refuse": []}
        for overlap in [*timings] * options.repeats:
            shutil.copytree(folder / "history", folder / "trial")
            timings[overlap].append(in_fresh_process(_collecting, folder / "trial", path, overlap))
            shutil.rmtree(folder / "trial")
        plain, judged = map(median, timings.values())
        assert judged.result == (0 if "repeats" in name else plain.result)
        figure(f"{name}: not judged", plain)
        figure(f"{name}: judged", judged)
        target(name, judged.seconds / plain.seconds, at_most=1.05 if name == "newer than all" else 2)
        target("peak memory", judged.megabytes, at_most=1000, unit=" MB")


def levelling(folder, rounds):
    heading(f"{rounds:,} rounds of collect and cycle, a minute apart, under a delete rule")
    now = [NOW]
    store = lp.Store(folder / "steady", create=True, clock=lambda: now[0])
    fields = {"t": {"type": "datetime"}, "v": {"type": "float"}}
    rules = [{"older_than": "1 hour", "aggregate": "5 minutes"}, {"older_than": "1 day", "delete": True}]
    dataset = {"time_field": "t", "fields": fields, "strategy": "s"}
    lp.apply(store, {"strategies": {"s": {"rules": rules}}, "datasets": {"d": dataset}})
    lp.activate(store, "d", yes=True)
    seconds, parts = [], []
    for number in range(1, rounds + 1):
        now[0] += timedelta(minutes=1)
        started = time.process_time()
        lp.collect(store, "d", pl.DataFrame({"t": now, "v": number}))
        lp.run(store, "d")
        seconds.append(time.process_time() - started)
        if number % (rounds // 5) == 0:
            size = store.value("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
            parts.append((size, statistics.mean(seconds[-(rounds // 5) :])))
            print(f"  after {number:,}: {size / 1000:,.0f} kB, {parts[-1][1] * 1000:.0f} ms of processor time a round")
    target("growth of the catalog in a round", (parts[-1][0] - parts[1][0]) / (rounds * 3 / 5), at_most=20, unit=" B")
    target("a round at the end, against one in the second fifth", parts[-1][1] / parts[1][1], at_most=1.1)


def main():
    options = harness.options(__doc__, rounds=20_000, works="judging,levelling")
    with harness.scratch() as folder:
        if "judging" in options.works:
            judging(folder, options)
        if "levelling" in options.works:
            levelling(folder, round(options.rounds * options.scale))


if __name__ == "__main__":
    main()
