"""Who waits for whom, and what clean-up gives back while the dataset is never idle."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.ageing.clean_up import clean_up
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.intake import Entry, intake
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.maintenance.clean_up import needs_clean_up
from lifecycle_pipeline.store.session import collecting, reading
from lifecycle_pipeline_tests.support import add, assert_law, at, define, select

FIELDS = {"host": {"type": "text"}, "v": {"type": "float"}}


def row(day, host="a"):
    return {"t": at(day), "host": host, "v": 1.0}


def elsewhere(*holds):
    """As another thread would hold them, until the result is closed."""
    stack, pool = ExitStack(), ThreadPoolExecutor(1)
    stack.enter_context(pool)
    pool.submit(list, map(stack.enter_context, holds)).result()
    return stack


def files(store):
    return set((store.folder_of("d") / "collected").iterdir())


@pytest.mark.parametrize(("way_back", "keys"), [(lp.undo, {}), (lp.erase, {"keys": ["host"]})])
def test_collectors_pass_a_way_back_that_waits_for_a_reader(store, way_back, keys):
    define(store, fields=FIELDS, **keys)
    add(store, [row("01-01"), row("2025-05-30"), row("2025-05-31")])
    lp.run(store, "d")
    is_waiting = threading.Event()
    store.notify = lambda message: "Waiting for the readers" in message and is_waiting.set()
    with ThreadPoolExecutor() as pool, reading(store, "d"):
        going_back = pool.submit(way_back, store, "d", yes=True, **({"end": "2024-02-01"} if keys else {}))
        assert is_waiting.wait(60)
        time.sleep(0.05)
        assert pool.submit(add, store, [row("2025-05-30 12:00")]).result(30)[0].rows == 1
        assert not going_back.done()
    going_back.result()
    assert select(store, "SELECT count(*) FROM collected") == [(3 if keys else 4,)]


def test_a_collector_passes_an_erasure_that_waits_for_another(store):
    define(store, fields=FIELDS)
    add(store, [row("01-01", "secret"), row("01-01")])
    with ThreadPoolExecutor() as pool, Lock(store, "d", "writing").shared():
        erasing = pool.submit(lp.erase, store, "d", where="host = 'secret'", yes=True)
        while not store.value("SELECT 1 FROM unfinished_erasures") and not erasing.done():
            time.sleep(0.01)
        time.sleep(0.05)
        assert pool.submit(add, store, [row("01-02")]).result(30)[0].rows == 1
        assert not erasing.done()
    assert erasing.result().rows == 1
    assert len(files(store)) == 2


def test_space_comes_back_though_readers_and_collectors_always_overlap(store, clock):
    define(store, ["7 days: 1 hour", "1 month: 1 day"], FIELDS)
    add(store, [row("01-01")])
    [aged], dataset, earlier = files(store), load_dataset(store, "d"), elsewhere(reading(store, "d"))
    lp.run(store, "d")
    clock.now += timedelta(days=2)
    seen = []
    for _ in range(5):
        visitors = elsewhere(Lock(store, "d", "writing").shared(), reading(store, "d"))
        assert needs_clean_up(store, dataset)
        clean_up(store, "d")
        seen.append((aged.exists(), store.value("SELECT purged_commit FROM datasets") > 0))
        earlier.close()
        earlier = visitors
    assert (seen[0], seen[-1]) == ((True, False), (False, True))
    earlier.close()
    assert_law(store)


def test_a_file_is_spared_for_its_writer_and_then_for_those_who_saw_it_listed(store):
    define(store, fields=FIELDS)
    dataset = load_dataset(store, "d")
    with collecting(store, "d") as session, intake(session, dataset) as batch:
        batch.add([pl.DataFrame({dataset.time.id: [at("01-01")]})])
        with ThreadPoolExecutor(1) as pool:
            list(pool.map(clean_up, [store] * 4, "dddd"))
        with store.transaction():
            [number] = batch.accept([Entry("slow", "slow", 1, None, None, {})])
    with elsewhere(reading(store, "d")):
        lp.retract(store, "d", number, yes=True)
        for _ in range(4):
            clean_up(store, "d")
        assert len(files(store)) == 1
    clean_up(store, "d")
    assert not files(store)
