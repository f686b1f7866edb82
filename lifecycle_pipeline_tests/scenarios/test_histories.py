"""However collects, cycles, loads, stops and rollbacks interleave, each scope is the aggregation of the raw rows."""

import random
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.load_views.control import stop_view
from lifecycle_pipeline.actions.load_views.rollback import rollback_view
from lifecycle_pipeline.actions.load_views.running import rebuild_view, run_view
from lifecycle_pipeline.engine.summarising import summarise_here
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.drawing import BUSY_TIMES, FIELDS, KEYS, RESULTS, ZONES, rule_chains, seeds, some_rows
from lifecycle_pipeline_tests.soak import examples
from lifecycle_pipeline_tests.support import Clock, add, assert_law, at, define
from lifecycle_pipeline_tests.viewing import define_view

SCOPES = ["hour", "day", "week", "month", "quarter", "year"]
STEPS = ["collect", "collect", "cycle", "cycle", "load", "range", "batch", "stop", "rollback", "rebuild", "wait"]


class Model:
    """Rows are numbered, and `runs` holds the set that was loaded after each run. The first `final` of them stay."""

    def __init__(self, store, seed):
        self.store, self.chance = store, random.Random(seed)
        self.rows, self.batches, self.runs = [], [], [frozenset()]
        self.final = 1

    def collect(self):
        rows = some_rows(self.chance.random(), 25)
        add(self.store, rows)
        self.batches.append(range(len(self.rows), len(self.rows) + len(rows)))
        self.rows += rows

    def cycle(self):
        lp.run(self.store, "d", as_of=at(self.chance.choice(BUSY_TIMES)) + timedelta(days=self.chance.randint(0, 300)))

    def wait(self):
        self.store.clock.now += timedelta(days=2)
        self.final = len(self.runs)
        self.cycle()

    def _loads(self, numbers, **asked):
        new = set(numbers) - self.runs[-1]
        assert run_view(self.store, "n", **asked).read == len(new)
        self.runs += [self.runs[-1] | new] if new else []

    def load(self):
        self._loads(range(len(self.rows)))

    def range(self):
        start, end = sorted(map(at, self.chance.sample(BUSY_TIMES, 2)))
        self._loads([number for number, row in enumerate(self.rows) if start <= row["t"] < end], start=start, end=end)

    def batch(self):
        index = self.chance.randrange(len(self.batches))
        self._loads(self.batches[index], batch=index + 1)

    def stop(self):
        def stopping(tasks):
            stop_view(self.store, "n", wait=False)
            return summarise_here(tasks)

        assert run_view(self.store, "n", summariser=stopping).written == 0

    def rebuild(self):
        self.runs += [frozenset(range(len(self.rows)))] if rebuild_view(self.store, "n", yes=True).written else []

    def rollback(self):
        if len(self.runs) > self.final:
            rollback_view(self.store, "n", yes=True)
            self.runs.pop()
        else:
            with pytest.raises(RefusedError):
                rollback_view(self.store, "n", yes=True)


@pytest.mark.soak
@examples(quick=2, long=8)
@given(rule_chains(), st.sampled_from(ZONES), st.sets(st.sampled_from(SCOPES), min_size=2, max_size=4), seeds)
def test_every_scope_equals_the_aggregation_of_the_loaded_rows(tmp_path_factory, rules, zone, scopes, seed):
    store = lp.Store(tmp_path_factory.mktemp("views") / "store", create=True, clock=Clock(at("2026-01-01")))
    define(store, rules, FIELDS, timezone=zone, weight_field="n")
    define_view(store, sorted(scopes))
    model = Model(store, seed)
    for steps in (["collect", *model.chance.sample(STEPS, len(STEPS)), "rollback"], ["load"]):
        for step in steps:
            getattr(model, step)()
        loaded, found = [model.rows[number] for number in model.runs[-1]], lp.sql(store, "d", "FROM history_n")
        for scope in scopes:
            expected = oracle.aggregate(loaded, f"1 {scope}", RESULTS, KEYS, zone, weight="n", split_weeks=False)
            oracle.assert_rows(found.filter(scope=scope), expected, KEYS)
    assert len(loaded) == len(model.rows)
    assert_law(store)
