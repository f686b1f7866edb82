"""Whatever the strategy, zone, order of batches and timing of cycles, every row is in one place and adds up."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.drawing import FIELDS, KEYS, RESULTS, ZONES, cycle_times, rule_chains, seeds, some_rows
from lifecycle_pipeline_tests.soak import examples
from lifecycle_pipeline_tests.support import Clock, add, assert_law, at, define


@pytest.mark.soak
@examples(quick=3, long=10)
@given(rule_chains(), st.sampled_from(ZONES), seeds, cycle_times)
def test_each_tier_equals_the_aggregation_of_its_raw_rows(tmp_path_factory, rules, zone, seed, times):
    store = lp.Store(tmp_path_factory.mktemp("law") / "store", create=True, clock=Clock(at("2026-01-01")))
    define(store, rules, FIELDS, timezone=zone, weight_field="n")
    rows, tiers = some_rows(seed), [[] for _ in range(len(rules) + 1)]
    grains = [rule.split(": ")[1] for rule in rules]
    for index, now in enumerate(times):
        add(store, rows[index :: len(times)])
        tiers[0] += rows[index :: len(times)]
        planned = lp.plan(store, "d", as_of=now)
        for number, outcome in enumerate(lp.run(store, "d", as_of=now)):
            grain = grains[number - (grains[number] == "delete")]
            age = rules[number].split(": ")[0]
            cutoff = oracle.bucket(oracle.earlier(now, age, zone), grain, zone, split_weeks=False)
            moving = [row for row in tiers[number] if row["t"] < cutoff]
            tiers[number] = [row for row in tiers[number] if row["t"] >= cutoff]
            tiers[number + 1] += moving
            assert outcome.raw_rows == planned.rules[number].rows == len(moving)
    assert_law(store)
    assert Counter(lp.sql(store, "d", "FROM collected").rows()) == Counter(tuple(row.values()) for row in tiers[0])
    children = [f"SELECT {n} AS tier, * FROM rule_{n}" for n, grain in enumerate(grains, start=1) if grain != "delete"]
    found = lp.sql(store, "d", " UNION ALL ".join(children))
    for number, grain in enumerate(grains, start=1):
        if grain == "delete":
            assert lp.status(store)[0].deleted == len(tiers[number])
        else:
            expected = oracle.aggregate(tiers[number], grain, RESULTS, KEYS, zone, weight="n")
            oracle.assert_rows(found.filter(tier=number), expected, KEYS)
