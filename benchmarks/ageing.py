"""Collecting and ageing, beside DuckDB and ClickHouse by hand. Results are checked to agree."""

import shutil
from dataclasses import replace
from statistics import geometric_mean

import polars as pl
import pyarrow.parquet
from polars.testing import assert_frame_equal

from benchmarks import harness
from benchmarks.contenders import PEERS, ClickHouseTTL, Lifecycle
from benchmarks.harness import Timing, figure, heading, in_fresh_process, median, size_of, target, timed
from benchmarks.shapes import DESIGN, NOW, SET_ASIDE, SHAPES


def _trial(contender, folder, shape, tiers, source, ages, answers):
    engine = contender(folder, shape, tiers)

    def work():
        load = timed(engine.load, source)
        load.result = size_of(folder)
        age = timed(engine.age) if ages else None
        for tier in range(tiers if answers else 0):
            engine.answer(tier).sort("t", *shape.keys).write_ipc(answers / f"{contender.name} {tier}")
        return load, age, engine.raw_rows()

    return work


def contest(contenders, folder, shape, source, repeats, tiers=1, ages=True):
    """Each contender's median load and ageing. They take turns, each time in a new process on an empty folder."""
    trials = {contender.name: [] for contender in contenders}
    for repeat in range(repeats):
        for contender in contenders:
            answers = folder if ages and repeat == 0 else None
            trial = in_fresh_process(_trial, contender, folder / "trial", shape, tiers, source, ages, answers)
            trials[contender.name].append(trial.result)
            shutil.rmtree(folder / "trial")
    assert len({raw_rows for results in trials.values() for *_, raw_rows in results}) == 1, "the raw rows left differ"
    for tier in range(tiers if ages else 0):
        first, *others = (pl.read_ipc((folder / f"{name} {tier}").read_bytes()) for name in trials)
        for other in others:
            assert_frame_equal(first, other, check_dtypes=False, rel_tol=1e-9, abs_tol=0)
    loads = {name: median(load for load, _, _ in results) for name, results in trials.items()}
    return loads, ages and {name: median(age for _, age, _ in results) for name, results in trials.items()}


def compare(work, timings):
    """Returns our speed as a multiple of the faster peer's."""
    for name, timing in timings.items():
        figure(f"{work}: {name}", timing)
    fastest = min(timing.seconds for name, timing in timings.items() if name != Lifecycle.name)
    target(f"{work}, against the faster peer", ratio := fastest / timings[Lifecycle.name].seconds, at_least=2)
    return ratio


def floors(folder, shape, source, repeats):
    """What no design in Python can do without, and what a command's start-up adds."""
    engine = Lifecycle(folder, shape)
    figure("collect, as a command", harness.command(folder, "collect", "d", source))
    figure("only decoding the input", Timing(decoding(pl.scan_parquet(source), repeats).seconds))
    figure("only decoding the segments", Timing(timed(decode_segments, folder, shape).seconds))
    figure("one cycle, as a command", harness.command(folder, "run", "d", "--as-of", NOW.isoformat()))
    figure("only inserting its summaries", Timing(inserting(folder).seconds))
    engine.store.catalog.close()
    shutil.rmtree(folder)


def _packing(folder):
    import lifecycle_pipeline as lp

    return lambda: (size_of(folder), lp.free_space(lp.Store(folder), yes=True), size_of(folder))


def packing(folder, shape, source):
    """What collecting and cycles leave to clean-up. One run each."""
    for work, ages in {"packing all raw rows": False, "clean-up after three tiers": True}.items():
        in_fresh_process(_trial, Lifecycle, folder, shape, 3, source, ages, None)
        timing = in_fresh_process(_packing, folder)
        figure(work, timing, f"{timing.result[0] / 1e6:.1f} MB to {timing.result[2] / 1e6:.1f} MB")
        shutil.rmtree(folder)


def decoding(rows, repeats):
    return median(timed(lambda: sum(batch.height for batch in rows.collect_batches())) for _ in range(repeats))


