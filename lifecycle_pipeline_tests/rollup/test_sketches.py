"""Sketches of many groups of uneven size, which are worked on in several blocks."""

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.support import at, define


def test_uneven_groups_with_missing_values(store):
    chance, count = np.random.default_rng(7), 90_000
    values = {
        "cents": chance.integers(-3000, 3000, count) / 100,
        "wide": chance.normal(size=count) * 10.0 ** chance.integers(-40, 40, count),
        "whole": chance.integers(0, 50, count),
    }
    fields = {name: {"type": "float", "operations": ["P95", "DISTINCT"]} for name in values}
    define(store, fields=fields | {"k": {"type": "integer", "operations": ["GROUPBY"]}})
    rows = pl.DataFrame(values | {"k": chance.zipf(1.2, count) % 5000, "hour": chance.integers(0, 2, count)}).select(
        *(pl.when(pl.Series(chance.random(count) > 0.2)).then(name) for name in values),
        "k",
        t=pl.lit(at("01-01")) + pl.duration(hours="hour"),
    )
    lp.collect(store, "d", rows)
    lp.run(store, "d")
    found, groups, metrics = lp.query(store, "d", "1 day"), rows.group_by("k"), pl.col(*values)
    percentiles = groups.agg(metrics.quantile(0.95, "lower").name.suffix("_P95")).sort("k")
    assert_frame_equal(found[percentiles.columns], percentiles, rel_tol=0.01, abs_tol=0, check_dtypes=False)
    distinct = groups.agg(metrics.drop_nulls().n_unique().name.suffix("_DISTINCT")).sort("k")
    assert_frame_equal(found[distinct.columns], distinct, check_dtypes=False)
