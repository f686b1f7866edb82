from datetime import timedelta

import polars as pl

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.ageing.clean_up import clean_up
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.maintenance.clean_up import needs_clean_up
from lifecycle_pipeline.store.paths import segment_folder
from lifecycle_pipeline.store.segments.files import read_segment
from lifecycle_pipeline_tests.support import add, assert_law, at, define, select


def trickle(store, count):
    """Gives each value with its batch."""
    frames = (pl.DataFrame({"t": [at("2025-05-31") - timedelta(seconds=v % 7)], "v": [v + 0.5]}) for v in range(count))
    return [(frame["v"].item(), lp.collect(store, "d", frame, overlap="keep")[0].batch) for frame in frames]


def stored(store):
    dataset = load_dataset(store, "d")
    value = dataset.columns["v"]
    parts = [read_segment(each, dataset.time, [value]) for each in catalog.segments.live(store, dataset)]
    return sorted(row for part in parts for row in part.frame.select(part.values(value), "_batch").collect().rows())


def files(store):
    return len(list(segment_folder(store, load_dataset(store, "d")).iterdir()))


def test_collecting_merges_tiny_batches_and_each_row_keeps_its_own(store):
    define(store, rules=())
    assert trickle(store, 35) == stored(store)
    assert files(store) == 5


def test_clean_up_merges_what_a_busy_dataset_left_and_spares_cut_segments(store):
    define(store)
    add(store, [("01-01", 100), ("2025-05-31", 200)])
    lp.run(store, "d")
    with Lock(store, "d", "work").exclusive("a load"):
        sent = trickle(store, 20)
    assert files(store) == 21
    assert needs_clean_up(store, load_dataset(store, "d"))
    clean_up(store, "d")
    assert files(store) == 2
    assert stored(store) == [*sent, (200, 1)]
    assert_law(store)


def test_merged_batches_are_loaded_once_and_can_be_retracted(store):
    define(store, rules=())
    lp.apply(store, {"load_views": {"n": {"datasets": ["d"], "scopes": ["year"]}}})
    trickle(store, 5)
    lp.run_view(store, "n")
    sent = trickle(store, 20)
    lp.retract(store, "d", sent.pop(7)[1], yes=True)
    lp.run_view(store, "n")
    assert stored(store) == sent
    assert select(store, "SELECT v_SUM, _rows FROM history_n") == [(sum(v for v, _ in sent), 19)]
    assert not lp.verify(store)[0].damage
