"""Collecting files: a clean CSV beside DuckDB and ClickHouse, a European one, many small ones, and a huge one."""

import math
import shutil
from functools import partial

import polars as pl

from benchmarks import contenders
from benchmarks.harness import command, figure, heading, in_fresh_process, median, options, scratch, target
from benchmarks.shapes import DAY, Shape

SHAPE = Shape("files", series=200, step=60, span=25_000 * 60, keys=("host", "region", "service"), metrics=10)
PEERS = [contenders.DuckDB, contenders.UnsortedClickHouse]
CLEAN = {"datetime_format": "%Y-%m-%d %H:%M:%S"}
EUROPEAN = {"datetime_format": "%d/%m/%Y %H:%M:%S", "separator": ";", "decimal_comma": True}


def write_csv(path, frames, spelling, least_bytes=0):
    """Returns the rows and the total of the first metric. To reach a size, the rows come again in later years."""
    rows, total, years = 0, 0.0, 0
    with path.open("wb") as file:
        while not years or file.tell() < least_bytes:
            for frame in frames():
                later = frame.with_columns(pl.col("t") + pl.duration(seconds=years * 365 * DAY))
                later.write_csv(file, include_header=not rows, **spelling)
                rows, total = rows + frame.height, total + frame["m0"].sum()
            years += 1
    return rows, total


def prepare(kind, folder, shape, path):
    return partial(kind(folder, shape).load, path)


def check(home, expected):
    found = command(home, "sql", "d", "SELECT count(*), sum(m0) FROM collected", "--format", "csv").result
    rows, total = pl.read_csv(found).row(0)
    assert rows == expected[0] and math.isclose(total, expected[1], rel_tol=1e-9), (rows, total, expected)


def load(kind, folder, shape, path, expected, repeats, label=""):
    timings = []
    for _ in range(repeats):
        timings.append(in_fresh_process(prepare, kind, folder / "store", shape, path))
        if kind is contenders.Lifecycle:
            check(folder / "store", expected)
        shutil.rmtree(folder / "store")
    figure(f"{kind.name}{label}", timing := median(timings))
    return timing


def one_file(folder, shape, repeats):
    expected = write_csv(clean := folder / "clean.csv", shape.frames, CLEAN)
    write_csv(european := folder / "european.csv", shape.frames, EUROPEAN)
    heading(f"One CSV of {expected[0]:,} rows, {clean.stat().st_size / 1e6:,.0f} MB")
    ours = load(contenders.Lifecycle, folder, shape, clean, expected, repeats)
    peer = min(load(kind, folder, shape, clean, expected, repeats).seconds for kind in PEERS)
    spelled = load(contenders.Lifecycle, folder, shape, european, expected, repeats, ", semicolons, 1,5 and day first")
    target("as fast as the faster peer", peer / ours.seconds, at_least=2)
    target("cost of the European spelling", spelled.seconds / ours.seconds, at_most=2)


def small_files(folder, shape, count):
    rows = pl.concat(shape.frames()).head(count * 50)
    (incoming := folder / "incoming").mkdir()
    for number, part in enumerate(rows.iter_slices(50)):
        part.write_csv(incoming / f"{number}.csv", **CLEAN)
    heading(f"{number + 1:,} files of 50 rows")
    contenders.Lifecycle(folder / "store", shape)
    figure("one lifecycle collect, with start-up", timing := command(folder / "store", "collect", "d", incoming))
    check(folder / "store", (rows.height, rows["m0"].sum()))
    target("for 10,000 files", timing.seconds * 10_000 / (number + 1), at_most=60, unit=" s")


def huge_file(folder, shape, size):
    expected = write_csv(path := folder / "huge.csv", shape.frames, CLEAN, size)
    heading(f"One CSV of {path.stat().st_size / 1e9:.1f} GB")
    timing = load(contenders.Lifecycle, folder, shape, path, expected, 1)
    target("peak memory", timing.megabytes, at_most=1000, unit=" MB")


def main():
    given = options(__doc__, gigabytes=5.0)
    shape = SHAPE.scaled(given.scale)
    for part in (
        partial(one_file, repeats=given.repeats),
        partial(small_files, count=max(10, round(10_000 * given.scale))),
        partial(huge_file, size=given.gigabytes * 1e9 * given.scale),
    ):
        with scratch() as folder:
            part(folder, shape)


if __name__ == "__main__":
    main()
