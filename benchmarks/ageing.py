"""Collecting and ageing, beside DuckDB and ClickHouse by hand. Results are checked to agree."""

import shutil
from dataclasses import replace
from datetime import timedelta

import polars as pl
import pyarrow.parquet
from polars.testing import assert_frame_equal

from benchmarks import harness
from benchmarks.contenders import PEERS, ClickHouseTTL, Lifecycle
from benchmarks.harness import Timing, figure, heading, in_fresh_process, median, target, timed
from benchmarks.shapes import DESIGN, NOW, SET_ASIDE, SHAPES


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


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


def compare(work, timings, whole_command, floor=None):
    for name, timing in timings.items():
        figure(f"{work}: {name}", timing)
    figure(f"{work}: lifecycle, as a command", whole_command)
    if floor:
        figure(f"{work}: only decoding the input", Timing(floor.seconds))
    fastest = min(timing.seconds for name, timing in timings.items() if name != Lifecycle.name)
    target(f"{work}, against the faster peer", fastest / timings[Lifecycle.name].seconds, at_least=2)
    target(f"{work} as a command, against the faster peer", fastest / whole_command.seconds, at_least=2)


def as_commands(folder, shape, source, repeats, tiers=1):
    """`collect`, the floor of a cycle, and `run`."""
    collects, floors, runs = [], [], []
    for _ in range(repeats):
        Lifecycle(home := folder / "command", shape, tiers)
        collects.append(harness.command(home, "collect", "d", source))
        floors.append(timed(decode_segments, home, shape))
        runs.append(harness.command(home, "run", "d", "--as-of", NOW.isoformat()))
        shutil.rmtree(home)
    return median(collects), median(floors), median(runs)


def space_returned(folder, shape, source):
    engine = Lifecycle(folder, shape, tiers=3)
    engine.load(source)
    engine.age()
    sizes = [size_of(folder)]
    engine.lp.run(engine.lp.Store(folder, clock=lambda: engine.store.clock() + timedelta(days=1)), "d", as_of=NOW)
    sizes.append(size_of(folder))
    print(f"  the store after three tiers: {sizes[0] / 1e6:.0f} MB, and {sizes[1] / 1e6:.0f} MB after the undo window")


def decoding(rows, repeats):
    return median(timed(lambda: sum(batch.height for batch in rows.collect_batches())) for _ in range(repeats))


def decode_segments(home, shape):
    """Of the columns that a cycle needs, with the engine that is faster at it."""
    for path in (home / "datasets/d/collected").iterdir():
        file = pyarrow.parquet.ParquetFile(path)
        file.read(file.schema_arrow.names[: 1 + len(shape.keys) + shape.metrics])


def measure(shape, folder, options):
    heading(f"{shape.name}: {shape.rows:,} rows, {len(shape.keys)} keys, {shape.metrics} metrics")
    contenders, repeats = [Lifecycle, *PEERS], options.repeats
    parquet = shape.write_parquet(folder / "rows.parquet")
    loads, ages = contest(contenders, folder, shape, parquet, repeats)
    collect, floor, run = as_commands(folder, shape, parquet, repeats)
    compare("collect Parquet", loads, collect, decoding(pl.scan_parquet(parquet), repeats))
    compare("one cycle", ages, run, floor)
    target("peak memory", ages[Lifecycle.name].megabytes, at_most=1000, unit=" MB")
    disk = {name: load.result / 1e6 for name, load in loads.items()}
    target("collected on disk", disk[Lifecycle.name], at_most=round(disk["DuckDB"]), unit=" MB")
    if "csv" in options.works:
        csv = folder / "rows.csv"
        pl.scan_parquet(parquet).head(shape.rows // 4).sink_csv(csv, datetime_format="%F %T")
        timings, _ = contest(contenders, folder, shape, csv, repeats, ages=False)
        types = dict(pl.scan_parquet(parquet).collect_schema()) | {"t": pl.String}
        floor = decoding(pl.scan_csv(csv, schema=types), repeats)
        compare("collect a quarter as CSV", timings, as_commands(folder, shape, csv, repeats)[0], floor)
    if "tiers" in options.works:
        loads, tiers = contest(contenders, folder, shape, parquet, repeats, tiers=3)
        both = {name: Timing(loads[name].seconds + tiers[name].seconds, tiers[name].megabytes) for name in loads}
        collect, _, run = as_commands(folder, shape, parquet, repeats, tiers=3)
        compare("collect, then three tiers", both, Timing(collect.seconds + run.seconds))
    if shape.name == DESIGN.name:
        ours = ages[Lifecycle.name].seconds
        space_returned(folder / "space", shape, parquet)
        if "zone" in options.works:
            zones = (replace(shape, zone="America/New_York"), shape) * repeats
            turns = [contest([Lifecycle], folder, each, parquet, 1)[1][Lifecycle.name] for each in zones]
            ratio = median(turns[::2]).seconds / median(turns[1::2]).seconds
            target("a cycle in America/New_York, against UTC", ratio, at_most=1.1)
        if "ttl" in options.works:
            ttl = contest([Lifecycle, ClickHouseTTL], folder, shape, parquet, repeats)[1][ClickHouseTTL.name]
            figure(f"one cycle: {ClickHouseTTL.name}", ttl)
            target("one cycle, against TTL", ttl.seconds / ours, at_least=30)


def main():
    options = harness.options(__doc__, shapes="all", works="csv,tiers,zone,ttl")
    for shape in SHAPES + SET_ASIDE:
        if options.shapes == "all" or shape.name in options.shapes.split(","):
            with harness.scratch() as folder:
                measure(shape.scaled(options.scale), folder, options)


if __name__ == "__main__":
    main()
