from datetime import timedelta

import polars as pl

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.watching import checks
from lifecycle_pipeline_tests.support import define


def test_the_check_fails_while_the_datasets_together_would_fill_the_disk(store, clock, monkeypatch):
    def failing():
        return [each.dataset for each in lp.checks(store) if each.name == "space_lasts" and not each.passed]

    times = pl.datetime_range(clock.now - timedelta(days=2), clock.now, "1m", eager=True)
    for name in "de":
        define(store, ["3 days: delete"], name=name, active=False)
        lp.collect(store, name, pl.DataFrame({"t": times, "v": range(len(times))}))
    daily = lp.status(store, "d")[0].bytes / 2
    monkeypatch.setattr(checks, "free_bytes", lambda home: 29 * daily)
    assert failing() == []
    monkeypatch.setattr(checks, "free_bytes", lambda home: 27 * daily)
    assert failing() == ["d", "e"]
    # It then levels off at its age and its undo window, which is two days' rows more.
    lp.activate(store, "d", yes=True)
    monkeypatch.setattr(checks, "free_bytes", lambda home: 17 * daily)
    assert failing() == []
    monkeypatch.setattr(checks, "free_bytes", lambda home: 15 * daily)
    assert failing() == ["d", "e"]
    clock.now += timedelta(days=8)
    assert failing() == []