def decode_segments(home, shape):
    """Of the columns that a cycle needs, with the engine that is faster at it."""
    for path in (home / "datasets/d/collected").iterdir():
        file = pyarrow.parquet.ParquetFile(path)
        file.read(file.schema_arrow.names[: 1 + len(shape.keys) + shape.metrics])


def inserting(home):
    """The stored columns of rule_1, from memory into a new file."""
    import duckdb

    with duckdb.connect(home / "copy.duckdb") as db:
        db.execute(f"ATTACH '{home}/datasets/d/data.duckdb' AS data (READ_ONLY); SET preserve_insertion_order = false")
        db.register("summaries", db.sql("FROM data.rule_1").to_arrow_table())
        db.execute(f"ATTACH '{home}/new.duckdb' AS new (BLOCK_SIZE 65536, ROW_GROUP_SIZE 30720)")
        return timed(db.execute, "CREATE TABLE new.rule_1 AS FROM summaries; CHECKPOINT new")


def measure(shape, folder, options):
    heading(f"{shape.name}: {shape.rows:,} rows, {len(shape.keys)} keys, {shape.metrics} metrics")
    contenders, repeats = [Lifecycle, *PEERS], options.repeats
    parquet = shape.write_parquet(folder / "rows.parquet")
    loads, ages = contest(contenders, folder, shape, parquet, repeats)
    ratios = {"collect Parquet": compare("collect Parquet", loads), "one cycle": compare("one cycle", ages)}
    peak = ages[Lifecycle.name].megabytes
    if "floors" in options.works:
        floors(folder / "floors", shape, parquet, repeats)
    if "csv" in options.works:
        csv = folder / "rows.csv"
        pl.scan_parquet(parquet).head(shape.rows // 4).sink_csv(csv, datetime_format="%F %T")
        timings, _ = contest(contenders, folder, shape, csv, repeats, ages=False)
        ratios["collect CSV"] = compare("collect a quarter as CSV", timings)
        peak = max(peak, timings[Lifecycle.name].megabytes)
    if "tiers" in options.works:
        loads, tiers = contest(contenders, folder, shape, parquet, repeats, tiers=3)
        both = {name: Timing(loads[name].seconds + tiers[name].seconds, tiers[name].megabytes) for name in loads}
        ratios["collect, then three tiers"] = compare("collect, then three tiers", both)
        peak = max(peak, tiers[Lifecycle.name].megabytes)
    target("peak memory", peak, at_most=1000, unit=" MB")
    if "packing" in options.works:
        packing(folder / "packed", shape, parquet)
    if shape.name == DESIGN.name:
        ours = ages[Lifecycle.name].seconds
        if "zone" in options.works:
            zones = (replace(shape, zone="America/New_York"), shape) * repeats
            turns = [contest([Lifecycle], folder, each, parquet, 1)[1][Lifecycle.name] for each in zones]
            ratio = median(turns[::2]).seconds / median(turns[1::2]).seconds
            target("a cycle in America/New_York, against UTC", ratio, at_most=1.1)
        if "ttl" in options.works:
            ttl = contest([Lifecycle, ClickHouseTTL], folder, shape, parquet, repeats)[1][ClickHouseTTL.name]
            figure(f"one cycle: {ClickHouseTTL.name}", ttl)
            target("one cycle, against TTL", ttl.seconds / ours, at_least=30)
    return ratios


def main():
    options, ratios = harness.options(__doc__, shapes="all", works="floors,csv,tiers,packing,zone,ttl"), []
    for shape in SHAPES + SET_ASIDE:
        if options.shapes == "all" or shape.name in options.shapes.split(","):
            with harness.scratch() as folder:
                ratios.append(measure(shape.scaled(options.scale), folder, options))
    heading(f"the geometric mean of {len(ratios)} shapes")
    for work in ratios[0]:
        target(work, geometric_mean(each[work] for each in ratios), at_least=2)


if __name__ == "__main__":
    main()
