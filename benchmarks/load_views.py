"""A load into four scopes beside DuckDB by hand, and a nightly load on a short and a long history."""

import shutil
from dataclasses import replace
from datetime import timedelta

import polars as pl
from polars.testing import assert_frame_equal

from benchmarks import harness
from benchmarks.contenders import DuckDB
from benchmarks.harness import figure, heading, in_fresh_process, median, target
from benchmarks.shapes import DAY, DESIGN

SCOPES = ("hour", "day", "week", "month")
FINER = {"day": "hour", "week": "day", "month": "day"}


def _store(folder, shape, **view):
    import lifecycle_pipeline as lp
    from lifecycle_pipeline.store.session import changing

    store = lp.Store(folder, create=True)
    views = {"n": {"datasets": ["d"], "scopes": SCOPES} | view}
    lp.apply(store, {"datasets": {"d": shape.dataset()}, "load_views": views})
    with changing(store, "d", "preparing") as session:
        session.snapshot(with_all_tables=True)  # creates the tables, which is not timed for DuckDB either
    return store


def _ours(folder):
    import lifecycle_pipeline as lp
    from lifecycle_pipeline.actions.load_views.running import run_view

    store = lp.Store(folder)
    return lambda: run_view(store, "n")


def _by_hand(folder, shape, cascade):
    peer = DuckDB(folder, shape)

    def select(scope):
        source = FINER.get(scope) if cascade else None
        columns = [f"date_trunc('{scope}', t) AS t", *shape.keys]
        columns += [f"{value} AS {name}" for name, value in peer.aggregates(tier=bool(source)).items()]
        return f"SELECT {', '.join(columns)} FROM {f'by_{source}' if source else 'tier_0'} GROUP BY ALL"

    for scope in SCOPES:
        peer.db.execute(f"CREATE TABLE by_{scope} AS {select(scope)} LIMIT 0")

    def work():
        inserts = (f"INSERT INTO by_{scope} {select(scope)}" for scope in SCOPES)
        peer.db.execute(f"BEGIN; {'; '.join(inserts)}; COMMIT; CHECKPOINT")

    return work


def _check_equal(ours, theirs, shape):
    import lifecycle_pipeline as lp

    peer = DuckDB(theirs, shape)
    for scope in SCOPES:
        expected = peer.db.sql(f"SELECT * REPLACE (epoch(t) AS t, _rows::BIGINT AS _rows) FROM by_{scope}").pl()
        rows = f"SELECT * REPLACE (epoch(t) AS t) FROM history_n WHERE scope = '{scope}'"
        found = lp.sql(lp.Store(ours), "d", rows, memory="4GB").select(expected.columns)
        order = ["t", *shape.keys]
        assert_frame_equal(found.sort(order), expected.sort(order), check_dtypes=False, rel_tol=1e-9, abs_tol=0)
    peer.db.close()


def _on_a_copy(original, trial, measure, *arguments):
    shutil.rmtree(trial, ignore_errors=True)
    shutil.copytree(original, trial)
    return measure(*arguments)


def four_scopes(folder, shape, repeats):
    import lifecycle_pipeline as lp

    heading(f"{shape.rows:,} rows into {', '.join(SCOPES)}")
    parquet, ours, theirs = shape.write_parquet(folder / "rows.parquet"), folder / "ours", folder / "theirs"
    lp.collect(_store(folder / "collected", shape), "d", [parquet])
    peer = DuckDB(folder / "loaded", shape)
    peer.load(parquet)
    peer.db.close()
    parquet.unlink()
    ways = {
        "lifecycle": (folder / "collected", ours, in_fresh_process, _ours, ours),
        "lifecycle, as a command": (folder / "collected", ours, harness.command, ours, "load-view", "run", "n"),
        "DuckDB, four INSERTs from the rows": (folder / "loaded", theirs, in_fresh_process, _by_hand, theirs, shape, 0),
        "DuckDB, as a cascade": (folder / "loaded", theirs, in_fresh_process, _by_hand, theirs, shape, 1),
    }
    trials = {name: [] for name in ways}
    for repeat in range(repeats):
        for name, way in ways.items():
            trials[name].append(_on_a_copy(*way))
            if repeat == 0 and name.startswith("DuckDB"):
                _check_equal(ours, theirs, shape)
    load, _, inserts, cascade = timings = [median(each) for each in trials.values()]
    for name, timing in zip(ways, timings, strict=True):
        figure(name, timing)
    target("against four INSERTs", inserts.seconds / load.seconds, at_least=2)
    target("against the cascade", cascade.seconds / load.seconds, at_least=1)


def nightly(folder, shape, repeats):
    """The history's raw rows come hourly, which gives the same tables as minutes would, and are drained."""
    import lifecycle_pipeline as lp
    from lifecycle_pipeline.actions.ageing.clean_up import clean_up
    from lifecycle_pipeline.actions.load_views.running import run_view

    night = pl.concat(replace(shape, span=DAY).frames())
    heading(f"a nightly load of {night.height:,} rows")
    trials = {"week": [], "year": []}
    for name, days in {"week": 7, "year": 365}.items():
        store = _store(folder / name, shape, drain=True)
        for frame in replace(shape, step=3600, span=days * DAY).frames():
            lp.collect(store, "d", frame)
        run_view(store, "n")
        clean_up(lp.Store(store.home, clock=lambda store=store: store.clock() + timedelta(days=2)), "d")
    for day in range(1, repeats + 1):
        for name, timings in trials.items():
            lp.collect(lp.Store(folder / name), "d", night.with_columns(pl.col("t") + timedelta(days=day)))
            timings.append(in_fresh_process(_ours, folder / name))
            assert timings[-1].result.loaded == night.height
    week, year = map(median, trials.values())
    figure("after a week of history", week)
    figure("after a year of history", year)
    target("a year against a week", year.seconds / week.seconds, at_most=1.2)


def main():
    options = harness.options(__doc__)
    for measure in (four_scopes, nightly):
        with harness.scratch() as folder:
            measure(folder, DESIGN.scaled(options.scale), options.repeats)


if __name__ == "__main__":
    main()
