"""A crash at every durable step of every use case, and the order of syncs that a power cut depends on."""

import random
import shutil
from contextlib import closing

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.soak import LONG, SEED, tally
from lifecycle_pipeline_tests.soak.life import Life
from lifecycle_pipeline_tests.soak.stories import MARKED
from lifecycle_pipeline_tests.soak.tracing import traced, unsynced
from lifecycle_pipeline_tests.support import add, define, select

pytestmark = [
    pytest.mark.server,
    pytest.mark.integration,
    pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed"),
]


@pytest.mark.parametrize("story", MARKED)
def test_files_are_synced_in_time_and_every_crash_mends_itself(tmp_path, life_of, story, subtests):
    life, chance = life_of(story), random.Random(SEED)
    life.begin()
    trace = traced(life.world, [Life.__module__, *life.as_arguments(tmp_path / "life")])
    assert list(unsynced(trace.calls, trace.world)) == []
    for synced in (".parquet>", "/collected>", "catalog.sqlite-wal>", *["data.duckdb.wal>"] * (story == "ageing")):
        careless = [call for call in trace.calls if not ("sync(" in call and synced in call)]
        assert any(unsynced(careless, trace.world)), f"leaving out the syncs of {synced} goes unnoticed"
    crashes = [(number, files) for number, files in trace.crashes if number < len(life.steps)]
    assert {number for number, _ in crashes} == set(range(len(life.steps)))
    tried = crashes if LONG else chance.sample(crashes, 3 + len(life.steps) // 4)
    for point, (number, files) in enumerate(tried):
        with subtests.test(life.steps[number].name, point=point):
            trace.put_back(files)
            life.finish_interrupted(number, blindly=chance.random() < 0.3)
    tally("crashes", steps=len(life.steps), states=len(tried), system_calls=len(trace.calls))


def test_a_kill_at_each_write_of_a_late_merge(tmp_path, monkeypatch):
    store = lp.Store(tmp_path / "world" / "store", create=True)
    define(store)
    add(store, [("01-01 10:05", 1), ("01-01 10:10", 2)])
    lp.run(store, "d")
    add(store, [("01-01 10:15", 4)])
    store.catalog.close()
    monkeypatch.setenv("LIFECYCLE_HOME", str(store.home))
    trace, in_child = traced(store.home.parent, ["lifecycle_pipeline.cli", "run", "d"]), set()
    for _, files in trace.crashes:
        trace.put_back(files)
        with closing((store := lp.Store()).catalog):
            assert lp.query(store, "d", "all")["v_SUM"].to_list() == [7]
            in_child |= set(select(store, "SELECT v_SUM FROM rule_1"))
            lp.run(store, "d")
            assert select(store, "SELECT v_SUM, _rows FROM rule_1") == [(7, 3)]
    assert in_child == {(3,), (7,)}
