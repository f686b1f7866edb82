"""Estimates of how many rows a child gets and how large they are, for forecasts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from lifecycle_pipeline.model.field import QUANTILES
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import Layout
from lifecycle_pipeline.store.catalog.segments import Segment

if TYPE_CHECKING:
    import polars as pl

# data.duckdb grows in blocks, so a small child's share of it says little about one row.
_TELLING_BYTES = 1_000_000
_GROUP_BYTES, _RESULT_BYTES, _SKETCH_BYTES = 1, 3, 70
_SAMPLE_ROWS, _SAMPLE_SEGMENTS = 100_000, 50


def bytes_per_row(layout: Layout, held: Holding) -> float:
    if held.bytes >= _TELLING_BYTES:
        return held.bytes / held.rows
    sketched = {result.column for result in layout.results if result.operation in (*QUANTILES, "DISTINCT")}
    return _GROUP_BYTES * len(layout.group_ids) + _RESULT_BYTES * len(layout.results) + _SKETCH_BYTES * len(sketched)


def newest_segments(segments: Sequence[Segment]) -> list[Segment]:
    """Enough of them for a sample."""
    newest, rows = [], 0
    for segment in sorted(segments, key=lambda each: -each.latest)[:_SAMPLE_SEGMENTS]:
        newest.append(segment)
        if (rows := rows + segment.live_rows) >= _SAMPLE_ROWS:
            break
    return newest


def sample_groups(segments: Sequence[Segment], layout: Layout) -> pl.DataFrame:
    """The buckets and keys of the newest segments' rows, each with its `_rows`."""
    from lifecycle_pipeline.engine.summarising import summarise_here
    from lifecycle_pipeline.engine.time_ranges import tasks_for
    from lifecycle_pipeline.rollup.summaries import combine

    groups = replace(layout, results=())
    return combine([summary.states for summary in summarise_here(tasks_for(newest_segments(segments), groups))], groups)
