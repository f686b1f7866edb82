"""The processor time of a day with a batch each minute and a cycle each hour, beside the peers doing the same."""

import io
import shutil
import sqlite3
import time
from dataclasses import replace
from datetime import timedelta

import polars as pl
from polars.testing import assert_frame_equal

import lifecycle_pipeline as lp
from benchmarks import harness
from benchmarks.contenders import DuckDB, Lifecycle, UnsortedClickHouse
from benchmarks.harness import Timing, figure, heading, in_fresh_process, median, target
from benchmarks.shapes import DAY, DESIGN, HOUR, NOW
from lifecycle_pipeline.actions.ageing.clean_up import clean_up
from lifecycle_pipeline.store.files import sync_folder, write_synced
from lifecycle_pipeline.store.maintenance.clean_up import needs_clean_up
from lifecycle_pipeline_tests.support import Clock

ONE_DAY = replace(DESIGN, span=DAY, ages=(HOUR,), grains=(HOUR,), partition=HOUR)


def by_minute(rows):
    """Each minute's end, with its rows."""
    minutes = rows.with_columns(_end=pl.col("t").dt.truncate("1m") + timedelta(minutes=1)).sort("_end")
    return [(end, batch) for (end,), batch in minutes.partition_by("_end", as_dict=True, include_key=False).items()]


def live_through(store, clock, rows, idle_hours=0):
    """As under Dagster, where a sensor asks for clean-up. `rows` is a frame, or its minutes."""
    batches = by_minute(rows) if isinstance(rows, pl.DataFrame) else rows
    idle = [
        (batches[-1][0].replace(minute=0) + timedelta(hours=hour + 1), None)
        for hour in range(idle_hours + bool(idle_hours))
    ]
    dataset = lp.status(store)[0].dataset
    for clock.now, batch in batches + idle:
        if batch is not None:
            lp.collect(store, "d", batch)
        if not clock.now.minute:
            lp.run(store, "d")
        elif not clock.now.minute % 5 and needs_clean_up(store, dataset):
            clean_up(store, "d")


def ours(folder, shape, batches):
    engine, clock = Lifecycle(folder, shape), Clock(batches[0][0])
    store = lp.Store(folder, clock=clock)
    return engine, lambda: live_through(store, clock, batches)


def duckdb(folder, shape, batches):
    engine = DuckDB(folder, shape)
    results = ", ".join(f"{value} AS {name}" for name, value in engine.aggregates(0).items())
    summaries = f"SELECT date_trunc('hour', t) AS t, {', '.join(shape.keys)}, {results} FROM tier_0"
    tables = [(now, batch.with_columns(pl.col("t").dt.replace_time_zone(None)).to_arrow()) for now, batch in batches]
    engine.db.from_arrow(tables[0][1]).limit(0).create("tier_0")
    engine.db.execute(f"CREATE TABLE tier_1 AS {summaries} GROUP BY ALL")

    def work():
        for now, table in tables:
            engine.db.from_arrow(table).insert_into("tier_0")
            if not now.minute:
                due = f"WHERE t < TIMESTAMP '{now - timedelta(hours=1):%F %T}'"
                engine.db.execute(
                    f"BEGIN; INSERT INTO tier_1 {summaries} {due} GROUP BY ALL; DELETE FROM tier_0 {due}; COMMIT"
                )
        engine.db.execute("CHECKPOINT")

    return engine, work


def clickhouse(folder, shape, batches):
    engine = UnsortedClickHouse(folder, shape)
    results = ", ".join(f"{value} AS {name}" for name, value in engine.aggregates(0).items())
    keys = ", ".join(shape.keys)
    summaries = f"SELECT toStartOfHour(t) AS t, {keys}, {results} FROM tier_0 {{}} GROUP BY toStartOfHour(t), {keys}"
    engine.query(f"CREATE TABLE tier_0 ({engine.columns()}) {engine.engine(0)}")
    engine.query(f"CREATE TABLE tier_1 {engine.engine(1)} AS {summaries.format('')}")
    texts = [(now, batch.write_csv(include_header=False, datetime_format="%F %T")) for now, batch in batches]

    def work():
        for now, text in texts:
            engine.query(f"INSERT INTO tier_0 SETTINGS async_insert = 0 FORMAT CSV\n{text}")
            if not now.minute:
                cutoff = int(now.timestamp()) - HOUR
                engine.query(f"INSERT INTO tier_1 {summaries.format(f'WHERE t < {cutoff}')}")
                engine.query(f"ALTER TABLE tier_0 DROP PARTITION {cutoff // HOUR - 1}")

    return engine, work


def only_storing(folder, batches):
    """The floor of our design: each batch as a synced Parquet file and a row in SQLite, unchecked and never aged."""
    started, ledger = time.process_time(), sqlite3.connect(folder / "ledger", isolation_level=None)
    ledger.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE files (name)")
    for number, (_, batch) in enumerate(batches):
        batch.write_parquet(buffer := io.BytesIO(), compression_level=1, statistics=False)
        write_synced(folder / str(number), buffer.getbuffer())
        sync_folder(folder)
        ledger.execute("INSERT INTO files VALUES (?)", [number])
    return Timing(time.process_time() - started)


def _day(contender, folder, shape):
    engine, work = contender(folder, shape, by_minute(pl.concat(shape.frames())))

    def measured():
        started = time.process_time()
        work()
        return time.process_time() - started, engine.answer(0).sort("t", *shape.keys)

    return measured


def main():
    options = harness.options(__doc__)
    shape, days = ONE_DAY.scaled(options.scale), {ours: [], duckdb: [], clickhouse: []}
    heading(f"1,440 batches of {shape.series} rows and 24 cycles, up to {NOW:%F}")
    with harness.scratch() as folder:
        for contender in [*days] * options.repeats:
            seconds, answer = in_fresh_process(_day, contender, folder / "trial", shape).result
            days[contender].append(Timing(seconds, result=answer))
            assert_frame_equal(answer, days[ours][0].result, check_dtypes=False, rel_tol=1e-9)
            shutil.rmtree(folder / "trial")
        figure(
            "only storing the batches", only_storing(folder, by_minute(pl.concat(shape.frames()))), "of processor time"
        )
    for contender, timings in days.items():
        figure(contender.__name__, median(timings), "of processor time")
    own, *peers = (median(timings).seconds for timings in days.values())
    target("against the faster peer", min(peers) / own, at_least=2)


if __name__ == "__main__":
    main()
