"""A full disk, a read-only one, a clock set back, and all of Dagster killed."""

import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import psutil
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.ageing.clean_up import clean_up
from lifecycle_pipeline.actions.recovering.undo import undo
from lifecycle_pipeline.actions.recovering.verify import verify
from lifecycle_pipeline.actions.watching.status import due_rules
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline_tests.orchestration.serving import eventually, serving
from lifecycle_pipeline_tests.soak import LONG, tally
from lifecycle_pipeline_tests.soak.stories import STORIES
from lifecycle_pipeline_tests.support import Clock, add, at, define, select

PRIVATELY = ["unshare", "--user", "--map-root-user", "--mount"]


@pytest.mark.server
@pytest.mark.integration
@pytest.mark.parametrize("story", STORIES if LONG else ["ageing"])
def test_a_full_or_read_only_disk_loses_nothing(tmp_path, life_of, story):
    if not shutil.which("unshare") or subprocess.run([*PRIVATELY, "true"]).returncode:
        pytest.skip("this system gives no private mount namespace")
    arguments = replace(life_of(story), world=tmp_path / "world").as_arguments(tmp_path / "life")
    line = [*PRIVATELY, sys.executable, "-m", "lifecycle_pipeline_tests.soak.disks", *arguments]
    assert subprocess.run(line).returncode == 0


def test_a_clock_set_back_moves_nothing_young_and_stops_nothing(store, clock):
    define(store, ["7 days: 1 hour", "30 days: delete"])
    add(store, [("01-01 10:05", 1), ("02-01 10:05", 2), ("02-19", 4)])
    clock.now = at("02-20")
    lp.run(store, "d")
    clock.now -= timedelta(days=15)
    add(store, [("01-20", 8), ("02-01 10:10", 16)])
    assert due_rules(store, load_dataset(store, "d")) == [1]
    lp.run(store, "d")
    assert select(store, "SELECT v FROM collected ORDER BY v") == [(4,), (16,)]
    assert lp.query(store, "d", "1 hour")["v_SUM"].to_list() == [8, 18, 4]
    undo(store, "d", to=1, yes=True)
    assert select(store, "SELECT sum(v), count(*) FROM collected") == [(31, 5)]


@pytest.mark.server
def test_all_of_dagster_is_killed_in_a_cycle_and_carries_on(tmp_path):
    store = lp.Store(tmp_path / "store", create=True, clock=Clock(at("03-01")))
    define(store, ["7 days: 1 hour", "30 days: 1 day"])
    add(store, [("01-01 10:05", 1), ("01-01 11:05", 2)])
    lp.run(store, "d")
    store = lp.Store(store.home)
    clean_up(store, "d")  # or Dagster would begin with that
    add(store, [("01-01 10:15", 4)])
    # A reader keeps the run from committing, so that the kill is sure to find it in the middle of its rule.
    with Lock(store, "d", "database").shared(), serving(store.home, "up") as server:
        eventually(lambda: lp.status(store, "d")[0].state == "running")
        family = [psutil.Process(server.process.pid), *server.family()]
        for signalling in (psutil.Process.suspend, psutil.Process.kill):
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    signalling(process)
    eventually(lambda: lp.status(store, "d")[0].state == "ready")
    assert verify(store)[0].held == 3
    if LONG:
        # Dagster takes minutes to fail the dead run and launch another.
        with serving(store.home, "up"):
            eventually(lambda: select(store, "SELECT v_SUM FROM rule_2") == [(7,)], seconds=600)
    else:
        lp.run(store, "d")
    assert select(store, "SELECT v_SUM, _rows FROM rule_2") == [(7, 3)]
    assert verify(store)[0].held == 3
    tally("all of Dagster killed", times=1)
