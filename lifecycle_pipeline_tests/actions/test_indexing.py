import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.paths import segment_folder
from lifecycle_pipeline_tests.support import at, define

FIELDS = {"host": {"type": "text"}, "v": {"type": "float", "operations": ["SUM"]}}


def test_index_is_built_at_activation_and_spares_segments_without_the_key(store):
    define(store, fields=FIELDS, indexes=[], active=False)
    for hosts in (["a", None], ["b", "c"]):
        lp.collect(store, "d", pl.DataFrame({"t": at("01-01"), "host": hosts * 1500, "v": 0.25}))
    define(store, fields=FIELDS, indexes=["host"])
    dataset = lp.status(store)[0].dataset
    (segment_folder(store, dataset) / catalog.segments.live(store, dataset)[1].file).unlink()
    assert lp.query(store, "d", "all", where="host IS DISTINCT FROM 'b' AND host IS DISTINCT FROM 'c'")[
        "v"
    ].to_list() == [375, 375]
    with pytest.raises(lp.LifecycleError, match="is missing"):
        lp.query(store, "d", "all", where="host = 'b'")
