import tempfile
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests import drawing
from lifecycle_pipeline_tests.soak import examples
from lifecycle_pipeline_tests.support import Clock, add, at, define


@pytest.mark.soak
@examples(quick=3, long=12)
@given(drawing.rule_chains(), st.sampled_from(drawing.ZONES), drawing.seeds, drawing.cycle_times)
def test_forecast_rows_are_those_after_the_cycle(rules, zone, seed, times):
    with tempfile.TemporaryDirectory() as folder:
        store = lp.Store(Path(folder, "store"), create=True, clock=Clock(at("2026-01-01")))
        define(
            store,
            rules,
            {"k": {"type": "text", "drop_at_rule": min(2, len(rules))}, "on": {"type": "boolean"}},
            timezone=zone,
            input={"unknown_fields": "ignore", "overlap": "keep"},
        )
        for number, time in enumerate(times):
            add(store, drawing.some_rows(seed + number))
            planned = {tier.name: tier.rows_after for tier in lp.plan(store, "d", as_of=time).tiers}
            lp.run(store, "d", as_of=time)
            assert planned == {tier.name: tier.held.rows for tier in lp.status(store)[0].tiers if tier.name in planned}


@pytest.mark.parametrize(
    ("step", "values", "is_named"),
    [(1, 10**9, True), (30, 3000, True), (1, 3, False), (1200, 3, False), (18, 200, False)],
    ids=["ids", "users", "few hosts", "few hosts, hourly", "many hosts, hourly"],
)
def test_key_that_is_too_varied_is_named(store, clock, step, values, is_named):
    define(store, fields={"site": {"type": "text"}, "k": {"type": "text"}, "v": {"type": "float"}})
    times = [clock.now - timedelta(seconds=step * n) for n in range(6000)]
    lp.collect(store, "d", pl.DataFrame({"t": times, "site": "a", "k": [f"k{n % values}" for n in range(6000)]}))
    assert ["key 'k' is so varied" in each for each in lp.plan(store, "d").warnings] == [True] * is_named
