"""The rows and questions that format 2 adds to those of `samples`."""

import json
from datetime import timedelta

import polars as pl

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.formats import samples
from lifecycle_pipeline_tests.support import select


def readings():
    """Two meters for 12 days. Each counts a quarter of a unit every five minutes."""
    times = pl.datetime_range(samples.NOW - timedelta(days=12), samples.NOW, "5m", eager=True).to_frame("t")
    values = times.with_columns(kwh=pl.int_range(pl.len()) / 4, kw=pl.int_range(pl.len()) % 61 / 10)
    return values.join(pl.DataFrame({"meter": ["a", "b"]}), how="cross")


def answers(store):
    kept = {name: select(store, f"FROM kept_{name} ORDER BY ALL", "meters") for name in ("high", "held")}
    return samples.answers(store) | json.loads(json.dumps({"kept": kept, "definitions": lp.export(store)}, default=str))
