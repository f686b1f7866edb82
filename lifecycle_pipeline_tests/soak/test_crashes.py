"""A crash at every durable step of every use case, and the order of syncs that a power cut depends on."""

import random
import shutil

import pytest

from lifecycle_pipeline_tests.soak import LONG, SEED, life, tally
from lifecycle_pipeline_tests.soak.tracing import trace_life, unsynced

pytestmark = [pytest.mark.server, pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")]


def test_files_are_synced_in_time_and_every_crash_mends_itself(tmp_path, states, subtests):
    chance = random.Random(SEED)
    trace = trace_life(tmp_path, lambda: LONG or chance.random() < 0.03)
    assert list(unsynced(trace.calls, trace.world)) == []
    for synced in (".parquet>", "/collected>", "data.duckdb.wal>", "catalog.sqlite-wal>"):
        careless = [call for call in trace.calls if not ("sync(" in call and synced in call)]
        assert any(unsynced(careless, trace.world)), f"leaving out the syncs of {synced} goes unnoticed"
    assert trace.crashes
    for point, (number, files) in enumerate(trace.crashes):
        with subtests.test(life.STEPS[number].name, point=point):
            trace.put_back(files)
            life.finish_interrupted(trace.world, number, states, blindly=chance.random() < 0.3)
    tally(steps=len(life.STEPS), crash_points=len(trace.crashes), system_calls=len(trace.calls))
